#pragma once

#include <modelrun/operator.h>

/// How call_op() finds its operator, for bindings that have keyword arguments too.
namespace modelrun {

/// The operator, if `name` includes its overload or has only one. Otherwise null. Throws if there is no such operator.
MODELRUN_API const Operator* unambiguous_operator(std::string_view name);

/// The overload of `name`, such as "aten::gt", that the arguments fit best. Throws, listing the schemas, if none fits.
MODELRUN_API const Operator& choose_overload(std::string_view name, std::span<const Value> arguments,
                                             std::span<const std::pair<std::string, Value>> keywords = {});

}  // namespace modelrun
