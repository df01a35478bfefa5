#pragma once

#include <modelrun/type.h>

#include "core/base/function_ref.h"

/// TorchScript's rules for static types.
namespace modelrun::torchscript {

/// How many parts `type` has. Throws past the limits on a type, which bound all that walks one.
int64_t measure(const Type& type);

inline bool is_number(const Type& type) { return type.kind() >= TypeKind::Bool && type.kind() <= TypeKind::Number; }

/// PyTorch takes such a union for `number`.
bool is_union_of_numbers(const Type& type);

/// The element of an optional, and otherwise the type itself.
inline Type without_none(const Type& type) { return type.kind() == TypeKind::Optional ? type.elements()[0] : type; }

/// The narrowest type, short of a union or Any, that holds both. Empty if there is none.
std::optional<Type> unify(const Type& a, const Type& b);

/// The same kind of type, with `change` applied to each of its elements.
Type map_elements(const Type& type, FunctionRef<Type(const Type&)> change);

/// The choices of an optional or a union, and otherwise the type itself.
std::vector<Type> choices_of(const Type& type);
/// The reverse of choices_of(). There must be at least one.
Type either_of(std::vector<Type> choices);

}  // namespace modelrun::torchscript
