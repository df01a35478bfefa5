#pragma once

#include <modelrun/containers.h>

/// JSON to and from Value, in which the commands build their reports.
namespace modelrun::cli {

/// Empty if `text` is not JSON. Then `fault`, if given, says why. Arrays become lists, and objects dicts.
std::optional<Value> parse_json(std::string_view text, std::string* fault = nullptr);

/// One line of ASCII. A tensor is {"dtype", "shape", "data"}, and NaN and the infinities are strings.
std::string to_json(const Value& value);

void print_json(const Value& value);

}  // namespace modelrun::cli
