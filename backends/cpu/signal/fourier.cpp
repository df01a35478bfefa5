// Stockham's mixed-radix FFT, with Bluestein's algorithm for lengths that have a large prime factor.
// It is written here because conda-forge packages no permissively licensed FFT library for C++.
//
// Several rows are interleaved and transformed together. Stockham's innermost loop then runs over consecutive
// numbers that share a twiddle factor, so it needs no shuffles.
#include "backends/fourier.h"

#include <algorithm>
#include <numbers>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/threading/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/signal/fourier.cpp"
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
      const bool is_whole = width - lane >= lanes;
      const auto load = [&](const T* at) HWY_ATTR { return is_whole ? hn::LoadU(d, at) : hn::LoadN(d, at, count); };
      const auto store = [&](Vector x, T* at)
                             HWY_ATTR { is_whole ? hn::StoreU(x, d, at) : hn::StoreN(x, d, at, count); };
      const auto real = [&](int64_t j) HWY_ATTR { return load(in + j * groups * width); };
      const auto imag = [&](int64_t j) HWY_ATTR { return load(in + j * groups * width + apart); };
      const auto emit = [&](int64_t k, Vector x, Vector y) HWY_ATTR {
        if (group * k != 0) {
          const std::complex<T> twiddle = roots[group * k * twiddle_step];
          const Vector cosine = hn::Set(d, twiddle.real()), sine = hn::Set(d, twiddle.imag());
          const Vector turned = hn::NegMulAdd(y, sine, hn::Mul(x, cosine));
          y = hn::MulAdd(x, sine, hn::Mul(y, cosine));
          x = turned;
        }
        store(x, out + k * width);
        store(y, out + k * width + apart);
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
  constexpr int64_t kMaxRadix = 61;
  Shape radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kMaxRadix && length > 1; ++radix)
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
    const int64_t run = std::min(count - start, std::ssize(fine));
    // Written out, since the library's product looks for infinities.
#pragma omp simd
    for (int64_t k = 0; k < run; ++k) {
      roots[start + k] = {static_cast<T>(coarse.real() * fine[k].real() - coarse.imag() * fine[k].imag()),
                          static_cast<T>(coarse.real() * fine[k].imag() + coarse.imag() * fine[k].real())};
    }
  }
  return roots;
}

/// Interleaved complex rows, with the spare room that a transform needs. Each has one element more than its length,
/// which keeps real and imaginary parts in different cache sets.
template <class T>
struct Rows {
  Rows(int64_t length, int64_t row_count)
      : count(row_count), apart((length + 1) * row_count), values(2 * apart), spare(2 * apart) {}

  std::complex<T> get(int64_t row, int64_t k) const {
    return {values[k * count + row], values[k * count + row + apart]};
  }
  void set(int64_t row, int64_t k, std::complex<T> value) {
    values[k * count + row] = value.real();
    values[k * count + row + apart] = value.imag();
  }
  T* real() { return values.data(); }
  T* imaginary() { return values.data() + apart; }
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
    constexpr int64_t kLanes = kVectorBytes / sizeof(T);
    const std::span<const int64_t> radices(radices_.data(), radices_.size());
    const int64_t length = padded_length();
    if (rows.count > 1 || length < 4 * kLanes * kLanes) return run_radices(rows, radices, length, rows.count);

    // A lone row would leave lanes idle, so it is taken as a matrix: its columns are transformed, and then its rows.
    size_t used = 0;
    int64_t height = 1;
    while (height < kLanes) height *= radices[used++];
    const int64_t width = length / height;
    run_radices(rows, radices.first(used), height, width);
    for (int64_t k = 1; k < height; ++k) {
      T *const real = rows.real() + k * width, *const imaginary = rows.imaginary() + k * width;
      for (int64_t column = 1; column < width; ++column) {
        const std::complex<T> twiddle = roots_[k * column];
        const T x = real[column], y = imaginary[column];
        real[column] = x * twiddle.real() - y * twiddle.imag();
        imaginary[column] = x * twiddle.imag() + y * twiddle.real();
      }
    }
    for (const int64_t part : {int64_t{0}, rows.apart})
      move_block(&rows.values[part], {1, width}, &rows.spare[part], {height, 1}, width, height, sizeof(T));
    rows.values.swap(rows.spare);
    run_radices(rows, radices.subspan(used), width, height);
  }

  /// Transforms `width` interleaved rows, whose length is the product of the radices.
  void run_radices(Rows<T>& rows, std::span<const int64_t> radices, int64_t length, int64_t width) const {
    for (const int64_t radix : radices) {
      length /= radix;
      HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(butterfly_stage<T>)(rows.values.data(), rows.spare.data(), rows.apart, radix,
                                                            length, width, roots_);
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

/// Moves rows of a matrix through a transform, a few at a time, on one thread.
template <class T>
class RowTransformer {
 public:
  /// Given the length's `roots`, each real row is transformed as a complex one of half the length.
  RowTransformer(const Tensor& input, const FourierTransform& transform, const Tensor& output, Rows<T> rows,
                 std::span<const std::complex<T>> roots)
      : input_(input),
        output_(output),
        length_(transform.length),
        sign_(transform.forward ? 1 : -1),
        scale_(static_cast<T>(transform.scale)),
        rows_(std::move(rows)),
        roots_(roots) {}

  void run(const Plan<T>& plan, int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += rows_.count) {
      load(first, std::min(rows_.count, end - first));
      plan.run(rows_);
      if (!roots_.empty()) join_halves();
      store(first, std::min(rows_.count, end - first));
    }
  }

 private:
  static std::byte* row_of(const Tensor& matrix, int64_t row) {
    return matrix.raw_data() + row * matrix.stride(0) * matrix.element_size();
  }

  /// The first and the middle element of a real signal's spectrum are real, whatever was given or rounding did.
  void make_ends_real() {
    std::fill_n(rows_.imaginary(), rows_.count, 0);
    if (length_ % 2 == 0) std::fill_n(rows_.imaginary() + length_ / 2 * rows_.count, rows_.count, 0);
  }

  /// Takes the even samples as real parts, and the odd ones as imaginary parts.
  void load_halves(int64_t first, int64_t count) {
    const int64_t given = std::min(input_.size(1), length_);
    const int64_t width = rows_.count;
    T* const samples = rows_.spare.data();
    if (given < length_ || count < width || rows_.apart > (length_ / 2 + 1) * width) {
      std::ranges::fill(rows_.values, 0);
      std::ranges::fill(rows_.spare, 0);
    }
    move_block(row_of(input_, first), {input_.stride(0), input_.stride(1)}, samples, {1, width}, count, given,
               sizeof(T));
    move_block(samples, {2 * width, 1}, rows_.real(), {width, 1}, length_ / 2, width, sizeof(T));
    move_block(samples + width, {2 * width, 1}, rows_.imaginary(), {width, 1}, length_ / 2, width, sizeof(T));
  }

  /// Separates the spectra of the even and of the odd samples, and joins them into the first half of the whole one's.
  void join_halves() {
    const int64_t half = length_ / 2, width = rows_.count, apart = rows_.apart;
    for (int64_t k = 0; k <= half; ++k) {
      const T* const own = rows_.real() + (k == half ? 0 : k) * width;
      const T* const mirrored = rows_.real() + (k == 0 ? 0 : half - k) * width;
      T* const out = rows_.spare.data() + k * width;
      const T cosine = roots_[k].real(), sine = roots_[k].imag();
#pragma omp simd
      for (int64_t row = 0; row < width; ++row) {
        const T odd_x = own[row + apart] + mirrored[row + apart], odd_y = mirrored[row] - own[row];
        out[row] = T(0.5) * (own[row] + mirrored[row] + cosine * odd_x - sine * odd_y);
        out[row + apart] = T(0.5) * (own[row + apart] - mirrored[row + apart] + cosine * odd_y + sine * odd_x);
      }
    }
    rows_.values.swap(rows_.spare);
  }

  void load(int64_t first, int64_t count) {
    if (!roots_.empty()) return load_halves(first, count);
    const bool is_hermitian = !is_complex(output_.dtype());
    const int64_t given = std::min(input_.size(1), is_hermitian ? length_ / 2 + 1 : length_);
    const int64_t width = rows_.count;
    const T sign = sign_;
    T *const real = rows_.real(), *const imaginary = rows_.imaginary(), *const pairs = rows_.spare.data();
    std::ranges::fill(rows_.values, 0);
    move_block(row_of(input_, first), {input_.stride(0), input_.stride(1)}, is_complex(input_.dtype()) ? pairs : real,
               {1, width}, count, given, input_.element_size());
    if (is_complex(input_.dtype())) {
#pragma omp simd
      for (int64_t i = 0; i < given * width; ++i) {
        real[i] = pairs[2 * i];
        imaginary[i] = sign * pairs[2 * i + 1];
      }
    }
    if (!is_hermitian) return;
    make_ends_real();
    for (int64_t k = 1; k < given && 2 * k < length_; ++k) {
      for (int64_t row = 0; row < width; ++row) {
        real[(length_ - k) * width + row] = real[k * width + row];
        imaginary[(length_ - k) * width + row] = -imaginary[k * width + row];
      }
    }
  }

  void store(int64_t first, int64_t count) {
    const int64_t total = output_.size(1) * rows_.count;
    const T scale = scale_, imaginary_scale = sign_ * scale_;
    const T *const real = rows_.real(), *const imaginary = rows_.imaginary();
    T* const results = rows_.spare.data();
    if (is_complex(output_.dtype())) {
      if (!is_complex(input_.dtype())) make_ends_real();
#pragma omp simd
      for (int64_t i = 0; i < total; ++i) {
        results[2 * i] = scale * real[i];
        // Adding zero turns -0, which would flip an angle, into 0.
        results[2 * i + 1] = imaginary_scale * imaginary[i] + 0;
      }
    } else {
#pragma omp simd
      for (int64_t i = 0; i < total; ++i) results[i] = scale * real[i];
    }
    move_block(results, {1, rows_.count}, row_of(output_, first), {output_.stride(0), output_.stride(1)}, count,
               output_.size(1), output_.element_size());
  }

  const Tensor& input_;
  const Tensor& output_;
  int64_t length_;
  /// The inverse transform is the forward one between two conjugations.
  T sign_;
  T scale_;
  Rows<T> rows_;
  std::span<const std::complex<T>> roots_;
};

class CpuFourier final : public FourierKernels {
 public:
  void transform_rows(const Tensor& input, const FourierTransform& transform, const Tensor& output) const override {
    if (output.numel() == 0) return;
    const bool is_single = input.dtype() == DType::Float32 || input.dtype() == DType::Complex64;
    dispatch<float, double>(is_single ? DType::Float32 : DType::Float64, [&]<class T>() {
      const bool halves = !is_complex(input.dtype()) && is_complex(output.dtype()) && transform.length % 2 == 0 &&
                          output.size(1) <= transform.length / 2 + 1;
      const Plan<T> plan(halves ? transform.length / 2 : transform.length);
      const auto roots = halves ? roots_of_unity<T>(transform.length) : CachedVector<std::complex<T>>();
      parallel_for(input.size(0), grain_for(transform.length), [&](int64_t begin, int64_t end) {
        Rows<T> rows(plan.padded_length(), std::min<int64_t>(kVectorBytes / sizeof(T), end - begin));
        RowTransformer<T>(input, transform, output, std::move(rows), roots).run(plan, begin, end);
      });
    });
  }
};

}  // namespace

const FourierKernels& fourier_kernels() {
  static const CpuFourier kernels;
  return kernels;
}

}  // namespace modelrun::cpu
#endif
