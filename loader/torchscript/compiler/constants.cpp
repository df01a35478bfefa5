// The values that an archive's code spells out or names.

#include <charconv>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "loader/torchscript/compiler/definitions.h"
#include "loader/torchscript/compiler/types.h"
#include "loader/torchscript/limits.h"
#include "runtime/module/stored_values.h"

namespace modelrun::torchscript {

void Definitions::spend_on(const Value& constant) {
  spend(1 + (constant.is_string() ? std::ssize(constant.to_string()) / 64 : 0));
  if (!constant.is_object()) for_each_part(constant, [&](const Value& part) { spend_on(part); });
}

std::optional<ValueList> Definitions::evaluate_all(std::span<const Expression> expressions) {
  ValueList values;
  for (const Expression& expression : expressions) {
    std::optional<Value> value = evaluate(expression);
    if (!value) return std::nullopt;
    values.push_back(std::move(*value));
  }
  return values;
}

std::optional<Value> Definitions::evaluate_call(const Expression& call) {
  const std::string callee = call.parts[0].dotted_name();
  const auto arguments = std::span(call.parts).subspan(1);
  if (callee == "annotate" && arguments.size() == 2) return evaluate(arguments[1]);
  if (callee == "torch.device" && arguments.size() == 1) return convert_literal(arguments[0].literal, TypeKind::Device);
  const ClassDefinition* named = find_class(callee);
  if (named == nullptr || named->kind != ClassDefinition::Kind::NamedTuple) return std::nullopt;
  std::optional<ValueList> items = evaluate_all(arguments);
  return items ? std::optional(Value::tuple(std::move(*items))) : std::nullopt;
}

std::optional<Value> Definitions::evaluate(const Expression& expression) {
  using Kind = Expression::Kind;
  if (expression.kind == Kind::Literal) return expression.literal;
  if (expression.kind == Kind::Call) return evaluate_call(expression);
  if (expression.kind == Kind::Attribute && expression.parts[0].is_name("CONSTANTS")) {
    size_t index = SIZE_MAX;
    std::from_chars(expression.name.data() + 1, expression.name.data() + expression.name.size(), index);
    if (constants_.is_none()) return std::nullopt;
    MODELRUN_CHECK(index < constants_.items().size(), "the archive has no constant '{}'", expression.name);
    spend_on(constants_.items()[index]);
    return constants_.items()[index];
  }
  if (expression.kind == Kind::Attribute) {
    ClassDefinition* owner = find_class(expression.parts[0].dotted_name());
    if (owner == nullptr || owner->kind != ClassDefinition::Kind::Enum) return std::nullopt;
    return use(*owner).members.to_dict().at(expression.name);
  }
  if (expression.kind != Kind::List && expression.kind != Kind::Tuple && expression.kind != Kind::Dict)
    return std::nullopt;
  std::optional<ValueList> items = evaluate_all(expression.parts);
  if (!items) return std::nullopt;
  if (expression.kind != Kind::Dict)
    return expression.kind == Kind::List ? Value::list(std::move(*items)) : Value::tuple(std::move(*items));
  Value dict = Value::dict();
  for (size_t index = 0; index < items->size(); index += 2) dict.to_dict().set((*items)[index], (*items)[index + 1]);
  return dict;
}

void Definitions::set_constants(Value tuple, size_t bytes) {
  constants_ = std::move(tuple);
  steps_left_ += kCompileStepsPerByte * static_cast<int64_t>(bytes);
}

int64_t Definitions::pool_index(const Value& constant) {
  const auto [entry, is_new] = pool_indexes_.emplace(constant.identity(), std::ssize(package_.constants));
  if (is_new) package_.constants.push_back(constant);
  return entry->second;
}

void Definitions::tag(const Value& container, Value annotation) {
  tags_[container.identity()] = {container, std::move(annotation)};
}

Type Definitions::type_of_constant(const Value& constant) {
  const auto tagged = tags_.find(constant.identity());
  if (tagged == tags_.end()) return Type::of(constant);
  const std::string& annotation = tagged->second.second.to_string();
  spend(std::ssize(annotation));
  const std::vector<Statement> parsed = parse_source(annotation);
  MODELRUN_CHECK(parsed.size() == 1 && parsed[0].value, "a constant's annotation is not a type");
  Type type = type_of(*parsed[0].value);
  MODELRUN_CHECK(runtime_type(type).accepts(constant), "a constant is not of its type, '{}'", type.python_str());
  return type;
}

}  // namespace modelrun::torchscript
