#pragma once

#include <modelrun/value.h>

namespace modelrun::prims {

/// Python's `str(value)`.
std::string to_text(const Value& value);

}  // namespace modelrun::prims
