// Stockham's mixed-radix FFT, with Bluestein's algorithm for lengths that have a large prime factor.
// It is written here because conda-forge packages no permissively licensed FFT library for C++.
//
// Several rows are interleaved and transformed together. Stockham's innermost loop then runs over consecutive
// numbers that share a twiddle factor, so it needs no shuffles.
#include "backends/cpu/fourier.h"

#include <numbers>

#include "backends/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fourier.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Splits `width` interleaved transforms of length radix * groups into radix * width of length `groups`.
/// In `from` and `to`, imaginary parts lie `apart` after the real ones. `roots` are those of the whole length.
template <class T>
void butterfly_stage(const T* from, T* to, int64_t apart, int64_t radix, int64_t groups, int64_t width,
                     std::span<const std::complex<T>> roots) {
  const hn::ScalableTag<T> d;
  using Vector = hn::Vec<decltype(d)>;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t radix_step = std::ssize(roots) / radix;
  const int64_t twiddle_step = radix_step / groups;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t lane = 0; lane < width; lane += lanes) {
      const auto count = static_cast<size_t>(std::min(lanes, width - lane));
      const T* const in = from + group * width + lane;
      T* const out = to + group * radix * width + lane;
      const auto real = [&](int64_t j) HWY_ATTR { return hn::LoadN(d, in + j * groups * width, count); };
      const auto imag = [&](int64_t j) HWY_ATTR { return hn::LoadN(d, in + j * groups * width + apart, count); };
      const auto emit = [&](int64_t k, Vector x, Vector y) HWY_ATTR {
        if (group * k != 0) {
          const std::complex<T> twiddle = roots[group * k * twiddle_step];
          const Vector cosine = hn::Set(d, twiddle.real()), sine = hn::Set(d, twiddle.imag());
          const Vector turned = hn::NegMulAdd(y, sine, hn::Mul(x, cosine));
          y = hn::MulAdd(x, sine, hn::Mul(y, cosine));
          x = turned;
        }
        hn::StoreN(x, d, out + k * width, count);
        hn::StoreN(y, d, out + k * width + apart, count);
      };
      if (radix == 2) {
        const Vector x0 = real(0), y0 = imag(0), x1 = real(1), y1 = imag(1);
        emit(0, hn::Add(x0, x1), hn::Add(y0, y1));
        emit(1, hn::Sub(x0, x1), hn::Sub(y0, y1));
      } else if (radix == 4) {
        const Vector even_sum_x = hn::Add(real(0), real(2)), even_sum_y = hn::Add(imag(0), imag(2));
        const Vector even_gap_x = hn::Sub(real(0), real(2)), even_gap_y = hn::Sub(imag(0), imag(2));
        const Vector odd_sum_x = hn::Add(real(1), real(3)), odd_sum_y = hn::Add(imag(1), imag(3));
        const Vector odd_gap_x = hn::Sub(real(1), real(3)), odd_gap_y = hn::Sub(imag(1), imag(3));
        emit(0, hn::Add(even_sum_x, odd_sum_x), hn::Add(even_sum_y, odd_sum_y));
        emit(1, hn::Add(even_gap_x, odd_gap_y), hn::Sub(even_gap_y, odd_gap_x));
        emit(2, hn::Sub(even_sum_x, odd_sum_x), hn::Sub(even_sum_y, odd_sum_y));
        emit(3, hn::Sub(even_gap_x, odd_gap_y), hn::Add(even_gap_y, odd_gap_x));
      } else {
        // For an odd radix, outputs k and radix - k share their cosine terms, and their sine terms but for the sign.
        for (int64_t k = 0; 2 * k < radix; ++k) {
          Vector cosines_x = real(0), cosines_y = imag(0), sines_x = hn::Zero(d), sines_y = hn::Zero(d);
          for (int64_t j = 1, power = k; 2 * j < radix; ++j, power += power + k < radix ? k : k - radix) {
            const std::complex<T> root = roots[power * radix_step];
            const Vector cosine = hn::Set(d, root.real()), sine = hn::Set(d, root.imag());
            cosines_x = hn::MulAdd(hn::Add(real(j), real(radix - j)), cosine, cosines_x);
            cosines_y = hn::MulAdd(hn::Add(imag(j), imag(radix - j)), cosine, cosines_y);
            sines_x = hn::MulAdd(hn::Sub(real(j), real(radix - j)), sine, sines_x);
            sines_y = hn::MulAdd(hn::Sub(imag(j), imag(radix - j)), sine, sines_y);
          }
          emit(k, hn::Sub(cosines_x, sines_y), hn::Add(cosines_y, sines_x));
          if (k > 0) emit(radix - k, hn::Add(cosines_x, sines_y), hn::Sub(cosines_y, sines_x));
        }
      }
    }
  }
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {
namespace {

/// The stages for a length, or nothing if it has a prime factor for which Bluestein's algorithm is quicker.
std::optional<Shape> find_radices(int64_t length) {
  constexpr int64_t kLargestRadix = 61;
  Shape radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix && length > 1; ++radix)
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  return length == 1 ? std::optional(radices) : std::nullopt;
}

/// exp(-2 pi i k / count) for each k. Each is the product of two doubles, which is cheap enough to need no cache.
template <class T>
CachedVector<std::complex<T>> roots_of_unity(int64_t count) {
  const auto root = [count](int64_t k) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(count));
  };
  CachedVector<std::complex<double>> fine(static_cast<size_t>(std::sqrt(count)));
  for (int64_t k = 0; k < std::ssize(fine); ++k) fine[k] = root(k);
  CachedVector<std::complex<T>> roots(count);
  for (int64_t start = 0; start < count; start += std::ssize(fine)) {
    const std::complex<double> coarse = root(start);
    for (int64_t k = start; k < std::min(count, start + std::ssize(fine)); ++k)
      roots[k] = std::complex<T>(coarse * fine[k - start]);
  }
  return roots;
}

/// Interleaved complex rows, with the spare room that a transform needs.
template <class T>
struct Rows {
  Rows(int64_t length, int64_t row_count)
      : count(row_count), apart(length * row_count), values(2 * apart), spare(2 * apart) {}

  std::complex<T> get(int64_t row, int64_t k) const {
    return {values[k * count + row], values[k * count + row + apart]};
  }
  void set(int64_t row, int64_t k, std::complex<T> value) {
    values[k * count + row] = value.real();
    values[k * count + row + apart] = value.imag();
  }
  void clear() { std::ranges::fill(values, 0); }
  /// Replaces element k of each row by its product with factors[k], conjugated before or after if asked.
  void multiply(std::span<const std::complex<T>> factors, bool conjugate_before, bool conjugate_after) {
    for (int64_t k = 0; k < std::ssize(factors); ++k) {
      for (int64_t row = 0; row < count; ++row) {
        const std::complex<T> product = (conjugate_before ? std::conj(get(row, k)) : get(row, k)) * factors[k];
        set(row, k, conjugate_after ? std::conj(product) : product);
      }
    }
  }

  int64_t count;
  int64_t apart;
  CachedVector<T> values;
  CachedVector<T> spare;
};

/// The forward transform of one length. Immutable, so threads may share it.
template <class T>
class Plan {
 public:
  explicit Plan(int64_t length) {
    const bool is_smooth = find_radices(length).has_value();
    const int64_t padded =
        is_smooth ? length : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
    radices_ = *find_radices(padded);
    roots_ = roots_of_unity<T>(padded);
    if (!is_smooth) prepare_chirp(length);
  }

  /// How long the rows must be. They hold zeros after the transform's own length.
  int64_t padded_length() const { return std::ssize(roots_); }

  void run(Rows<T>& rows) const {
    if (chirp_.empty()) return run_stages(rows);
    // The transform is a convolution with the chirp, whose inverse transform is a forward one between conjugations.
    rows.multiply(chirp_, false, false);
    run_stages(rows);
    rows.multiply(chirp_spectrum_, false, true);
    run_stages(rows);
    rows.multiply(chirp_, true, false);
  }

 private:
  void run_stages(Rows<T>& rows) const {
    int64_t groups = padded_length();
    int64_t width = rows.count;
    for (const int64_t radix : radices_) {
      groups /= radix;
      HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(butterfly_stage<T>)(rows.values.data(), rows.spare.data(), rows.apart, radix,
                                                            groups, width, roots_);
      width *= radix;
      rows.values.swap(rows.spare);
    }
  }

  void prepare_chirp(int64_t length) {
    const CachedVector<std::complex<T>> half_steps = roots_of_unity<T>(2 * length);
    const int64_t padded = padded_length();
    Rows<T> filter(padded, 1);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
      chirp_.push_back(half_steps[square]);
      for (const int64_t at : {k, (padded - k) % padded})
        filter.set(0, at, std::conj(chirp_[k]) / static_cast<T>(padded));
    }
    run_stages(filter);
    for (int64_t k = 0; k < padded; ++k) chirp_spectrum_.push_back(filter.get(0, k));
  }

  Shape radices_;
  CachedVector<std::complex<T>> roots_;
  /// exp(-pi i k^2 / length), when Bluestein's algorithm is used.
  CachedVector<std::complex<T>> chirp_;
  CachedVector<std::complex<T>> chirp_spectrum_;
};

/// A real or complex matrix, addressed by its real numbers.
template <class T>
struct Matrix {
  explicit Matrix(const Tensor& tensor)
      : first(reinterpret_cast<T*>(tensor.raw_data())),
        is_real(!is_complex(tensor.dtype())),
        columns(tensor.size(1)),
        row_stride(tensor.stride(0) * (is_real ? 1 : 2)),
        column_stride(tensor.stride(1) * (is_real ? 1 : 2)) {}

  T* at(int64_t row, int64_t column) const { return first + row * row_stride + column * column_stride; }

  T* first;
  bool is_real;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

template <class T>
void transform_matrix(const Matrix<T> input, int64_t row_count, const FourierTransform& transform,
                      const Matrix<T> output) {
  const int64_t length = transform.length;
  const Plan<T> plan(length);
  // The inverse transform is the forward one between two conjugations.
  const T sign = transform.forward ? 1 : -1;
  const auto scale = static_cast<T>(transform.scale);
  const int64_t given = std::min(input.columns, output.is_real ? length / 2 + 1 : length);
  const auto is_own_mirror = [length](int64_t k) { return k == 0 || 2 * k == length; };
  constexpr int64_t kRowsInAVector = 64 / sizeof(T);
  parallel_for(row_count, grain_for(2 * length), [&](int64_t begin, int64_t end) {
    Rows<T> rows(plan.padded_length(), std::min(kRowsInAVector, end - begin));
    for (int64_t first = begin; first < end; first += rows.count) {
      const int64_t count = std::min(rows.count, end - first);
      rows.clear();
      for (int64_t k = 0; k < given; ++k) {
        const bool is_real = input.is_real || (output.is_real && is_own_mirror(k));
        for (int64_t row = 0; row < count; ++row) {
          const T* value = input.at(first + row, k);
          rows.set(row, k, {value[0], is_real ? 0 : sign * value[1]});
          if (output.is_real && !is_own_mirror(k)) rows.set(row, length - k, std::conj(rows.get(row, k)));
        }
      }
      plan.run(rows);
      for (int64_t k = 0; k < output.columns; ++k) {
        const bool is_real = input.is_real && is_own_mirror(k);
        for (int64_t row = 0; row < count; ++row) {
          T* value = output.at(first + row, k);
          value[0] = scale * rows.get(row, k).real();
          if (!output.is_real) value[1] = is_real ? 0 : sign * scale * rows.get(row, k).imag();
        }
      }
    }
  });
}

}  // namespace

void transform_rows(const Tensor& input, const FourierTransform& transform, const Tensor& output) {
  if (output.numel() == 0) return;
  const bool is_single = input.dtype() == DType::Float32 || input.dtype() == DType::Complex64;
  dispatch<float, double>(is_single ? DType::Float32 : DType::Float64, [&]<class T>() {
    transform_matrix(Matrix<T>(input), input.size(0), transform, Matrix<T>(output));
  });
}

}  // namespace modelrun::cpu
#endif
