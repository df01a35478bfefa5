// Transforms that are built on LaneTransform: of one long row, and of any length. Highway includes this once for each
// instruction set.
#if defined(MODELRUN_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_TRANSFORMS_INL_H
#undef MODELRUN_TRANSFORMS_INL_H
#else
#define MODELRUN_TRANSFORMS_INL_H
#endif

#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/signal/butterflies-inl.h"
#include "backends/parallel_for.h"
#include "core/base/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

/// Uninitialised memory for two lines.
template <class Tag>
struct LinePair {
  using T = hn::TFromD<Tag>;

  explicit LinePair(int64_t length)
      : memory(empty({2, length, Line<Tag>::kStep}, dtype_of<T>())),
        first(Line<Tag>::at(memory.data<T>())),
        second(first.from(length)) {}

  Tensor memory;
  Line<Tag> first;
  Line<Tag> second;
};

/// Moves the first `length` elements of `count` complex rows to the lanes of a line, or back. `strides` count complex
/// numbers.
template <bool ToLanes, class Tag, class T>
void move_complex_rows(T* rows, BlockStrides strides, int64_t count, int64_t length, Line<Tag> line) {
  constexpr int64_t kLanes = Line<Tag>::kLanes;
  const auto move = [count](T* numbers, BlockStrides steps, T* lanes, int64_t lane_step, int64_t columns) {
    if constexpr (ToLanes) {
      move_block(numbers, steps, lanes, {1, lane_step}, count, columns, sizeof(T));
    } else {
      move_block(lanes, {1, lane_step}, numbers, steps, count, columns, sizeof(T));
    }
  };
  if (strides.column == 1) return move(rows, {2 * strides.row, 1}, line.real, kLanes, 2 * length);
  if (strides.row != 1 || count < kLanes) {
    for (const int64_t part : {0, 1})
      move(rows + part, {2 * strides.row, 2 * strides.column}, line.real + part * kLanes, 2 * kLanes, length);
    return;
  }
  for (int64_t k = 0; k < length; ++k, rows += 2 * strides.column) {
    if constexpr (ToLanes) {
      ComplexLanes<Tag> z;
      hn::LoadInterleaved2(Tag(), rows, z.x, z.y);
      line.set(k, z);
    } else {
      hn::StoreInterleaved2(line[k].x, line[k].y, Tag(), rows);
    }
  }
}

/// The forward transform of one row, for a length that has radices, on the call's threads. A lone row would leave lanes
/// idle, and many long ones overflow the cache, so it is taken as a matrix: its columns are transformed, turned by
/// twiddle factors and transposed, and then the columns again.
template <class T>
class LongTransform {
 public:
  using Tag = hn::CappedTag<T, 1>;

  explicit LongTransform(int64_t length)
      : height_(middle_factor(length)),
        width_(length / height_),
        down_(height_),
        across_(width_),
        roots_(length),
        lane_twiddles_(height_ * Line<Lanes>::kStep) {
    for (int64_t k = 0; k < height_; ++k) {
      for (int64_t lane = 0; lane < std::min(kLanes, width_); ++lane) {
        const std::complex<T> twiddle = roots_.at<T>(k * lane);
        lane_twiddles_[2 * k * kLanes + lane] = twiddle.real();
        lane_twiddles_[(2 * k + 1) * kLanes + lane] = twiddle.imag();
      }
    }
  }

  void run(Line<Tag> data, Line<Tag> out, T scale) const {
    const bool inverts = data.is_exchanged();
    const auto lane_twiddles = Line<Lanes>::at(const_cast<T*>(lane_twiddles_.data()));
    transform_columns(
        down_, data.memory(), height_, width_, inverts, 1,
        [&](int64_t first, int64_t count, Line<Lanes> results) HWY_ATTR {
          const Line<Lanes> turned = results.exchanged_if(inverts);
          for (int64_t k = 0; k < height_; ++k)
            turned.set(k, turned[k] * (lane_twiddles[k] * ComplexLanes<Lanes>::all(roots_.at<T>(k * first))));
          move_complex_rows<false>(out.memory() + 2 * first * height_, {height_, 1}, count, height_, results);
        });
    transform_columns(across_, out.memory(), width_, height_, inverts, scale,
                      [&](int64_t first, int64_t count, Line<Lanes> results) HWY_ATTR {
                        move_complex_rows<false>(out.memory() + 2 * first, {1, height_}, count, width_, results);
                      });
  }

 private:
  using Lanes = typename LaneTransform<T>::Tag;
  static constexpr int64_t kLanes = Line<Lanes>::kLanes;

  static void transform_columns(const LaneTransform<T>& transform, T* matrix, int64_t height, int64_t width,
                                bool inverts, T scale, FunctionRef<void(int64_t, int64_t, Line<Lanes>)> take) {
    parallel_for(divide_up(width, kLanes), grain_for(4 * height * kLanes), [&](int64_t begin, int64_t end) HWY_ATTR {
      const LinePair<Lanes> lines(height);
      for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
        const int64_t count = std::min(kLanes, width - first);
        if (count < kLanes) lines.first.clear(0, height);
        move_complex_rows<true>(matrix + 2 * first, {1, width}, count, height, lines.first);
        transform.run(lines.first.exchanged_if(inverts), lines.second.exchanged_if(inverts), scale);
        take(first, count, lines.second);
      }
    });
  }

  int64_t height_;
  int64_t width_;
  LaneTransform<T> down_;
  LaneTransform<T> across_;
  RootsOfUnity roots_;
  /// The twiddle factors of the first columns. Those of later ones are multiples of them.
  CachedVector<T> lane_twiddles_;
};

/// Extends a transform to lengths with a large prime factor, by Bluestein's algorithm.
template <class Inner>
class AnyLengthTransform {
 public:
  using Tag = typename Inner::Tag;
  using T = hn::TFromD<Tag>;

  explicit AnyLengthTransform(int64_t length) : padded_(padded_length(length)), inner_(padded_) {
    if (padded_ == length) return;
    const RootsOfUnity half_steps(2 * length);
    const LinePair<Tag> filter(padded_);
    filter.first.clear(0, padded_);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
      chirp_.push_back(half_steps.at<T>(square));
      for (const int64_t at : {k, k == 0 ? 0 : padded_ - k}) filter.first.set(at, Z::all(std::conj(chirp_[k])));
    }
    inner_.run(filter.first, filter.second, 1 / static_cast<T>(padded_));
    for (int64_t k = 0; k < padded_; ++k)
      chirp_spectrum_.emplace_back(hn::GetLane(filter.second[k].x), hn::GetLane(filter.second[k].y));
  }

  /// How long both lines must be.
  int64_t capacity() const { return padded_; }

  void run(Line<Tag> data, Line<Tag> out, T scale) const {
    if (chirp_.empty()) return inner_.run(data, out, scale);
    multiply(data, chirp_, data);
    data.clear(std::ssize(chirp_), padded_);
    inner_.run(data, out, 1);
    multiply(out, chirp_spectrum_, out);
    inner_.run(out.exchanged_if(true), data.exchanged_if(true), scale);
    multiply(data, chirp_, out);
  }

 private:
  using Z = ComplexLanes<Tag>;

  static void multiply(Line<Tag> line, std::span<const std::complex<T>> factors, Line<Tag> out) {
    for (int64_t k = 0; k < std::ssize(factors); ++k) out.set(k, (line[k] * Z::all(factors[k])).scaled(1, 1));
  }

  int64_t padded_;
  Inner inner_;
  /// exp(-pi i k^2 / length). The transform is a convolution with its conjugate.
  CachedVector<std::complex<T>> chirp_;
  CachedVector<std::complex<T>> chirp_spectrum_;
};

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
