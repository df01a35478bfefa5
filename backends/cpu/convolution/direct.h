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

void convolve_directly(DirectProblem problem, int threads);
void convolve_transposed(const DirectProblem& problem, int threads);

class DirectConvolution final : public FloatConvolution {
 public:
  explicit DirectConvolution(const Filter& filter);

  void compute(const Tensor& input, const Finish& finish, const Images& output) const override;

  bool is_transposed() const { return transposed_; }
  const Window& window() const { return window_; }
  int64_t multiplications_per_window() const;
  Tensor float_weights() const { return filter_.weights.to(DType::Float32); }
  /// Channels-last float32, with any padding that window() leaves out.
  Tensor staged(const Tensor& input) const;
  /// `weights` are float_weights().
  DirectProblem problem(const Tensor& weights, const Images& input, const Finish& finish, const Images& output) const;

 private:
  PackedFilter filter_;
  Window window_;
  bool transposed_;
  /// Columns of zeros to put before and after the input.
  std::optional<std::pair<int64_t, int64_t>> stored_padding_;
};

}  // namespace modelrun::cpu::convolution
