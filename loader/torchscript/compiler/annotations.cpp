// The types that Python's annotations stand for.

#include <algorithm>

#include "core/base/check.h"
#include "loader/torchscript/compiler/definitions.h"
#include "loader/torchscript/compiler/types.h"
#include "loader/torchscript/limits.h"

namespace modelrun::torchscript {
namespace {

constexpr std::pair<std::string_view, TypeKind> kSimpleTypes[] = {
    {"Tensor", TypeKind::Tensor},    {"int", TypeKind::Int},
    {"bool", TypeKind::Bool},        {"float", TypeKind::Float},
    {"str", TypeKind::String},       {"NoneType", TypeKind::None},
    {"number", TypeKind::Number},    {"Scalar", TypeKind::Number},
    {"complex", TypeKind::Complex},  {"Device", TypeKind::Device},
    {"Layout", TypeKind::Int},       {"ScalarType", TypeKind::Int},
    {"MemoryFormat", TypeKind::Int}, {"Generator", TypeKind::Generator},
    {"list", TypeKind::List},        {"dict", TypeKind::Dict},
};

}  // namespace

Type Definitions::type_of(const Expression& annotation) {
  const DepthGuard guard(depth_, kMaxTypeDepth);
  if (annotation.kind == Expression::Kind::Literal && annotation.literal.is_none()) return TypeKind::None;
  Type type = annotation.kind == Expression::Kind::Subscript ? type_of_generic(annotation)
                                                             : type_of_name(annotation.dotted_name());
  spend(measure(type));
  return type;
}

Type Definitions::type_of_name(const std::string& name) {
  MODELRUN_CHECK(!name.empty(), "an annotation is not a type");
  const auto* simple = std::ranges::find(kSimpleTypes, name, &std::pair<std::string_view, TypeKind>::first);
  if (simple != std::end(kSimpleTypes)) return simple->second;
  if (name == "tuple") return Type::variable(name);
  // Streams, storages and the objects of C++ classes can only be passed around.
  ClassDefinition* definition = find_class(name);
  if (definition == nullptr && (!name.starts_with("__torch__.") || name.starts_with("__torch__.torch.classes.")))
    return TypeKind::Any;
  MODELRUN_CHECK(definition != nullptr, "its code does not define the class '{}'", name);
  return type_of_class(*definition);
}

Type Definitions::type_of_generic(const Expression& annotation) {
  const std::string name = annotation.parts[0].dotted_name();
  const Expression& inside = annotation.parts[1];
  std::vector<Type> parts;
  for (const Expression& part :
       inside.kind == Expression::Kind::Tuple ? std::span(inside.parts) : std::span(&inside, 1))
    parts.push_back(type_of(part));
  if (name == "Tuple") return Type::tuple(std::move(parts));
  MODELRUN_CHECK(!parts.empty() && (name == "Union" || parts.size() == (name == "Dict" ? 2 : 1)),
                 "the annotation '{}' has {} part(s)", name, parts.size());
  if (name == "Union") return either_of(std::move(parts));
  if (name == "Dict") return Type::dict(parts[0], parts[1]);
  if (name == "List") return Type::list(parts[0]);
  if (name == "Optional") return Type::optional(parts[0]);
  // Forked work runs at once, so a future is its value.
  return name == "Final" || name == "Future" || name == "Await" ? parts[0] : Type();
}

Type Definitions::runtime_type(const Type& type) {
  if (type.kind() != TypeKind::Class) return map_elements(type, [&](const Type& each) { return runtime_type(each); });
  return class_of(type).kind == ClassDefinition::Kind::Interface ? Type() : type;
}

}  // namespace modelrun::torchscript
