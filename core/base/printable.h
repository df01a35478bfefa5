#pragma once

#include <string>
#include <string_view>

namespace modelrun {

/// `text` with its control characters spelled out, but for newlines and tabs. Errors, warnings and prints all pass
/// through this, since they quote packages, which must not be able to drive a terminal.
std::string printable(std::string_view text);

}  // namespace modelrun
