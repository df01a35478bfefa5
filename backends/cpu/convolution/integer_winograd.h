#pragma once

#include "backends/cpu/convolution/winograd_kernels.h"
#include "backends/cpu/integer/integer_weight.h"

namespace modelrun::cpu::convolution {

/// Winograd's products in int16, with a scale for each point of each patch. Any number of threads may run one.
///
/// Its weights must be stored transformed, at twice the size of the float filter. So it packs them only once it meets
/// an image that is large enough to make up for reading them.
class IntegerWinograd {
 public:
  IntegerWinograd() = default;
  IntegerWinograd(const IntegerWinograd&) = delete;
  IntegerWinograd& operator=(const IntegerWinograd&) = delete;
  ~IntegerWinograd() { delete points_.load(); }

  static bool takes(const Filter& filter);
  /// Or does nothing and returns false. Every problem must have the same weights.
  bool run(const winograd::Problem& problem, int threads);

 private:
  const std::optional<IntegerWeight>& points(const winograd::Problem& problem);

  /// Owned. Its panels are [panel of outputs][point].
  std::atomic<const std::optional<IntegerWeight>*> points_ = nullptr;
};

}  // namespace modelrun::cpu::convolution
