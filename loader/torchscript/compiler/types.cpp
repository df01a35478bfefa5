#include "loader/torchscript/compiler/types.h"

#include <algorithm>

#include "core/base/check.h"
#include "loader/torchscript/limits.h"

namespace modelrun::torchscript {
namespace {

void count_parts(const Type& type, int depth, int64_t& count) {
  MODELRUN_CHECK(++count <= kMaxTypeParts && depth < kMaxTypeDepth,
                 "a type has more than {} parts, or is nested over {} deep", kMaxTypeParts, kMaxTypeDepth);
  for (const Type& element : type.elements()) count_parts(element, depth + 1, count);
}

}  // namespace

int64_t measure(const Type& type) {
  int64_t count = 0;
  count_parts(type, 0, count);
  return count;
}

bool is_union_of_numbers(const Type& type) {
  return type.kind() == TypeKind::Union && std::ranges::all_of(type.elements(), is_number);
}

std::optional<Type> unify(const Type& a, const Type& b) {
  if (b.is_subtype_of(a)) return a;
  if (a.is_subtype_of(b)) return b;
  if (a.kind() == TypeKind::None) return Type::optional(b);
  if (b.kind() == TypeKind::None) return Type::optional(a);
  if (a.kind() == TypeKind::Optional || b.kind() == TypeKind::Optional) {
    const std::optional<Type> element = unify(without_none(a), without_none(b));
    return element ? std::optional(Type::optional(*element)) : std::nullopt;
  }
  if (a.kind() != TypeKind::Tuple || b.kind() != TypeKind::Tuple || a.elements().size() != b.elements().size())
    return std::nullopt;
  std::vector<Type> elements;
  for (size_t index = 0; index < a.elements().size(); ++index) {
    const std::optional<Type> element = unify(a.elements()[index], b.elements()[index]);
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return Type::tuple(std::move(elements));
}

Type map_elements(const Type& type, FunctionRef<Type(const Type&)> change) {
  std::vector<Type> elements;
  elements.reserve(type.elements().size());
  for (const Type& element : type.elements()) elements.push_back(change(element));
  switch (type.kind()) {
    case TypeKind::Optional:
      return Type::optional(elements[0]);
    case TypeKind::List:
      return Type::list(elements[0]);
    case TypeKind::Dict:
      return Type::dict(elements[0], elements[1]);
    case TypeKind::Union:
      return Type::union_of(std::move(elements));
    case TypeKind::Tuple:
      return type.fields().empty() ? Type::tuple(std::move(elements))
                                   : Type::named_tuple(type.name(), type.fields(), std::move(elements));
    default:
      return type;
  }
}

std::vector<Type> choices_of(const Type& type) {
  if (type.kind() != TypeKind::Optional && type.kind() != TypeKind::Union) return {type};
  std::vector<Type> choices;
  for (const Type& element : type.elements()) std::ranges::move(choices_of(element), std::back_inserter(choices));
  if (type.kind() == TypeKind::Optional) choices.emplace_back(TypeKind::None);
  return choices;
}

Type either_of(std::vector<Type> choices) {
  const bool has_none = std::erase(choices, Type(TypeKind::None)) > 0;
  if (choices.empty()) return TypeKind::None;
  const Type rest = choices.size() == 1 ? choices[0] : Type::union_of(std::move(choices));
  return has_none ? Type::optional(rest) : rest;
}

}  // namespace modelrun::torchscript
