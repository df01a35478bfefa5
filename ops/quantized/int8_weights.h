#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// Whether these are an int8 matrix and a float scale for each group of kInt8Weights along its rows.
bool are_int8_weights(const Tensor& values, const Tensor& scales);

}  // namespace modelrun
