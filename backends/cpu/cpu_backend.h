#pragma once

#include "backends/backend.h"

/// Each is defined beside the kernels of its family.
namespace modelrun::cpu {

const AttentionKernels& attention_kernels();
const ConvolutionKernels& convolution_kernels();
const ElementwiseKernels& elementwise_kernels();
const FourierKernels& fourier_kernels();
const IndexingKernels& indexing_kernels();
const MatmulKernels& matmul_kernels();
const NormalizationKernels& normalization_kernels();
const PoolingKernels& pooling_kernels();
const RecurrentKernels& recurrent_kernels();
const ReductionKernels& reduction_kernels();
const SamplingKernels& sampling_kernels();

}  // namespace modelrun::cpu
