#pragma once

#include <modelrun/operator.h>

#include "core/base/check.h"

/// What the registrations of the primitives share. None of them reads a tensor's memory except through another
/// operator.
namespace modelrun::prims {

inline constexpr OperatorOptions kPlain{.any_device = true};
/// For an operator that puts values into a container, takes them out, or passes them on.
inline constexpr OperatorOptions kSharesValues{.may_alias = true, .any_device = true};
inline constexpr OperatorOptions kObservable{.effects = Effects::Observable, .any_device = true};
/// For an operator that calls a function value, or hands out state that may change at any time.
inline constexpr OperatorOptions kOpaque{.effects = Effects::Observable, .may_alias = true, .any_device = true};

/// The arguments of a variadic call, from `first` onwards.
inline ValueList arguments_from(Call call, size_t first) {
  ValueList values;
  values.reserve(call.argument_count() - first);
  for (size_t i = first; i < call.argument_count(); ++i) values.push_back(call[i]);
  return values;
}

/// An attribute of the node that makes the call. Throws if there is none.
inline const NodeAttribute& site_attribute(Call call, std::string_view name) {
  if (call.site() != nullptr) {
    for (const NodeAttribute& attribute : call.site()->attributes) {
      if (attribute.name == name) return attribute;
    }
  }
  fail("the operator needs the attribute '{}' on its node", name);
}

}  // namespace modelrun::prims
