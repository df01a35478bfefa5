#include <algorithm>
#include <numeric>

#include "backends/gpu/kernels/elements.h"
#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

using gpu::Array;
using Function = gpu::Fusion::Function;
using Numbers = std::vector<double>;

struct ReferencePlan final : gpu::Plan {
  explicit ReferencePlan(const gpu::Problem& of_problem) : problem(of_problem) {}
  size_t workspace_bytes() const override { return 300; }
  const gpu::Problem problem;
};

/// A run's buffers, as arrays of one dtype.
class Operands {
 public:
  Operands(Memory::Access& access, const gpu::Buffers& of_buffers, DType dtype)
      : buffers(of_buffers), access_(access), dtype_(dtype) {}

  Array array(void* address, size_t alignment = gpu::kLibraryAlignment) const {
    void* real = access_(address);
    require(real != address, "a library's operands on its own device");
    require(reinterpret_cast<uintptr_t>(address) % alignment == 0, "the alignment that the problem states");
    return {real, dtype_, static_cast<uint8_t>(element_size(dtype_))};
  }

  const gpu::Buffers& buffers;

 private:
  Memory::Access& access_;
  DType dtype_;
};

double read_factor(Array array, int64_t index, bool allow_tf32) {
  constexpr uint32_t kDroppedBits = 0x1fff;
  return allow_tf32 ? std::bit_cast<float>(*array.as<uint32_t>(index) & ~kDroppedBits)
                    : gpu::load<double>(array, index);
}

/// Stores results through a Fusion.
class Output {
 public:
  Output(const Operands& operands, gpu::Fusion fusion, size_t alignment)
      : fusion_(fusion),
        out_(operands.array(operands.buffers.out, alignment)),
        bias_(fusion.has_bias ? operands.array(operands.buffers.bias) : Array()),
        addend_(fusion.has_addend ? operands.array(operands.buffers.addend, alignment) : Array()) {}

  void store(int64_t index, int64_t channel, double x) const {
    if (fusion_.has_addend) x += gpu::load<double>(addend_, index);
    if (fusion_.has_bias) x += gpu::load<double>(bias_, channel);
    if (fusion_.function == Function::Relu && (x < 0 || (std::isnan(x) && out_.dtype == DType::BFloat16))) x = 0;
    if (fusion_.function == Function::Relu && fusion_.has_addend && out_.dtype == DType::Float32)
      x = std::min<double>(x, std::numeric_limits<float>::max());
    if (fusion_.function == Function::GeluTanh)
      x *= (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
    gpu::store(out_, index, x);
  }

 private:
  gpu::Fusion fusion_;
  Array out_;
  Array bias_;
  Array addend_;
};

/// One matrix of a batch after any transposing, column by column.
Numbers read_matrix(Array array, const gpu::BlasOperand& operand, int64_t entry, int64_t rows, int64_t columns,
                    bool allow_tf32) {
  require(operand.leading >= (operand.transposed ? columns : rows), "columns that do not overlap");
  Numbers numbers(rows * columns);
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t place = operand.transposed ? i * operand.leading + j : j * operand.leading + i;
      numbers[j * rows + i] = read_factor(array, entry * operand.batch_stride + place, allow_tf32);
    }
  }
  return numbers;
}

void run(const gpu::MatmulProblem& p, const Operands& operands) {
  const Array left = operands.array(operands.buffers.operands[0], p.left.alignment);
  const Array right = operands.array(operands.buffers.operands[1], p.right.alignment);
  const Output output(operands, p.fusion, p.out.alignment);
  require(!p.out.transposed && p.out.leading >= p.rows, "a plain output");
  for (int64_t entry = 0; entry < p.batch; ++entry) {
    const Numbers a = read_matrix(left, p.left, entry, p.rows, p.depth, p.allow_tf32);
    const Numbers b = read_matrix(right, p.right, entry, p.depth, p.columns, p.allow_tf32);
    for (int64_t j = 0; j < p.columns; ++j) {
      Numbers sums(p.rows);
      for (int64_t k = 0; k < p.depth; ++k) {
        const double factor = b[j * p.depth + k];
        for (int64_t i = 0; i < p.rows; ++i) sums[i] += a[k * p.rows + i] * factor;
      }
      for (int64_t i = 0; i < p.rows; ++i) output.store(entry * p.out.batch_stride + j * p.out.leading + i, i, sums[i]);
    }
  }
}

using Sizes = std::array<int64_t, 5>;

int64_t pixel_count(const Sizes& sizes, size_t rank) {
  return std::accumulate(sizes.begin() + 2, sizes.begin() + rank, int64_t{1}, std::multiplies());
}

Numbers read_all(Array array, const Sizes& sizes, const gpu::ConvolutionProblem& p) {
  Numbers numbers(sizes[0] * sizes[1] * pixel_count(sizes, p.rank));
  for (size_t index = 0; index < numbers.size(); ++index) numbers[index] = read_factor(array, index, p.allow_tf32);
  return numbers;
}

/// The pixel of `x` that a tap reads for a pixel of `y`, or -1 in the padding.
int64_t source_pixel(const gpu::ConvolutionProblem& p, const Sizes& x, const Sizes& y, int64_t pixel, int64_t tap) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t dim = p.rank; dim-- > 2; pixel /= y[dim], tap /= p.weight[dim], stride *= x[dim]) {
    const int64_t place =
        pixel % y[dim] * p.stride[dim - 2] - p.padding[dim - 2] + tap % p.weight[dim] * p.dilation[dim - 2];
    if (place < 0 || place >= x[dim]) return -1;
    source += place * stride;
  }
  return pixel * stride + source;
}

/// In cuDNN's terms, y is x convolved with the weight, and a transposed convolution goes from y to x.
void run(const gpu::ConvolutionProblem& p, const Operands& operands) {
  const Sizes& x = p.transposed ? p.output : p.input;
  const Sizes& y = p.transposed ? p.input : p.output;
  for (size_t axis = 0; axis + 2 < p.rank; ++axis) {
    const int64_t reach = (p.weight[axis + 2] - 1) * p.dilation[axis] + 1;
    const int64_t room = x[axis + 2] + p.padding[axis] + p.end_padding[axis] - reach;
    require(room >= 0 && y[axis + 2] == room / p.stride[axis] + 1, "sizes that fit the padding");
  }
  const Numbers input = read_all(operands.array(operands.buffers.operands[0]), p.input, p);
  const Numbers weight = read_all(operands.array(operands.buffers.operands[1]), p.weight, p);
  Numbers sums(p.output[0] * p.output[1] * pixel_count(p.output, p.rank));
  const int64_t taps = pixel_count(p.weight, p.rank);
  const int64_t depth = p.weight[1];
  const int64_t group_size = y[1] / (x[1] / depth);
  for (int64_t pixel = 0; pixel < y[0] * pixel_count(y, p.rank); ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = source_pixel(p, x, y, pixel, tap);
      for (int64_t k = 0; source >= 0 && k < y[1]; ++k) {
        const double* factors = &weight[(k * taps + tap) * depth];
        const int64_t in_x = source * x[1] + k / group_size * depth;
        const int64_t in_y = pixel * y[1] + k;
        if (!p.transposed) sums[in_y] += std::transform_reduce(factors, factors + depth, &input[in_x], 0.0);
        for (int64_t c = 0; p.transposed && c < depth; ++c) sums[in_x + c] += factors[c] * input[in_y];
      }
    }
  }
  const Output output(operands, p.fusion, gpu::kLibraryAlignment);
  for (int64_t index = 0; index < std::ssize(sums); ++index) output.store(index, index % p.output[1], sums[index]);
}

void run(const gpu::AttentionProblem& p, const Operands& operands) {
  const auto row_of = [&](void* address, const gpu::HeadLayout& layout, int64_t entry, int64_t head, int64_t row) {
    const int64_t heads_to_one = p.query.sizes[1] / layout.sizes[1];
    const int64_t offset =
        entry % layout.sizes[0] * layout.strides[0] + head / heads_to_one * layout.strides[1] + row * layout.strides[2];
    require(layout.strides[3] == 1 && offset % 8 == 0, "contiguous, aligned rows");
    Array array = operands.array(address);
    array.data = array.as<uint16_t>(offset);
    return array;
  };
  const auto rows_of = [&](void* address, const gpu::HeadLayout& layout, int64_t entry, int64_t head) {
    std::vector<Numbers> rows(layout.sizes[2], Numbers(layout.sizes[3]));
    for (int64_t row = 0; row < layout.sizes[2]; ++row) {
      const Array array = row_of(address, layout, entry, head, row);
      for (int64_t column = 0; column < layout.sizes[3]; ++column) rows[row][column] = gpu::load<double>(array, column);
    }
    return rows;
  };
  const gpu::Buffers& buffers = operands.buffers;
  for (int64_t matrix = 0; matrix < p.query.sizes[0] * p.query.sizes[1]; ++matrix) {
    const int64_t entry = matrix / p.query.sizes[1];
    const int64_t head = matrix % p.query.sizes[1];
    const auto queries = rows_of(buffers.operands[0], p.query, entry, head);
    const auto keys = rows_of(buffers.operands[1], p.key, entry, head);
    const auto values = rows_of(buffers.operands[2], p.value, entry, head);
    auto scores =
        p.has_bias ? rows_of(buffers.bias, p.bias, entry, head) : std::vector(queries.size(), Numbers(keys.size()));
    for (size_t i = 0; i < queries.size(); ++i) {
      Numbers& row = scores[i];
      require(std::ranges::all_of(row, [](double bias) { return std::isfinite(bias); }), "a finite bias");
      if (p.causal) row.resize(std::min(row.size(), i + 1));
      for (size_t j = 0; j < row.size(); ++j) {
        row[j] += p.scale * std::transform_reduce(keys[j].begin(), keys[j].end(), queries[i].begin(), 0.0);
      }
      const double peak = std::ranges::max(row);
      for (double& score : row) score = std::exp(score - peak);
      const double total = std::reduce(row.begin(), row.end());
      const Array out = row_of(buffers.out, p.out, entry, head, i);
      for (int64_t column = 0; column < p.out.sizes[3]; ++column) {
        double sum = 0;
        for (size_t j = 0; j < row.size(); ++j) sum += row[j] * values[j][column];
        gpu::store(out, column, sum / total);
      }
    }
  }
}

}  // namespace

std::shared_ptr<const gpu::Plan> plan(const gpu::Problem& problem) {
  if (const auto* convolution = std::get_if<gpu::ConvolutionProblem>(&problem)) {
    const bool is_fused = convolution->fusion != gpu::Fusion();
    if (std::ranges::max(convolution->dilation) > 1 || (is_fused && convolution->rank == 5)) return nullptr;
  }
  return std::make_shared<ReferencePlan>(problem);
}

Work plan_work(const gpu::Plan& plan, const gpu::Buffers& buffers) {
  // By reference, as a GPU needs a plan until its work is done.
  return [&plan = static_cast<const ReferencePlan&>(plan), buffers](Memory::Access& access) {
    std::fill_n(static_cast<char*>(access(buffers.workspace)), plan.workspace_bytes(), 1);
    std::visit([&](const auto& problem) { run(problem, Operands(access, buffers, problem.dtype)); }, plan.problem);
  };
}

}  // namespace modelrun::simulated
