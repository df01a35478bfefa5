#pragma once

#include <modelrun/tensor.h>

#include "backends/epilogue.h"
#include "backends/weight_format.h"

namespace modelrun {

/// How a window moves over an input. Each Shape has one entry for each spatial dimension.
struct ConvolutionGeometry {
  Shape stride;
  /// Zeros before and after the input, or for a transposed convolution what is cut from the output. An entry of
  /// `end_padding` may be negative, which is how output padding is expressed.
  Shape padding;
  Shape end_padding;
  Shape dilation;
  int64_t groups = 1;
  bool transposed = false;
};

/// A weight and a geometry in the form that one device wants. Any number of threads may run it at once.
class PreparedConvolution : public RefCounted {
 public:
  /// All tensors have the weight's dtype, and none is empty. `input` is [batch, channels, spatial...] with any
  /// strides. `output` is channels-last, and so is the residual, which has its sizes. The bias is contiguous, and on
  /// the CPU may be float32 for any weight.
  virtual void run(const Tensor& input, const Epilogue& epilogue, const Tensor& output) const = 0;
};

/// One of several convolutions of which each reads the result of the one before.
struct ConvolutionStage {
  const PreparedConvolution* convolution;
  /// Only the last may have a residual.
  Epilogue epilogue;
  Shape output_sizes;
};

/// Convolutions over one to three dimensions, of float32, float16 or bfloat16, whose end padding exceeds minus the
/// stride. Weights have PyTorch's sizes and any strides.
class ConvolutionKernels {
 public:
  virtual ~ConvolutionKernels() = default;

  /// PreparedConvolution::run() for a weight that may be different next time.
  virtual void convolve(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                        const Epilogue& epilogue, const Tensor& output) const = 0;

  /// For a weight that will not change. `scale`, if defined, is a contiguous float32 factor for each output channel.
  virtual Ref<PreparedConvolution> prepare(const Tensor& weight, const Tensor& scale,
                                           const ConvolutionGeometry& geometry, Rounding rounding) const = 0;

  /// Gives the last stage's result without storing the others', or does nothing and returns false.
  virtual bool run_chain(const Tensor& /*input*/, std::span<const ConvolutionStage> /*stages*/,
                         const Tensor& /*output*/) const {
    return false;
  }
};

}  // namespace modelrun
