#pragma once

#include <modelrun/tensor.h>

#include <complex>

#include "core/tensor/allocator.h"

/// What a Fourier transform needs to know of its length. It is cheap enough to need no cache.
namespace modelrun::cpu {

constexpr int64_t kMaxRadix = 61;

/// The stages for a length, or nothing if it has a prime factor for which Bluestein's algorithm is quicker.
std::optional<Shape> find_radices(int64_t length);

/// The length itself if it has radices, and otherwise that of the convolution in Bluestein's algorithm.
int64_t padded_length(int64_t length);

/// A factor near the square root of a length that has radices.
int64_t middle_factor(int64_t length);

/// exp(-2 pi i k / order) for 0 <= k < order, each as the product of entries of two short tables.
class RootsOfUnity {
 public:
  explicit RootsOfUnity(int64_t order);

  template <class T>
  std::complex<T> at(int64_t k) const {
    const std::complex<double> a = coarse_[k >> fine_bits_], b = fine_[k & ((int64_t{1} << fine_bits_) - 1)];
    // Written out, since the library's product looks for infinities.
    return {static_cast<T>(a.real() * b.real() - a.imag() * b.imag()),
            static_cast<T>(a.real() * b.imag() + a.imag() * b.real())};
  }

  template <class T>
  CachedVector<std::complex<T>> first(int64_t count) const {
    CachedVector<std::complex<T>> roots(count);
    for (int64_t k = 0; k < count; ++k) roots[k] = at<T>(k);
    return roots;
  }

 private:
  int fine_bits_;
  CachedVector<std::complex<double>> fine_;
  CachedVector<std::complex<double>> coarse_;
};

}  // namespace modelrun::cpu
