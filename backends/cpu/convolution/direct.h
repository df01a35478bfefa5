#pragma once

#include "backends/cpu/convolution/panels.h"

namespace modelrun::cpu::convolution {

struct DirectProblem {
  const PackedFilter& filter;
  /// The filter's, as floats.
  const float* weights;
  Window window;
  Images input;
  Finish finish;
  Images output;
};

void convolve_directly(const DirectProblem& problem, int threads);
void convolve_transposed(const DirectProblem& problem, int threads);

}  // namespace modelrun::cpu::convolution
