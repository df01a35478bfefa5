// Takes real and complex rows through a Fourier transform.
// The FFT is written here because conda-forge packages no permissively licensed one for C++.
#include "backends/fourier.h"

#include "backends/cpu/cpu_backend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/signal/fourier.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "backends/cpu/signal/transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

/// A real row of an even length is transformed as a complex one of half the length: its even samples are the real
/// parts.
bool is_halved(const Tensor& input, const FourierTransform& transform, const Tensor& output) {
  return transform.length % 2 == 0 && !(is_complex(input.dtype()) && is_complex(output.dtype()));
}

template <class Inner>
class RowTransformer {
 public:
  RowTransformer(const Tensor& input, const FourierTransform& transform, const Tensor& output)
      : input_(input),
        output_(output),
        length_(transform.length),
        is_forward_(transform.forward),
        is_halved_(is_halved(input, transform, output)),
        scale_(static_cast<T>(transform.scale)),
        transform_(is_halved_ ? length_ / 2 : length_) {
    if (is_halved_) roots_ = RootsOfUnity(length_).first<T>(length_ / 4 + 1);
  }

  void run() const {
    const int64_t rows = input_.size(0);
    parallel_for(divide_up(rows, kLanes), grain_for(2 * length_ * kLanes), [&](int64_t begin, int64_t end) HWY_ATTR {
      const LinePair<Tag> lines(std::max(transform_.capacity() + 1, is_complex(output_.dtype()) ? output_.size(1) : 0));
      for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
        const int64_t count = std::min(kLanes, rows - first);
        load(first, count, lines.first);
        transform_line(lines.first, lines.second);
        move_rows<false>(output_, first, count, output_.size(1), lines.second);
      }
    });
  }

 private:
  using Tag = typename Inner::Tag;
  using T = hn::TFromD<Tag>;
  using Z = ComplexLanes<Tag>;
  static constexpr int64_t kLanes = Line<Tag>::kLanes;

  bool starts_halved() const { return is_halved_ && is_complex(output_.dtype()); }

  template <bool ToLanes>
  void move_rows(const Tensor& matrix, int64_t first, int64_t count, int64_t length, Line<Tag> line) const {
    T* const rows = reinterpret_cast<T*>(matrix.raw_data() + first * matrix.stride(0) * matrix.element_size());
    const bool holds_pairs = ToLanes ? starts_halved() : is_halved_;
    const BlockStrides strides{matrix.stride(0), matrix.stride(1)}, lanes{1, holds_pairs ? kLanes : 2 * kLanes};
    if (is_complex(matrix.dtype())) return move_complex_rows<ToLanes>(rows, strides, count, length, line);
    if (ToLanes) return move_block(rows, strides, line.real, lanes, count, length, sizeof(T));
    move_block(line.real, lanes, rows, strides, count, length, sizeof(T));
  }

  void load(int64_t first, int64_t count, Line<Tag> line) const {
    const bool is_real = !is_complex(input_.dtype());
    const int64_t wanted = is_complex(output_.dtype()) ? length_ : length_ / 2 + 1;
    const int64_t given = std::min(input_.size(1), wanted);
    if (count < kLanes || given < wanted || (is_real && !starts_halved()))
      line.clear(0, starts_halved() ? length_ / 2 : wanted);
    move_rows<true>(input_, first, count, given, line);
  }

  void transform_line(Line<Tag> data, Line<Tag> out) const {
    const bool starts_real = !is_complex(input_.dtype()), ends_real = !is_complex(output_.dtype());
    const T sign = is_forward_ ? 1 : -1;
    if (ends_real) make_ends_real(data);
    if (!is_halved_) {
      if (ends_real) mirror(data, length_);
      transform_.run(data.exchanged_if(!is_forward_), out.exchanged_if(!is_forward_), scale_);
    } else if (ends_real) {
      mix_halves(data, sign, 1, -1);
      transform_.run(data.exchanged_if(true), out.exchanged_if(true), scale_);
    } else {
      transform_.run(data, out, scale_);
      out.set(length_ / 2, out[0]);
      mix_halves(out, 1, 0.5, sign / 2);
      mirror(out, output_.size(1));
    }
    if (starts_real && !ends_real) make_ends_real(out);
  }

  /// The first and the middle element of a real signal's spectrum are real, whatever was given or rounding did.
  void make_ends_real(Line<Tag> spectrum) const {
    for (const int64_t k : {int64_t{0}, length_ % 2 == 0 ? length_ / 2 : 0})
      spectrum.set(k, {spectrum[k].x, hn::Zero(Tag())});
  }

  /// Completes a real signal's spectrum, up to `end`.
  void mirror(Line<Tag> spectrum, int64_t end) const {
    for (int64_t k = length_ / 2 + 1; k < end; ++k) spectrum.set(k, spectrum[length_ - k].scaled(1, -1));
  }

  /// Turns the spectrum of a halved row into the first half of the real row's. Between conjugations, it also turns it
  /// back. The factors are for the imaginary parts before, and for both parts after.
  void mix_halves(Line<Tag> line, T sign_before, T real_factor, T imaginary_factor) const {
    const int64_t half = length_ / 2;
    const std::complex<T>* const roots = roots_.data();
    const auto sign = hn::Set(Tag(), sign_before);
    for (int64_t k = 0; 2 * k <= half; ++k) {
      const Z own = line[k], opposite = line[half - k];
      const Z even{hn::Add(own.x, opposite.x), hn::Mul(sign, hn::Sub(own.y, opposite.y))};
      const Z odd = Z{hn::Sub(own.x, opposite.x), hn::Mul(sign, hn::Add(own.y, opposite.y))} * Z::all(roots[k]);
      line.set(k, even.minus_i_times(odd).scaled(real_factor, imaginary_factor));
      line.set(half - k, even.plus_i_times(odd).scaled(real_factor, -imaginary_factor));
    }
  }

  const Tensor& input_;
  const Tensor& output_;
  int64_t length_;
  bool is_forward_;
  bool is_halved_;
  T scale_;
  AnyLengthTransform<Inner> transform_;
  CachedVector<std::complex<T>> roots_;
};

template <class T>
void transform_typed(const Tensor& input, const FourierTransform& transform, const Tensor& output) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  constexpr int64_t kMinLongRow = 1024, kMaxLineBytes = 1 << 19;
  const int64_t length = padded_length(transform.length / (is_halved(input, transform, output) ? 2 : 1));
  const bool leaves_lanes_idle = 2 * input.size(0) <= kLanes && length >= kMinLongRow;
  if (leaves_lanes_idle || length > kMaxLineBytes / (2 * kLanes * int64_t{sizeof(T)}))
    return RowTransformer<LongTransform<T>>(input, transform, output).run();
  RowTransformer<LaneTransform<T>>(input, transform, output).run();
}

void transform_matrix(const Tensor& input, const FourierTransform& transform, const Tensor& output) {
  const bool is_single = input.dtype() == DType::Float32 || input.dtype() == DType::Complex64;
  is_single ? transform_typed<float>(input, transform, output) : transform_typed<double>(input, transform, output);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {
namespace {

HWY_EXPORT(transform_matrix);

class CpuFourier final : public FourierKernels {
 public:
  void transform_rows(const Tensor& input, const FourierTransform& transform, const Tensor& output) const override {
    if (output.numel() > 0) HWY_DYNAMIC_DISPATCH(transform_matrix)(input, transform, output);
  }
};

}  // namespace

const FourierKernels& fourier_kernels() {
  static const CpuFourier kernels;
  return kernels;
}

}  // namespace modelrun::cpu
#endif
