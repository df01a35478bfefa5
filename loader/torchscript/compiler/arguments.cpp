#include "loader/torchscript/compiler/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/check.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

/// `[]` is a list of tensors until something asks for another.
bool is_empty_list(const ir::Variable& value) {
  return value.producer != nullptr && value.producer->kind == "prim::ListConstruct" && value.producer->inputs.empty() &&
         value.type == Type::list(TypeKind::Tensor);
}

/// The operator that makes the one kind of value from the other, and otherwise nothing.
std::string_view converter_of(TypeKind from, TypeKind to) {
  using enum TypeKind;
  if (from == Tensor) {
    return to == Int       ? "aten::IntImplicit"
           : to == Float   ? "aten::FloatImplicit"
           : to == Complex ? "aten::ComplexImplicit"
           : to == Number  ? "aten::ScalarImplicit"
                           : "";
  }
  if (from == String) return to == Device ? "aten::device" : "";
  if (!is_number(from) || (from != Number && from > to)) return "";
  return to == Int       ? "aten::Int.Scalar"
         : to == Float   ? "aten::Float.Scalar"
         : to == Complex ? "aten::Complex.Scalar"
                         : "";
}

}  // namespace

std::optional<Variables> match_arguments(const Schema& schema, const Arguments& arguments) {
  const std::vector<Argument>& declared = schema.arguments;
  Variables matched = arguments.positional;
  const auto positional = static_cast<size_t>(std::ranges::count(declared, false, &Argument::keyword_only));
  if (matched.size() > positional && !schema.variadic_arguments) return std::nullopt;
  matched.resize(std::max(matched.size(), declared.size()));
  for (const auto& [name, value] : arguments.keywords) {
    const auto found = std::ranges::find(declared, name, &Argument::name);
    if (found == declared.end() || std::exchange(matched[found - declared.begin()], value) != nullptr)
      return std::nullopt;
  }
  for (size_t index = 0; index < declared.size(); ++index) {
    if (matched[index] == nullptr && !declared[index].default_value) return std::nullopt;
  }
  return matched;
}

Variables pass_arguments(GraphBuilder& builder, const Schema& schema, Variables matched) {
  for (size_t index = 0; index < schema.arguments.size(); ++index) {
    const Argument& declared = schema.arguments[index];
    ir::Variable*& value = matched[index];
    if (value == nullptr) {
      const Value& given = *declared.default_value;
      const bool is_container = given.is_list() || given.is_tuple() || given.is_dict();
      value = is_container ? builder.constant(given, declared.type) : builder.constant(given);
    } else if (declared.list_size && is_number(value->type)) {
      const Type& list = without_none(declared.type);
      value = builder.emit("prim::ListConstruct",
                           Variables(*declared.list_size, convert(builder, value, list.elements()[0])), list);
    } else {
      value = convert(builder, value, declared.type);
    }
  }
  return matched;
}

bool has_implicit_conversion(const ir::Variable& value, const Type& wanted) {
  const TypeKind to = without_none(wanted).kind();
  return is_empty_list(value) ? to == TypeKind::List : !converter_of(value.type.kind(), to).empty();
}

ir::Variable* convert(GraphBuilder& builder, ir::Variable* value, const Type& wanted) {
  const Type& actual = value->type;
  builder.definitions().spend(measure(actual) * measure(wanted) / 16);
  if (builder.definitions().is_assignable(actual, wanted)) return value;
  const Type& plain = without_none(wanted);
  if (is_union_of_numbers(actual)) return convert(builder, builder.cast(value, TypeKind::Number), wanted);
  if (actual.kind() == TypeKind::Number && is_union_of_numbers(plain)) return builder.checked_cast(value, plain);
  if (is_empty_list(*value) && plain.kind() == TypeKind::List) return builder.emit("prim::ListConstruct", {}, plain);
  if (const std::string_view converter = converter_of(actual.kind(), plain.kind()); !converter.empty())
    return builder.emit(converter, {value}, plain);
  const bool is_list = plain.kind() == TypeKind::List;
  if (actual.kind() == TypeKind::Tuple &&
      (is_list || (plain.kind() == TypeKind::Tuple && plain.elements().size() == actual.elements().size()))) {
    Variables items = builder.unpack(value, actual.elements().size());
    for (size_t index = 0; index < items.size(); ++index)
      items[index] = convert(builder, items[index], plain.elements()[is_list ? 0 : index]);
    return builder.emit(is_list ? "prim::ListConstruct" : "prim::TupleConstruct", std::move(items), plain);
  }
  // What an unknown operator returns is of type Any, and so are the items of an empty constant.
  const bool is_vague = actual.kind() == TypeKind::Any ||
                        (actual.kind() == plain.kind() && std::ranges::count(actual.elements(), Type()) > 0);
  MODELRUN_CHECK(is_vague, "expected a value of type '{}' but found '{}'", wanted.python_str(), actual.python_str());
  return builder.checked_cast(value, wanted);
}

std::string describe(const Arguments& arguments) {
  std::vector<std::string> types;
  types.reserve(arguments.positional.size());
  for (const ir::Variable* value : arguments.positional) types.push_back(value->type.python_str());
  for (const auto& [name, value] : arguments.keywords)
    types.push_back(fmt::format("{}={}", name, value->type.python_str()));
  return fmt::format("({})", fmt::join(types, ", "));
}

}  // namespace modelrun::torchscript
