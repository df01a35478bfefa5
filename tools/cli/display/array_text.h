#pragma once

#include <modelrun/tensor.h>

namespace modelrun::cli {

/// As NumPy's array2string() with its default options.
std::string format_array(const Tensor& tensor);

}  // namespace modelrun::cli
