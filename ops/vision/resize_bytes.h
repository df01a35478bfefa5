#pragma once

#include "backends/pooling.h"

namespace modelrun {

/// Resamples uint8 images on the host as Pillow and PyTorch do: with 16-bit weights, the width first, and rounding
/// to bytes after each axis. The depth must be unchanged.
void resize_bytes(const Tensor& input, PlaneLayout layout, const ResizeAxes& axes, const Tensor& output);

}  // namespace modelrun
