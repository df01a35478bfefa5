#pragma once

#include "backends/gpu/kernels/epilogue.h"
#include "backends/gpu/stream.h"

/// Handing work to cuBLASLt and cuDNN.
namespace modelrun::gpu {

bool is_aligned_for_library(const Tensor& tensor);
/// The tensor, or an aligned copy.
Tensor aligned_for_library(const Tensor& tensor);

EpilogueOutput epilogue_output(const Stream& stream, const Epilogue& epilogue, const Tensor& out, int64_t channels);

/// Runs a product or a convolution into `out`, which is dense with `channels` innermost. The library does as much of
/// the epilogue as it can do right, and a kernel of ours the rest. False, with nothing done, if it refuses the problem.
bool run_with_epilogue(Stream& stream, FunctionRef<Problem(Fusion)> problem_with, const Tensor& first,
                       const Tensor& second, const Epilogue& epilogue, const Tensor& out, int64_t channels);

}  // namespace modelrun::gpu
