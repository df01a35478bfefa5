#pragma once

#include <modelrun/type.h>

namespace modelrun {

struct Type::Parts {
  std::vector<Type> elements;
  std::string name;
  std::vector<std::string> fields;
  std::optional<TensorAnnotation> annotation;
  /// Whether a class was written `Enum<name>`, so that it prints as it was read.
  bool spelled_as_enum = false;

  static Type make(TypeKind kind, Parts parts);
  /// For a type made from its kind alone, those of the widest type of that kind.
  static const Parts& of(const Type& type);
};

}  // namespace modelrun
