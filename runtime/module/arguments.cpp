#include "runtime/module/arguments.h"

#include <algorithm>

#include "core/base/check.h"
#include "runtime/module/stored_values.h"

namespace modelrun {
namespace {

[[noreturn]] void refuse(const Schema& schema, const std::string& cause) {
  fail("{}\nDeclaration: {}", cause, schema.str());
}

std::optional<Value> convert_sequence(const Value& value, const Type& type) {
  if (!value.is_list() && !value.is_tuple()) return std::nullopt;
  const bool is_list = type.kind() == TypeKind::List;
  if (!is_list && value.items().size() != type.elements().size()) return std::nullopt;
  ValueList items;
  for (const Value& item : value.items()) {
    std::optional<Value> converted = convert_argument(item, type.elements()[is_list ? 0 : items.size()]);
    if (!converted) return std::nullopt;
    items.push_back(std::move(*converted));
  }
  return is_list ? Value::list(std::move(items))
                 : make_ref<Tuple>(std::move(items), type.fields().empty() ? Type() : type);
}

std::optional<Value> convert_dict(const Value& value, const Type& type) {
  if (!value.is_dict()) return std::nullopt;
  Value result = Value::dict();
  for (const auto& [key, item] : value.to_dict().entries()) {
    std::optional<Value> new_key = convert_argument(key, type.elements()[0]);
    std::optional<Value> new_item = convert_argument(item, type.elements()[1]);
    if (!new_key || !new_item) return std::nullopt;
    result.to_dict().set(std::move(*new_key), std::move(*new_item));
  }
  return result;
}

}  // namespace

std::optional<Value> convert_argument(const Value& value, const Type& type) {
  if (type.accepts(value)) return value;
  switch (type.kind()) {
    case TypeKind::Int:
      return value.is_bool() ? std::optional<Value>(value.to_int()) : std::nullopt;
    case TypeKind::Float:
      return value.is_int() ? std::optional<Value>(value.to_double()) : std::nullopt;
    case TypeKind::Complex:
      return value.is_scalar() ? std::optional<Value>(value.to_complex()) : std::nullopt;
    case TypeKind::Device:
      return value.is_string() ? std::optional<Value>(value.to_device()) : std::nullopt;
    case TypeKind::List:
    case TypeKind::Tuple:
      return convert_sequence(value, type);
    case TypeKind::Dict:
      return convert_dict(value, type);
    case TypeKind::Optional:
    case TypeKind::Union:
      for (const Type& choice : type.elements()) {
        if (std::optional<Value> converted = convert_argument(value, choice)) return converted;
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

ValueList bind_arguments(const Schema& schema, Object& self, const std::vector<Value>& args, const Kwargs& kwargs) {
  const std::vector<Argument>& declared = schema.arguments;
  const auto positional = static_cast<size_t>(std::ranges::count(declared, false, &Argument::keyword_only));
  if (args.size() + 1 > positional) {
    refuse(schema, fmt::format("Expected at most {} argument(s) for operator '{}', but received {} argument(s).",
                               positional, schema.name, args.size() + kwargs.size() + 1));
  }
  CachedVector<const Value*> given(declared.size());
  for (size_t index = 0; index < args.size(); ++index) given[index + 1] = &args[index];
  for (const auto& [name, value] : kwargs) {
    const auto found = std::ranges::find(declared.begin() + 1, declared.end(), name, &Argument::name);
    if (found == declared.end())
      refuse(schema, fmt::format("Unknown keyword argument '{}' for operator '{}'.", name, schema.name));
    if (std::exchange(given[found - declared.begin()], &value) != nullptr) {
      refuse(schema, fmt::format("{}() got multiple values for argument '{}'.", schema.name, name));
    }
  }
  ValueList bound;
  bound.reserve(declared.size());
  bound.emplace_back(Ref<Object>::share(self));
  for (size_t index = 1; index < declared.size(); ++index) {
    const Argument& argument = declared[index];
    if (given[index] == nullptr) {
      if (!argument.default_value)
        refuse(schema, fmt::format("{}() is missing value for argument '{}'.", schema.name, argument.name));
      bound.push_back(copy_containers(*argument.default_value));
    } else if (std::optional<Value> converted = convert_argument(*given[index], argument.type)) {
      bound.push_back(std::move(*converted));
    } else {
      refuse(schema,
             fmt::format("{}() Expected a value of type '{}' for argument '{}' but instead found type '{}'.",
                         schema.name, argument.type.python_str(), argument.name, Type::of(*given[index]).python_str()));
    }
  }
  return bound;
}

Value follow_module_dtype(const Value& value, const Context& context) {
  const auto cast = [&](const Value& part) -> std::optional<Value> {
    if (part.is_object()) return part;
    if (!part.is_tensor()) return std::nullopt;
    const DType dtype = part.to_tensor().dtype();
    return dtype == DType::Float32 || dtype == context.package_dtype ? part.to_tensor().to(*context.converted_dtype)
                                                                     : part;
  };
  return value.is_tensor() ? *cast(value) : ValueCopier(cast).copy(value);
}

}  // namespace modelrun
