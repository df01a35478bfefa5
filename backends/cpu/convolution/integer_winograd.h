#pragma once

#include "backends/cpu/convolution/direct.h"
#include "backends/cpu/convolution/winograd_kernels.h"

namespace modelrun::cpu::convolution {

/// Something that is made on first use. Threads that come at once each make it, which needs no lock that a fork could
/// leave held.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete kept_.load(); }

  const T& get(const auto& make) {
    const T* kept = kept_.load();
    if (kept != nullptr) return *kept;
    std::unique_ptr<const T> own(new T(make()));
    return kept_.compare_exchange_strong(kept, own.get()) ? *own.release() : *kept;
  }

 private:
  std::atomic<const T*> kept_ = nullptr;
};

/// Winograd's products in int16, with a scale for each point of each patch. Any number of threads may run one.
///
/// Its weights must be stored transformed, at four times the size of a direct convolution's. On a small image, reading
/// them takes longer than the direct sum. So each of the two is packed once an image calls for it.
class IntegerWinograd {
 public:
  explicit IntegerWinograd(ConvolutionGeometry geometry) : geometry_(std::move(geometry)) {}

  static bool takes(const Filter& filter);

  // Every problem must have the same weights.
  /// Null unless the direct sum is the fastest.
  const DirectConvolution* direct_for(const winograd::Problem& problem);
  /// Or does nothing and returns false.
  bool run(const winograd::Problem& problem, int threads);

 private:
  const ConvolutionGeometry geometry_;
  Lazy<DirectConvolution> direct_;
  /// Its panels are [panel of outputs][point].
  Lazy<std::optional<IntegerWeight>> points_;
};

}  // namespace modelrun::cpu::convolution
