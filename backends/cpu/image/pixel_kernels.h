#pragma once

#include "backends/pooling.h"
#include "backends/sampling.h"

/// Vector kernels for the float32 cases of pooling and sampling that the separable filter cannot express.
/// Each runs on the calling thread, on planes of fewer than 2^31 elements.
namespace modelrun::cpu {

/// For each channel of a channels-last plane, the box's maximum and its position, as PoolingKernels defines them.
void find_channel_maxima(const float* plane, int64_t channels, const PoolBox& box, float* maxima, int64_t* positions);

/// See SamplingKernels.
void sample_bilinear(const PlanarImage& image, std::span<const float> columns, std::span<const float> rows,
                     float* output, int64_t channel_stride);

}  // namespace modelrun::cpu
