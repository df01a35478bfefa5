#pragma once

#include <modelrun/value.h>

/// Special functions that few models use, one element at a time in double precision.
namespace modelrun {

/// A function of one argument ignores the second.
using SpecialFunction = double (*)(double, double);

/// Each operand is a tensor or a number. A float32 or narrower result comes from `narrow`, if there is one.
Tensor evaluate_special(SpecialFunction function, const Value& first, const Value& second,
                        SpecialFunction narrow = nullptr);

/// `opening` is the schema after `aten::` and before its result.
void register_special(std::string_view opening, SpecialFunction function, SpecialFunction narrow = nullptr);

}  // namespace modelrun
