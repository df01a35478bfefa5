#include <modelrun/containers.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/context.h"
#include "core/value/type_parts.h"

namespace modelrun {
namespace {

bool is_numeric(TypeKind kind) { return kind >= TypeKind::Bool && kind <= TypeKind::Number; }

/// Finds the types of values, and answers Any where containers hold themselves or are shared without end.
class TypeFinder {
 public:
  Type of(const Value& value, int depth) {
    switch (value.kind()) {
      case Value::Kind::None:
        return TypeKind::None;
      case Value::Kind::Bool:
        return TypeKind::Bool;
      case Value::Kind::Int:
        return TypeKind::Int;
      case Value::Kind::Float:
        return TypeKind::Float;
      case Value::Kind::Complex:
        return TypeKind::Complex;
      case Value::Kind::Device:
        return TypeKind::Device;
      case Value::Kind::Tensor:
        return TypeKind::Tensor;
      case Value::Kind::String:
        return TypeKind::String;
      case Value::Kind::Function:
        return TypeKind::Function;
      case Value::Kind::Object:
        return Type::of_class(value.to_object().type->name);
      case Value::Kind::Opaque:
        return TypeKind::Any;
      default:
        return depth < kMaxDepth && items_left_ > 0 ? of_container(value, depth + 1) : TypeKind::Any;
    }
  }

 private:
  static constexpr int kMaxDepth = 32;

  Type of_container(const Value& value, int depth) {
    if (value.is_dict()) {
      ValueList keys;
      ValueList items;
      for (const auto& [key, item] : value.to_dict().entries()) {
        keys.push_back(key);
        items.push_back(item);
      }
      return Type::dict(common_type(keys, depth), common_type(items, depth));
    }
    if (value.is_list()) return Type::list(common_type(value.items(), depth));
    const Tuple& tuple = value.to_tuple();
    if (tuple.type.kind() == TypeKind::Tuple) return tuple.type;
    items_left_ -= std::ssize(tuple.items);
    std::vector<Type> elements;
    for (const Value& item : tuple) elements.push_back(of(item, depth));
    return Type::tuple(std::move(elements));
  }

  Type common_type(std::span<const Value> items, int depth) {
    items_left_ -= std::ssize(items);
    std::optional<Type> common;
    bool has_none = false;
    for (const Value& item : items) {
      if (item.is_none()) {
        has_none = true;
        continue;
      }
      Type type = of(item, depth);
      if (!common || common->is_subtype_of(type)) {
        common = std::move(type);
      } else if (!type.is_subtype_of(*common)) {
        common = is_numeric(type.kind()) && is_numeric(common->kind()) ? TypeKind::Number : TypeKind::Any;
      }
    }
    if (!common) return has_none ? TypeKind::None : TypeKind::Any;
    return has_none ? Type::optional(*common) : *common;
  }

  int64_t items_left_ = 1 << 20;
};

}  // namespace

Type Type::Parts::make(TypeKind kind, Parts parts) {
  Type type(kind);
  type.parts_ = std::make_shared<const Parts>(std::move(parts));
  return type;
}

const Type::Parts& Type::Parts::of(const Type& type) {
  if (type.parts_) return *type.parts_;
  static const Parts none;
  static const Parts one{.elements = std::vector<Type>(1)};
  static const Parts two{.elements = std::vector<Type>(2)};
  if (type.kind_ == TypeKind::List || type.kind_ == TypeKind::Optional) return one;
  return type.kind_ == TypeKind::Dict ? two : none;
}

Type::Type(TypeKind kind) : kind_(kind) {}

Type Type::tensor(TensorAnnotation annotation) {
  return Parts::make(TypeKind::Tensor, {.annotation = std::move(annotation)});
}

Type Type::optional(Type element) {
  if (element.kind() == TypeKind::Optional) return element;
  return Parts::make(TypeKind::Optional, {.elements = {std::move(element)}});
}

Type Type::list(Type element) { return Parts::make(TypeKind::List, {.elements = {std::move(element)}}); }

Type Type::dict(Type key, Type value) {
  return Parts::make(TypeKind::Dict, {.elements = {std::move(key), std::move(value)}});
}

Type Type::tuple(std::vector<Type> elements) { return Parts::make(TypeKind::Tuple, {.elements = std::move(elements)}); }

Type Type::named_tuple(std::string name, std::vector<std::string> fields, std::vector<Type> elements) {
  MODELRUN_CHECK(fields.size() == elements.size(), "a named tuple has {} fields but {} types", fields.size(),
                 elements.size());
  if (fields.empty()) return tuple({});
  return Parts::make(TypeKind::Tuple, {std::move(elements), std::move(name), std::move(fields)});
}

Type Type::union_of(std::vector<Type> choices) {
  return Parts::make(TypeKind::Union, {.elements = std::move(choices)});
}

Type Type::of_class(std::string qualified_name) {
  constexpr std::string_view kEnum = "Enum<";
  const bool is_enum = qualified_name.starts_with(kEnum) && qualified_name.ends_with('>');
  if (is_enum) qualified_name = qualified_name.substr(kEnum.size(), qualified_name.size() - kEnum.size() - 1);
  return Parts::make(TypeKind::Class, {.name = std::move(qualified_name), .spelled_as_enum = is_enum});
}

Type Type::variable(std::string name) { return Parts::make(TypeKind::Variable, {.name = std::move(name)}); }

Type Type::of(const Value& value) { return TypeFinder().of(value, 0); }

const std::vector<Type>& Type::elements() const { return Parts::of(*this).elements; }

const std::string& Type::name() const { return Parts::of(*this).name; }

const std::vector<std::string>& Type::fields() const { return Parts::of(*this).fields; }

const TensorAnnotation* Type::annotation() const {
  return parts_ && parts_->annotation ? &*parts_->annotation : nullptr;
}

bool Type::accepts(const Value& value) const {
  // Containers may share their items so widely that visiting them never ends.
  if (value.is_list() || value.is_tuple() || value.is_dict()) check_interrupt();
  switch (kind_) {
    case TypeKind::Any:
    case TypeKind::Variable:
      return true;
    case TypeKind::None:
      return value.is_none();
    case TypeKind::Bool:
      return value.is_bool();
    case TypeKind::Int:
      return value.is_int();
    case TypeKind::Float:
      return value.is_double();
    case TypeKind::Complex:
      return value.is_complex();
    case TypeKind::Number:
      return value.is_scalar();
    case TypeKind::String:
      return value.is_string();
    case TypeKind::Device:
      return value.is_device();
    case TypeKind::Generator:
      return value.is_opaque();
    case TypeKind::Function:
      return value.is_function();
    case TypeKind::Tensor:
      return value.is_tensor();
    case TypeKind::Optional:
      return value.is_none() || elements()[0].accepts(value);
    case TypeKind::List:
      return value.is_list() &&
             std::ranges::all_of(value.items(), [&](const Value& item) { return elements()[0].accepts(item); });
    case TypeKind::Tuple:
      return value.is_tuple() && std::ranges::equal(elements(), value.items(), &Type::accepts);
    case TypeKind::Dict:
      return value.is_dict() && std::ranges::all_of(value.to_dict().entries(), [&](const Dict::Entry& entry) {
               return elements()[0].accepts(entry.first) && elements()[1].accepts(entry.second);
             });
    case TypeKind::Union:
      return std::ranges::any_of(elements(), [&](const Type& choice) { return choice.accepts(value); });
    case TypeKind::Class:
      return value.is_object() && value.to_object().type->name == name();
  }
  return false;
}

bool Type::is_subtype_of(const Type& other) const {
  if (other.kind_ == TypeKind::Any || other.kind_ == TypeKind::Variable) return true;
  if (kind_ == other.kind_ && parts_ == other.parts_) return true;
  if (kind_ == TypeKind::Union || kind_ == TypeKind::Optional) {
    if (kind_ == TypeKind::Optional && !Type(TypeKind::None).is_subtype_of(other)) return false;
    return std::ranges::all_of(elements(), [&](const Type& choice) { return choice.is_subtype_of(other); });
  }
  switch (other.kind_) {
    case TypeKind::Optional:
      return kind_ == TypeKind::None || is_subtype_of(other.elements()[0]);
    case TypeKind::Union:
      return std::ranges::any_of(other.elements(), [&](const Type& choice) { return is_subtype_of(choice); });
    case TypeKind::Number:
      return is_numeric(kind_);
    case TypeKind::Class:
      return kind_ == TypeKind::Class && name() == other.name();
    default:
      return kind_ == other.kind_ && std::ranges::equal(elements(), other.elements(), &Type::is_subtype_of);
  }
}

bool Type::operator==(const Type& other) const {
  if (kind_ != other.kind_) return false;
  const Parts& a = Parts::of(*this);
  const Parts& b = Parts::of(other);
  return &a == &b ||
         (a.name == b.name && a.fields == b.fields && a.annotation == b.annotation && a.elements == b.elements);
}

}  // namespace modelrun
