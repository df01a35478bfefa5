// Names, attributes, subscripts and containers.

#include <algorithm>

#include "core/base/check.h"
#include "core/syntax/lexer.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

using Kind = Expression::Kind;

/// The one choice of `hint` that is of this kind. Null if there is none.
std::optional<Type> hinted(const Type* hint, TypeKind kind) {
  if (hint == nullptr) return std::nullopt;
  std::vector<Type> choices = choices_of(*hint);
  std::erase_if(choices, [&](const Type& choice) { return choice.kind() != kind; });
  return choices.size() == 1 ? std::optional(choices[0]) : std::nullopt;
}

/// Lists of sizes are the commonest expression by far, and one node holds each.
bool is_list_of_ints(const Expression& display) {
  return display.kind == Kind::List && !display.parts.empty() &&
         std::ranges::all_of(display.parts, [](const Expression& part) { return part.literal.is_int(); });
}

}  // namespace

Meaning FunctionCompiler::look_up(std::string_view name) {
  const Scope::Found found = scope_->find(name);
  if (found.meaning == nullptr) return {.path = std::string(name)};
  Meaning meaning = *found.meaning;
  MODELRUN_CHECK(meaning.value != nullptr || !meaning.path.empty() || meaning.closure != nullptr,
                 "the branches before it leave '{}' with different types", name);
  if (meaning.value != nullptr && found.refined != nullptr)
    meaning.value = builder_.cast(meaning.value, *found.refined);
  return meaning;
}

Meaning FunctionCompiler::meaning_of(const Expression& expression, const Type* hint) {
  const DepthGuard guard(depth_, kMaxNesting);
  const std::vector<Expression>& parts = expression.parts;
  switch (expression.kind) {
    case Kind::Literal:
      return {builder_.constant(expression.literal, Type::of(expression.literal))};
    case Kind::Name:
      return look_up(expression.name);
    case Kind::Attribute: {
      Meaning owner = meaning_of(parts[0]);
      if (owner.value != nullptr) return {attribute(owner.value, expression.name)};
      if (const std::optional<Value> constant = definitions_.evaluate(expression))
        return {builder_.constant(*constant)};
      definitions_.spend(std::ssize(owner.path) / 64);
      return {.path = std::move(owner.path.append(".").append(expression.name))};
    }
    case Kind::Call:
      return {as_one_value(call(expression, hint, 1))};
    case Kind::Subscript: {
      const auto place = locate(expression.offset);
      ir::Variable* sequence = value_of(parts[0]);
      return {subscript(sequence, value_of(parts[1]), hint)};
    }
    case Kind::List:
    case Kind::Tuple:
    case Kind::Dict:
      return {container(expression, hint)};
    case Kind::Operator:
      if (expression.name == "aten::__not__") return {condition_of(expression).value};
      return {emit_operator(builder_, std::string(expression.name), arguments_of(parts).positional)};
    case Kind::And:
    case Kind::Or:
      return {connect(expression).value};
    case Kind::Conditional: {
      const Condition condition = condition_of(parts[0]);
      const auto side = [&](const Refinements& refinements, const Expression& value) {
        Scope reached{.parent = scope_, .refinements = refinements};
        const Restore inner(scope_, &reached);
        return value_of(value, hint);
      };
      return {builder_.select(
          condition.value, [&] { return side(condition.if_true, parts[1]); },
          [&] { return side(condition.if_false, parts[2]); })};
    }
    case Kind::Keyword:
      break;
  }
  fail("the keyword '{}' is out of place", expression.name);
}

ir::Variable* FunctionCompiler::value_of(const Expression& expression, const Type* hint) {
  const Meaning meaning = meaning_of(expression, hint);
  MODELRUN_CHECK(meaning.value != nullptr, "'{}' is not a value",
                 meaning.closure ? meaning.closure->name : meaning.path);
  return meaning.value;
}

ir::Variable* FunctionCompiler::attribute(ir::Variable* owner, std::string_view name) {
  const Type& type = owner->type;
  if (const auto field = std::ranges::find(type.fields(), name); field != type.fields().end())
    return subscript(owner, builder_.constant(field - type.fields().begin()), nullptr);
  const ClassDefinition& definition = definitions_.use(definitions_.class_of(type));
  const auto slot = definition.slots.find(name);
  MODELRUN_CHECK(slot != definition.slots.end(), "'{}' has no attribute '{}'", definition.name, name);
  const Type& declared = definition.attribute_types[slot->second];
  if (definition.kind != ClassDefinition::Kind::Enum)
    return builder_.emit_named(ir::kinds::kGetAttr, name, {owner}, declared);
  return builder_.emit(name == "name" ? "prim::EnumName" : "prim::EnumValue", {owner}, declared);
}

ir::Variable* FunctionCompiler::subscript(ir::Variable* container, ir::Variable* index, const Type* hint) {
  const Type& type = container->type;
  if (type.kind() == TypeKind::Class) {
    MODELRUN_CHECK(hint != nullptr, "a child that is chosen at run time needs an interface as its annotation");
    const bool by_name = index->type.kind() == TypeKind::String;
    return builder_.emit(by_name ? "prim::ModuleContainerIndex.dict" : "prim::ModuleContainerIndex.list",
                         {container, by_name ? index : convert(builder_, index, TypeKind::Int)}, *hint);
  }
  if (type.kind() == TypeKind::Any && index->type.kind() == TypeKind::Int)
    return builder_.emit("prim::TupleIndex", {container, index}, TypeKind::Any);
  if (type.kind() != TypeKind::Tuple) return emit_operator(builder_, "aten::__getitem__", {container, index});

  index = convert(builder_, index, TypeKind::Int);
  const std::vector<Type>& elements = type.elements();
  const std::optional<Value> constant = ir::constant_value(*index);
  const int64_t position =
      !constant || !constant->is_int() ? 0 : constant->to_int() + (constant->to_int() < 0 ? std::ssize(elements) : 0);
  MODELRUN_CHECK(position >= 0 && position < std::ssize(elements), "the index of a tuple is out of range");
  std::optional<Type> element = elements[position];
  definitions_.spend(constant ? 0 : measure(type));
  for (size_t each = 0; !constant && element && each < elements.size(); ++each)
    element = unify(*element, elements[each]);
  return builder_.emit("prim::TupleIndex", {container, index}, element.value_or(Type()));
}

Type FunctionCompiler::common_type(const Variables& values, const Type& if_none) {
  std::optional<Type> common;
  for (const ir::Variable* value : values) {
    // What an unknown operator returns goes with its neighbours.
    if (value->type.kind() == TypeKind::Any && scope_->has_guesses) continue;
    if (common) definitions_.spend(measure(*common) * measure(value->type) / 16);
    common = common ? unify(*common, value->type).value_or(Type()) : value->type;
  }
  return common.value_or(if_none);
}

ir::Variable* FunctionCompiler::container(const Expression& display, const Type* hint) {
  const TypeKind kind = display.kind == Kind::List   ? TypeKind::List
                        : display.kind == Kind::Dict ? TypeKind::Dict
                                                     : TypeKind::Tuple;
  std::optional<Type> type = hinted(hint, kind);
  const size_t period = kind == TypeKind::List ? 1 : kind == TypeKind::Dict ? 2 : display.parts.size();
  if (type && type->elements().size() != period) type.reset();
  if (is_list_of_ints(display) && (!type || type->elements()[0].kind() == TypeKind::Int))
    return builder_.constant(*definitions_.evaluate(display), Type::list(TypeKind::Int));

  Variables items;
  for (const Expression& part : display.parts)
    items.push_back(value_of(part, type ? &type->elements()[items.size() % period] : nullptr));
  // A plain tuple stays one where a named tuple is expected, as in PyTorch.
  if (kind == TypeKind::Tuple) return builder_.tuple(std::move(items));
  if (!type) {
    std::array<Variables, 2> columns;
    for (size_t index = 0; index < items.size(); ++index) columns[index % period].push_back(items[index]);
    type = kind == TypeKind::List
               ? Type::list(common_type(columns[0], TypeKind::Tensor))
               : Type::dict(common_type(columns[0], TypeKind::String), common_type(columns[1], TypeKind::Tensor));
  }
  for (size_t index = 0; index < items.size(); ++index)
    items[index] = convert(builder_, items[index], type->elements()[index % period]);
  return builder_.emit(kind == TypeKind::List ? "prim::ListConstruct" : "prim::DictConstruct", std::move(items), *type);
}

}  // namespace modelrun::torchscript
