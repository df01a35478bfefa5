#pragma once

#include <modelrun/operator.h>

/// The options that the primitives share. None of them reads a tensor's memory except through another operator.
namespace modelrun::prims {

inline constexpr OperatorOptions kPlain{.any_device = true};
/// For an operator that puts values into a container, takes them out, or passes them on.
inline constexpr OperatorOptions kSharesValues{.may_alias = true, .any_device = true};
inline constexpr OperatorOptions kObservable{.effects = Effects::Observable, .any_device = true};
/// For an operator that calls a function value, which may do anything.
inline constexpr OperatorOptions kCallsBack{.effects = Effects::Observable, .may_alias = true, .any_device = true};

/// The arguments of a variadic call, from `first` onwards.
inline ValueList arguments_from(Call call, size_t first) {
  ValueList values;
  values.reserve(call.argument_count() - first);
  for (size_t i = first; i < call.argument_count(); ++i) values.push_back(call[i]);
  return values;
}

}  // namespace modelrun::prims
