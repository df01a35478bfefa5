#pragma once

#include <modelrun/value.h>

namespace modelrun {

/// Value::repr(), with "..." for what comes after about `length` bytes. It takes time in proportion to `length`.
std::string abridged_repr(const Value& value, size_t length);

}  // namespace modelrun
