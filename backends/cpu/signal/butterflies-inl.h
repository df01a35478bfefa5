// The mixed-radix FFT of as many rows as a vector has lanes. The lanes share each twiddle factor, so it needs no
// shuffles. Highway includes this once for each instruction set.
#if defined(MODELRUN_BUTTERFLIES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_BUTTERFLIES_INL_H
#undef MODELRUN_BUTTERFLIES_INL_H
#else
#define MODELRUN_BUTTERFLIES_INL_H
#endif

#include <hwy/highway.h>

#include <numbers>

#include "backends/cpu/signal/factoring.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A complex number in each lane.
template <class Tag>
struct ComplexLanes {
  using T = hn::TFromD<Tag>;

  static HWY_INLINE ComplexLanes all(std::complex<T> z) { return {hn::Set(Tag(), z.real()), hn::Set(Tag(), z.imag())}; }

  HWY_INLINE ComplexLanes operator+(ComplexLanes z) const { return {hn::Add(x, z.x), hn::Add(y, z.y)}; }
  HWY_INLINE ComplexLanes operator-(ComplexLanes z) const { return {hn::Sub(x, z.x), hn::Sub(y, z.y)}; }
  HWY_INLINE ComplexLanes operator*(ComplexLanes z) const {
    return {hn::NegMulAdd(y, z.y, hn::Mul(x, z.x)), hn::MulAdd(x, z.y, hn::Mul(y, z.x))};
  }
  HWY_INLINE ComplexLanes plus_i_times(ComplexLanes z) const { return {hn::Sub(x, z.y), hn::Add(y, z.x)}; }
  HWY_INLINE ComplexLanes minus_i_times(ComplexLanes z) const { return {hn::Add(x, z.y), hn::Sub(y, z.x)}; }
  HWY_INLINE ComplexLanes plus_multiple(T factor, ComplexLanes z) const {
    return {hn::MulAdd(hn::Set(Tag(), factor), z.x, x), hn::MulAdd(hn::Set(Tag(), factor), z.y, y)};
  }
  /// Adding zero turns -0, which would flip an angle, into 0.
  HWY_INLINE ComplexLanes scaled(T real_factor, T imaginary_factor) const {
    return {hn::MulAdd(x, hn::Set(Tag(), real_factor), hn::Zero(Tag())),
            hn::MulAdd(y, hn::Set(Tag(), imaginary_factor), hn::Zero(Tag()))};
  }

  hn::Vec<Tag> x;
  hn::Vec<Tag> y;
};

/// A sequence in memory whose elements are each a vector of real parts and then one of imaginary parts.
template <class Tag>
struct Line {
  using T = hn::TFromD<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kStep = 2 * kLanes;

  static Line at(T* memory) { return {memory, memory + kLanes}; }

  HWY_INLINE ComplexLanes<Tag> operator[](int64_t k) const {
    return {hn::LoadU(Tag(), real + k * kStep), hn::LoadU(Tag(), imaginary + k * kStep)};
  }
  HWY_INLINE void set(int64_t k, ComplexLanes<Tag> z) const {
    hn::StoreU(z.x, Tag(), real + k * kStep);
    hn::StoreU(z.y, Tag(), imaginary + k * kStep);
  }
  Line from(int64_t k) const { return {real + k * kStep, imaginary + k * kStep}; }
  /// The forward transform of lines whose parts are exchanged is the inverse transform.
  Line exchanged_if(bool exchanges) const { return exchanges ? Line{imaginary, real} : *this; }
  bool is_exchanged() const { return imaginary < real; }
  T* memory() const { return std::min(real, imaginary); }
  void clear(int64_t begin, int64_t end) const { std::fill(memory() + begin * kStep, memory() + end * kStep, T(0)); }

  T* real;
  T* imaginary;
};

template <class Z>
HWY_INLINE void transform_four(Z& a, Z& b, Z& c, Z& d) {
  const Z even_sum = a + c, even_gap = a - c, odd_sum = b + d, odd_gap = b - d;
  a = even_sum + odd_sum;
  b = even_gap.minus_i_times(odd_gap);
  c = even_sum - odd_sum;
  d = even_gap.plus_i_times(odd_gap);
}

/// Calls emit(k, result) for the transform of `z`, which it overwrites. A `Radix` of 0 stands for any odd one, whose
/// roots are `root_step` apart.
template <int Radix, class Z, class T, class Emit>
HWY_INLINE void butterfly(Z* z, int64_t radix, const std::complex<T>* roots, int64_t root_step, const Emit& emit) {
  if constexpr (Radix == 2) {
    emit(0, z[0] + z[1]);
    emit(1, z[0] - z[1]);
  } else if constexpr (Radix == 4) {
    transform_four(z[0], z[1], z[2], z[3]);
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) emit(k, z[k]);
  } else if constexpr (Radix == 8) {
    constexpr T kRootHalf = std::numbers::sqrt2_v<T> / 2;
    transform_four(z[0], z[2], z[4], z[6]);
    transform_four(z[1], z[3], z[5], z[7]);
    const Z first = z[3].minus_i_times(z[3]), third = z[7].plus_i_times(z[7]);
    emit(0, z[0] + z[1]);
    emit(4, z[0] - z[1]);
    emit(1, z[2].plus_multiple(kRootHalf, first));
    emit(5, z[2].plus_multiple(-kRootHalf, first));
    emit(2, z[4].minus_i_times(z[5]));
    emit(6, z[4].plus_i_times(z[5]));
    emit(3, z[6].plus_multiple(-kRootHalf, third));
    emit(7, z[6].plus_multiple(kRootHalf, third));
  } else {
    // Outputs k and radix - k share their cosine terms, and their sine terms but for the sign.
    Z total = z[0];
    for (int64_t j = 1; 2 * j < radix; ++j) {
      const Z sum = z[j] + z[radix - j];
      z[radix - j] = z[j] - z[radix - j];
      z[j] = sum;
      total = total + sum;
    }
    emit(0, total);
    for (int64_t k = 1; 2 * k < radix; ++k) {
      Z cosines = z[0], sines = Z::all(0);
      for (int64_t j = 1, power = k; 2 * j < radix; ++j, power += power + k < radix ? k : k - radix) {
        cosines = cosines.plus_multiple(roots[power * root_step].real(), z[j]);
        sines = sines.plus_multiple(roots[power * root_step].imag(), z[radix - j]);
      }
      emit(k, cosines.plus_i_times(sines));
      emit(radix - k, cosines.minus_i_times(sines));
    }
  }
}

/// The forward transform for a length that has radices. Immutable, so threads may share it.
template <class T>
class LaneTransform {
 public:
  using Tag = hn::ScalableTag<T>;

  explicit LaneTransform(int64_t length)
      : radices_(find_radices(length).value_or(Shape())), roots_(RootsOfUnity(length).first<T>(length)) {}

  /// Overwrites `data`.
  void run(Line<Tag> data, Line<Tag> out, T scale) const {
    if (radices_.size() == 1) return finish(data, out, 1, 1, scale);
    descend(0, data, std::ssize(roots_), out, 1, scale);
  }

 private:
  using Z = ComplexLanes<Tag>;

  template <class Body>
  static HWY_INLINE void with_radix(int64_t radix, const Body& body) {
    switch (radix) {
      case 2:
        return body.template operator()<2>();
      case 3:
        return body.template operator()<3>();
      case 4:
        return body.template operator()<4>();
      case 5:
        return body.template operator()<5>();
      case 8:
        return body.template operator()<8>();
      default:
        return body.template operator()<0>();
    }
  }

  /// Splits a block in place, and takes each part to its end before the next, while it is in cache. The block's results
  /// are every `spacing`th of the whole.
  void descend(size_t level, Line<Tag> data, int64_t length, Line<Tag> out, int64_t spacing, T scale) const {
    const int64_t parts = radices_[level], part_length = length / parts;
    const std::complex<T>* const roots = roots_.data();
    with_radix(parts, [=]<int Radix>() HWY_ATTR {
      const int64_t radix = Radix > 0 ? Radix : parts;
      for (int64_t j = 0; j < part_length; ++j) {
        Z z[Radix > 0 ? Radix : kMaxRadix];
        z[0] = data[j];
#pragma GCC unroll 8
        for (int64_t k = 1; k < radix; ++k) z[k] = data[j + k * part_length];
        butterfly<Radix>(z, radix, roots, part_length * spacing, [=](int64_t k, Z result) HWY_ATTR {
          data.set(j + k * part_length, k == 0 ? result : result * Z::all(roots[j * k * spacing]));
        });
      }
    });
    if (level + 2 == radices_.size()) return finish(data, out, parts, spacing, scale);
    for (int64_t k = 0; k < parts; ++k)
      descend(level + 1, data.from(k * part_length), part_length, out.from(k * spacing), spacing * parts, scale);
  }

  /// The last stage of `count` blocks, which puts their results in order.
  void finish(Line<Tag> data, Line<Tag> out, int64_t count, int64_t spacing, T scale) const {
    const int64_t length = radices_.back(), apart = count * spacing;
    const std::complex<T>* const roots = roots_.data();
    with_radix(length, [=]<int Radix>() HWY_ATTR {
      const int64_t radix = Radix > 0 ? Radix : length;
      for (int64_t block = 0; block < count; ++block) {
        Z z[Radix > 0 ? Radix : kMaxRadix];
        z[0] = data[block * radix];
#pragma GCC unroll 8
        for (int64_t k = 1; k < radix; ++k) z[k] = data[block * radix + k];
        butterfly<Radix>(z, radix, roots, apart, [=](int64_t k, Z result) HWY_ATTR {
          out.set(block * spacing + k * apart, result.scaled(scale, scale));
        });
      }
    });
  }

  Shape radices_;
  CachedVector<std::complex<T>> roots_;
};

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
