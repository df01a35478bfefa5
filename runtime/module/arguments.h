#pragma once

#include <modelrun/module.h>

#include "core/dispatch/context.h"

namespace modelrun {

/// One value for each argument of the method, from `self` on, checked against its schema.
ValueList bind_arguments(const Schema& schema, Object& self, const std::vector<Value>& args, const Kwargs& kwargs);

/// `value` as a value of `type`, with the conversions that Python callers expect: an int for a float, a tuple for a
/// list, a name for a device. Empty if there is none.
std::optional<Value> convert_argument(const Value& value, const Type& type);

/// Throws unless the arguments meet what export assumed of them.
void check_input_rules(const Function& method, std::span<const Value> arguments, const Context& context);

/// After Module::to(), casts the floats in an argument or a result to the module's dtype.
Value follow_module_dtype(const Value& value, const Context& context);

}  // namespace modelrun
