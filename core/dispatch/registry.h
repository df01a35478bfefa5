#pragma once

#include <string>

#include "core/base/function_ref.h"

namespace modelrun {

/// Runs `work`, which must not throw, and returns the first error of any register_op() in it instead of throwing it.
/// A library's static initialisers run inside dlopen(), where an exception would end the process.
std::string hold_registration_errors(FunctionRef<void()> work);

}  // namespace modelrun
