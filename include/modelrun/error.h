#pragma once

#include <modelrun/api.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace modelrun {

/// The only exception that modelrun throws. The cause comes first in what(), and any context after it.
class MODELRUN_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Receives one line of text, without its newline, on whichever thread produced it.
using TextHandler = std::function<void(std::string_view)>;

/// Redirects warnings, which go to standard error by default, and returns the previous handler. Thread-safe.
MODELRUN_API TextHandler set_warning_handler(TextHandler handler);

/// Redirects a model's print(), which goes to standard output by default, and returns the previous handler.
MODELRUN_API TextHandler set_print_handler(TextHandler handler);

/// Sends `message` to the warning handler.
MODELRUN_API void warn(std::string_view message);

/// Spells out, as `\x1b` or `\u202e`, whatever a terminal would obey instead of show, and bytes that are not UTF-8.
MODELRUN_API std::string printable(std::string_view text);
/// The same, but leaves newlines and tabs. Errors, warnings and prints have passed through it.
MODELRUN_API std::string printable_lines(std::string_view text);

}  // namespace modelrun
