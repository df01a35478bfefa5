#pragma once

#include "backends/cpu/convolution/panels.h"

namespace modelrun::cpu::convolution {

struct DirectProblem {
  const PackedFilter& filter;
  Window window;
  Images input;
  FloatEpilogue epilogue;
  Images output;
};

void convolve_directly(DirectProblem problem, int threads);
void convolve_transposed(const DirectProblem& problem, int threads);

class DirectConvolution final : public FloatConvolution {
 public:
  explicit DirectConvolution(const Filter& filter);

  void compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const override;

  bool is_transposed() const { return transposed_; }
  const Window& window() const { return window_; }
  int64_t multiplications_per_window() const { return weight_count_; }
  /// Channels-last float32, with any padding that window() leaves out.
  Tensor staged(const Tensor& input) const;
  DirectProblem problem(const Images& input, const FloatEpilogue& epilogue, const Images& output) const {
    return {filter_, window_, input, epilogue, output};
  }

 private:
  PackedFilter filter_;
  Window window_;
  bool transposed_;
  int64_t weight_count_;
  /// Columns of zeros to put before and after the input.
  std::optional<std::pair<int64_t, int64_t>> stored_padding_;
};

}  // namespace modelrun::cpu::convolution
