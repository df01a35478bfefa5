#pragma once

#include <modelrun/tensor.h>

namespace modelrun::cpu::convolution {

/// A float32 `input` of few channels as channels-last, with so many pixels of zeros at the ends of each row.
Tensor with_padded_rows(const Tensor& input, int64_t before, int64_t after);

}  // namespace modelrun::cpu::convolution
