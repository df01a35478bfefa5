#include "backends/cpu/elementwise/block_walk.h"

#include <algorithm>

#include "backends/cpu/threading/parallel.h"
#include "core/base/rounding.h"

namespace modelrun::cpu {
namespace {

/// The stride of `tensor` along a dimension of the `rank` that it broadcasts to.
int64_t broadcast_stride(const Tensor* tensor, int64_t dim, int64_t rank) {
  if (tensor == nullptr) return 0;
  const int64_t own = dim - (rank - tensor->dim());
  return own < 0 || tensor->sizes()[own] == 1 ? 0 : tensor->strides()[own];
}

}  // namespace

BlockWalk::BlockWalk(std::span<const Operand> inputs, const Tensor& out) : operand_count_(inputs.size() + 1) {
  for (size_t i = 0; i < inputs.size(); ++i) tensors_[i] = inputs[i].tensor;
  tensors_[inputs.size()] = &out;

  // An expanded dimension of the output is one place, which only needs writing once.
  Shape order;
  for (int64_t dim = out.dim() - 1; dim >= 0; --dim) {
    if (out.sizes()[dim] > 1 && out.strides()[dim] > 0) order.push_back(dim);
  }
  std::ranges::sort(order, {}, [&](int64_t dim) { return out.strides()[dim]; });

  std::array<int64_t, kMaxProgramInputs + 1> strides{};
  for (const int64_t dim : order) {
    bool continues_last = !sizes_.empty();
    for (size_t i = 0; i < operand_count_; ++i) {
      strides[i] = broadcast_stride(tensors_[i], dim, out.dim());
      continues_last = continues_last && strides[i] == strides_[i].back() * sizes_.back();
    }
    if (continues_last) {
      sizes_.back() *= out.sizes()[dim];
    } else {
      add_dimension(out.sizes()[dim], strides.data());
    }
  }
  strides.fill(0);
  while (sizes_.size() < 3) add_dimension(1, strides.data());
}

void BlockWalk::add_dimension(int64_t size, const int64_t* strides) {
  sizes_.push_back(size);
  for (size_t i = 0; i < operand_count_; ++i) strides_[i].push_back(strides[i]);
}

void BlockWalk::swap_dimensions(size_t first, size_t second) {
  std::swap(sizes_[first], sizes_[second]);
  for (size_t i = 0; i < operand_count_; ++i) std::swap(strides_[i][first], strides_[i][second]);
}

/// Starting a block costs as much as moving many elements one at a time, so a tiny one takes longer dimensions. They
/// are the nearest that will do, and the one that gives way comes next, since it shares the block's cache lines.
void BlockWalk::enlarge_tiny_block() {
  constexpr int64_t kTinyBlock = 128, kLongEnough = 32;
  for (int turn = 0; turn < 2 && sizes_[0] * sizes_[1] < kTinyBlock; ++turn) {
    const size_t shorter = sizes_[0] < sizes_[1] ? 0 : 1;
    const auto is_shorter = [&](int64_t a, int64_t b) { return std::min(a, kLongEnough) < std::min(b, kLongEnough); };
    size_t longer = std::max_element(sizes_.begin() + 2, sizes_.end(), is_shorter) - sizes_.begin();
    if (sizes_[longer] <= 2 * sizes_[shorter]) return;
    swap_dimensions(shorter, longer);
    for (; longer > 2; --longer) swap_dimensions(longer, longer - 1);
  }
}

void BlockWalk::stack_layers(int64_t capacity) {
  constexpr int64_t kSmallStack = 512;
  const int64_t area = sizes_[0] * sizes_[1];
  if (area > capacity) return;
  if (area * sizes_[2] < kSmallStack)
    swap_dimensions(2, std::max_element(sizes_.begin() + 2, sizes_.end()) - sizes_.begin());
  block_sizes_[2] = std::min(sizes_[2], capacity / area);
}

/// If an input is contiguous along another dimension than the columns, makes that one the rows.
bool BlockWalk::bring_transposed_dimension_forward() {
  for (size_t i = 0; i < operand_count_; ++i) {
    const Shape& strides = strides_[i];
    const auto dim = static_cast<size_t>(std::ranges::find(strides, 1) - strides.begin());
    if (strides[0] <= 1 || dim == strides.size()) continue;
    swap_dimensions(1, dim);
    return true;
  }
  return false;
}

void BlockWalk::run(int64_t capacity, FunctionRef<void(Cursor&, int64_t)> body, bool stacks) {
  constexpr int64_t kTransposedRows = 32, kVectorLength = 8;
  const bool is_transposed = bring_transposed_dimension_forward();
  if (!stacks || sizes_[is_transposed ? 1 : 0] < kVectorLength) enlarge_tiny_block();
  const int64_t least_rows = is_transposed ? std::min(sizes_[1], kTransposedRows) : 1;
  block_sizes_ = Shape::filled(sizes_.size(), 1);
  block_sizes_[0] = std::min(sizes_[0], capacity / least_rows);
  block_sizes_[1] = std::min(sizes_[1], capacity / block_sizes_[0]);
  if (stacks) stack_layers(capacity);

  int64_t blocks = 1;
  for (size_t dim = 0; dim < sizes_.size(); ++dim) blocks *= divide_up(sizes_[dim], block_sizes_[dim]);
  parallel_for(blocks, grain_for(block_sizes_.product()), [&](int64_t begin, int64_t end) {
    Cursor cursor(*this, begin);
    body(cursor, end - begin);
  });
}

BlockWalk::Cursor::Cursor(const BlockWalk& walk, int64_t index)
    : walk_(walk), position_(Shape::filled(walk.sizes_.size(), 0)) {
  for (size_t dim = 0; index > 0; ++dim) {
    const int64_t blocks = divide_up(walk.sizes_[dim], walk.block_sizes_[dim]);
    advance(dim, index % blocks * walk.block_sizes_[dim]);
    index /= blocks;
  }
}

void BlockWalk::Cursor::advance(size_t dim, int64_t steps) {
  position_[dim] += steps;
  for (size_t i = 0; i < walk_.operand_count_; ++i) offsets_[i] += steps * walk_.strides_[i][dim];
}

const BlockWalk::Block& BlockWalk::Cursor::next() {
  block_.columns = std::min(walk_.block_sizes_[0], walk_.sizes_[0] - position_[0]);
  block_.rows = std::min(walk_.block_sizes_[1], walk_.sizes_[1] - position_[1]);
  block_.layers = std::min(walk_.block_sizes_[2], walk_.sizes_[2] - position_[2]);
  for (size_t i = 0; i < walk_.operand_count_; ++i) {
    const Tensor* tensor = walk_.tensors_[i];
    if (tensor != nullptr) block_.data[i] = tensor->raw_data() + offsets_[i] * tensor->element_size();
  }
  for (size_t dim = 0; dim < position_.size(); ++dim) {
    if (position_[dim] + walk_.block_sizes_[dim] < walk_.sizes_[dim]) {
      advance(dim, walk_.block_sizes_[dim]);
      break;
    }
    if (position_[dim] > 0) advance(dim, -position_[dim]);
  }
  return block_;
}

}  // namespace modelrun::cpu
