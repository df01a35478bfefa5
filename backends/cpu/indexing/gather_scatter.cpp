#include "backends/cpu/indexing/gather_scatter.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/indexing/run_kernels.h"
#include "backends/cpu/indexing/run_walk.h"
#include "backends/cpu/threading/balanced_work.h"
#include "backends/cpu/threading/parallel.h"
#include "core/base/check.h"

namespace modelrun::cpu {
namespace {

/// A Subscript's numbers, in a copy that the compiler can keep in registers while offsets are stored.
struct Dimension {
  Dimension(const Subscript& subscript)
      : dim(subscript.dim),
        size(subscript.size),
        stride(subscript.stride),
        allows_negative(subscript.allows_negative) {}

  int64_t dim;
  int64_t size;
  int64_t stride;
  bool allows_negative;
};

[[noreturn]] void fail_out_of_bounds(int64_t position, int64_t dim, int64_t size) {
  fail("index {} is out of bounds for dimension {} with size {}", position, dim, size);
}

inline int64_t offset_of(int64_t position, const Dimension& subscript) {
  const int64_t place = position < 0 && subscript.allows_negative ? position + subscript.size : position;
  if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(subscript.size)) [[unlikely]]
    fail_out_of_bounds(position, subscript.dim, subscript.size);
  return place * subscript.stride;
}

/// Reads `count` elements in one pass over their positions.
template <size_t Bytes>
void pick_run(const std::byte* indexed, const int64_t* positions, Dimension dimension, std::byte* out, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = positions[i];
    const bool is_plain = static_cast<uint64_t>(position) < static_cast<uint64_t>(dimension.size);
    const int64_t offset = is_plain ? position * dimension.stride : offset_of(position, dimension);
    std::memcpy(out + i * Bytes, indexed + offset * Bytes, Bytes);
  }
}

/// The step of positions that are evenly spaced and all below `size`, as those of a flip or a range are.
std::optional<int64_t> even_step(std::span<const int64_t> positions, int64_t size) {
  constexpr size_t kMinCount = 16;
  const auto is_inside = [size](int64_t position) { return position >= 0 && position < size; };
  if (positions.size() < kMinCount || !is_inside(positions[0]) || !is_inside(positions[1])) return std::nullopt;
  const int64_t step = positions[1] - positions[0];
  for (size_t i = 2; i < positions.size(); ++i) {
    if (positions[i] != positions[i - 1] + step || !is_inside(positions[i])) return std::nullopt;
  }
  return step;
}

/// Pairs the elements of a plain tensor with those that the subscripts choose of another. Threads may share one.
class Transfer {
 public:
  /// Positions that `are_plain` are known to be neither negative nor out of bounds.
  Transfer(const Tensor& indexed, const Tensor& plain, std::span<const Subscript> subscripts, bool are_plain = false)
      : subscripts_(subscripts),
        walk_(plain.sizes(), all_strides(indexed, plain, subscripts)),
        bytes_(plain.element_size()),
        indexed_(indexed.raw_data()),
        plain_(plain.raw_data()) {
    for (const Subscript& subscript : subscripts) positions_.push_back(subscript.positions.data<const int64_t>());
    is_contiguous_ = walk_.inner_stride(kIndexed) == 1 && walk_.inner_stride(kPlain) == 1;
    for (size_t k = 0; k < subscripts.size(); ++k) is_contiguous_ &= walk_.inner_stride(kFirstSubscript + k) == 0;
    positions_are_offsets_ = are_plain && subscripts.size() == 1 && subscripts[0].stride == 1 &&
                             walk_.inner_stride(kFirstSubscript) == 1 && walk_.inner_stride(kIndexed) == 0;
  }

  /// Whether one index picks whole rows, as it does a graph's messages or an embedding's vectors.
  bool has_whole_rows() const { return is_contiguous_ && walk_.row_length() > 0 && subscripts_.size() == 1; }

  /// Applies `kernel` to elements begin..end of the operation.
  void apply(RunKernel kernel, int64_t begin, int64_t end) const {
    if (!has_whole_rows())
      return walk_.for_each(begin, end,
                            [&](const int64_t* starts, int64_t count) { apply_to_run(kernel, starts, count); });
    const Rows rows(*this);
    for (int64_t row = begin / rows.length, column = begin % rows.length; row * rows.length < end; ++row, column = 0)
      rows.apply(kernel, row, column, std::min(rows.length, end - row * rows.length) - column);
  }

  /// Applies it, in order, to those of the first `count` whole rows that go to places first..last.
  void apply_within(RunKernel kernel, int64_t count, int64_t first, int64_t last) const {
    const Rows rows(*this);
    int64_t owned[kChunk];
    for (int64_t start = 0; start < count; start += kChunk) {
      // Listing them first avoids a branch that would be mispredicted half of the time.
      int64_t found = 0;
      for (int64_t row = start; row < std::min(start + kChunk, count); ++row) {
        const int64_t position = rows.picks[row * rows.step];
        const int64_t place = position < 0 ? position + rows.chosen.size : position;
        owned[found] = row;
        found += static_cast<int>(static_cast<uint64_t>(place - first) < static_cast<uint64_t>(last - first));
      }
      for (int64_t i = 0; i < found; ++i) rows.apply(kernel, owned[i], 0, rows.length);
    }
  }

  /// Copies elements begin..end of the operation to the plain tensor.
  void read(int64_t begin, int64_t end) const {
    const bool picks_along_runs = subscripts_.size() == 1 && walk_.inner_stride(kFirstSubscript) == 1 &&
                                  walk_.inner_stride(kIndexed) == 0 && walk_.inner_stride(kPlain) == 1;
    if (!picks_along_runs) return apply(reader_for(bytes_), begin, end);
    const auto pick = by_size(bytes_, []<size_t Bytes>() { return pick_run<Bytes>; });
    const Dimension chosen = subscripts_[0];
    // Runs often share their positions, so what is known of the last is kept.
    std::span<const int64_t> known;
    std::optional<int64_t> step;
    walk_.for_each(begin, end, [&](const int64_t* starts, int64_t count) {
      const std::span positions(positions_[0] + starts[kFirstSubscript], count);
      if (positions.data() != known.data() || positions.size() != known.size())
        step = even_step(positions, chosen.size);
      known = positions;
      const std::byte* const from = indexed_ + starts[kIndexed] * bytes_;
      std::byte* const to = plain_ + starts[kPlain] * bytes_;
      if (!step) return pick(from, positions.data(), chosen, to, count);
      move_block(from + positions[0] * chosen.stride * bytes_, {0, *step * chosen.stride}, to, {count, 1}, 1, count,
                 bytes_);
    });
  }

  int64_t row_length() const { return walk_.row_length(); }

 private:
  // The operands of the walk.
  static constexpr size_t kIndexed = 0;
  static constexpr size_t kPlain = 1;
  static constexpr size_t kFirstSubscript = 2;
  static constexpr int64_t kChunk = 256;

  /// What whole rows need in place of the general walk, in a copy that the compiler can keep in registers.
  struct Rows {
    explicit Rows(const Transfer& of)
        : chosen(of.subscripts_[0]),
          picks(of.positions_[0]),
          step(of.walk_.row_stride(kFirstSubscript)),
          length(of.walk_.row_length()),
          bytes(of.bytes_),
          indexed(of.indexed_),
          indexed_stride(of.walk_.row_stride(kIndexed)),
          plain(of.plain_),
          plain_stride(of.walk_.row_stride(kPlain)) {}

    void apply(RunKernel kernel, int64_t row, int64_t column, int64_t count) const {
      kernel(indexed + (row * indexed_stride + offset_of(picks[row * step], chosen) + column) * bytes, nullptr,
             plain + (row * plain_stride + column) * bytes, 1, count);
    }

    Dimension chosen;
    const int64_t* picks;
    int64_t step;
    int64_t length;
    int64_t bytes;
    std::byte* indexed;
    int64_t indexed_stride;
    std::byte* plain;
    int64_t plain_stride;
  };

  static CachedVector<const Shape*> all_strides(const Tensor& indexed, const Tensor& plain,
                                                std::span<const Subscript> subscripts) {
    CachedVector<const Shape*> strides{&indexed.strides(), &plain.strides()};
    for (const Subscript& subscript : subscripts) strides.push_back(&subscript.positions.strides());
    return strides;
  }

  void apply_to_run(RunKernel kernel, const int64_t* starts, int64_t count) const {
    const int64_t indexed_stride = walk_.inner_stride(kIndexed);
    const int64_t plain_stride = walk_.inner_stride(kPlain);
    int64_t base = starts[kIndexed];
    for (size_t k = 0; k < subscripts_.size(); ++k) {
      if (walk_.inner_stride(kFirstSubscript + k) != 0) continue;
      base += offset_of(positions_[k][starts[kFirstSubscript + k]], subscripts_[k]);
    }
    std::byte* const chosen = indexed_ + base * bytes_;
    if (is_contiguous_) return kernel(chosen, nullptr, plain_ + starts[kPlain] * bytes_, 1, count);
    if (positions_are_offsets_)
      return kernel(chosen, positions_[0] + starts[kFirstSubscript], plain_ + starts[kPlain] * bytes_, plain_stride,
                    count);

    int64_t offsets[kChunk];
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t length = std::min(kChunk, count - done);
      bool is_first = true;
      for (size_t k = 0; k < subscripts_.size(); ++k) {
        const int64_t step = walk_.inner_stride(kFirstSubscript + k);
        if (step == 0) continue;
        const int64_t* first = positions_[k] + starts[kFirstSubscript + k] + done * step;
        const Dimension dimension = subscripts_[k];
        if (std::exchange(is_first, false)) {
          for (int64_t i = 0, walked = done * indexed_stride; i < length; ++i, walked += indexed_stride)
            offsets[i] = walked + offset_of(first[i * step], dimension);
        } else {
          for (int64_t i = 0; i < length; ++i) offsets[i] += offset_of(first[i * step], dimension);
        }
      }
      for (int64_t i = 0; is_first && i < length; ++i) offsets[i] = (done + i) * indexed_stride;
      kernel(chosen, offsets, plain_ + (starts[kPlain] + done * plain_stride) * bytes_, plain_stride, length);
    }
  }

  std::span<const Subscript> subscripts_;
  RunWalk walk_;
  int64_t bytes_;
  std::byte* indexed_;
  std::byte* plain_;
  CachedVector<const int64_t*> positions_;
  /// Whether a run is contiguous in both tensors.
  bool is_contiguous_;
  bool positions_are_offsets_;
};

/// Looks at each position once, however far it was expanded. Returns whether none counts from the end.
bool check_bounds(const Subscript& subscript) {
  const Shape* strides = &subscript.positions.strides();
  Shape sizes = subscript.positions.sizes();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if ((*strides)[dim] == 0) sizes[dim] = 1;
  }
  const RunWalk walk(sizes, {&strides, 1});
  const int64_t* positions = subscript.positions.data<const int64_t>();
  const Dimension dimension = subscript;
  const int64_t step = walk.inner_stride(0);
  std::atomic<bool> are_plain = true;
  parallel_for(sizes.product(), grain_for(1), [&](int64_t begin, int64_t end) {
    walk.for_each(begin, end, [&](const int64_t* starts, int64_t count) {
      const int64_t* const run = positions + starts[0];
      int64_t signs = step == 1 ? 0 : -1;
#pragma omp simd reduction(| : signs)
      for (int64_t i = 0; i < (step == 1 ? count : 0); ++i) signs |= run[i] | (dimension.size - 1 - run[i]);
      if (signs < 0) are_plain = false;
    });
  });
  if (are_plain) return true;
  // On one thread, so that the error names the first.
  walk.for_each(0, sizes.product(), [&](const int64_t* starts, int64_t count) {
    for (int64_t i = 0; i < count; ++i) offset_of(positions[starts[0] + i * step], dimension);
  });
  return false;
}

/// The outermost dimension along which no index moves the target, so that threads can share it without colliding.
std::optional<int64_t> independent_dim(const Tensor& target) {
  // Threads that share out short rows each pay for finding every row.
  constexpr int64_t kMinSpan = 512;
  for (int64_t dim = 0; dim < target.dim(); ++dim) {
    const int64_t span = target.size(dim) * target.stride(dim) * target.element_size();
    if (target.size(dim) > 1 && span >= kMinSpan) return dim;
  }
  return std::nullopt;
}

}  // namespace

void gather(const Tensor& out, const Tensor& source, std::span<const Subscript> subscripts) {
  if (out.numel() == 0) return;
  const Transfer transfer(source, out, subscripts);
  parallel_for(out.numel(), grain_for(1), [&](int64_t begin, int64_t end) { transfer.read(begin, end); });
}

void scatter(const Tensor& target, const Tensor& values, std::span<const Subscript> subscripts, Combine combine) {
  const RunKernel kernel = writer_for(target.dtype(), combine);
  if (values.numel() == 0) return;
  bool are_plain = true;
  for (const Subscript& subscript : subscripts) are_plain &= check_bounds(subscript);

  const std::optional<int64_t> dim = values.numel() > grain_for(1) ? independent_dim(target) : std::nullopt;
  if (!dim) {
    // Threads can still own ranges of the target's rows, if a row is worth each one's looking at its position.
    constexpr int64_t kMinRowBytes = 64;
    const Transfer whole(target, values, subscripts, are_plain);
    const int threads = static_cast<int>(std::min<int64_t>(values.numel() / (4 * grain_for(1)), thread_count()));
    if (threads < 2 || !whole.has_whole_rows() || whole.row_length() * values.element_size() < kMinRowBytes)
      return whole.apply(kernel, 0, values.numel());
    return parallel_region(threads, [&](int thread, int team) {
      const Range places = Range{0, subscripts[0].size}.piece(thread, team);
      whole.apply_within(kernel, values.numel() / whole.row_length(), places.begin, places.end);
    });
  }
  parallel_for(values.size(*dim), grain_for(values.numel() / values.size(*dim)), [&](int64_t begin, int64_t end) {
    const auto part_of = [&](const Tensor& whole) { return whole.narrow(*dim, begin, end - begin); };
    CachedVector<Subscript> parts(subscripts.begin(), subscripts.end());
    for (Subscript& part : parts) part.positions = part_of(part.positions);
    const Tensor part = part_of(values);
    Transfer(part_of(target), part, parts, are_plain).apply(kernel, 0, part.numel());
  });
}

}  // namespace modelrun::cpu
