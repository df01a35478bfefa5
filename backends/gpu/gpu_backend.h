#pragma once

#include "backends/backend.h"

/// The backend for GPUs, less what the plug-in does: it decides what to launch, and owns the memory and the streams.
namespace modelrun::gpu {

/// Each is defined beside the kernels of its family.
const AttentionKernels& attention_kernels();
const ConvolutionKernels& convolution_kernels();
const ElementwiseKernels& elementwise_kernels();
const IndexingKernels& indexing_kernels();
const MatmulKernels& matmul_kernels();
const NormalizationKernels& normalization_kernels();
const PoolingKernels& pooling_kernels();
const ReductionKernels& reduction_kernels();

}  // namespace modelrun::gpu
