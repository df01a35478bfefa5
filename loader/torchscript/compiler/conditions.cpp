// Conditions, and what each outcome tells about the types of names.

#include <algorithm>

#include "core/base/check.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {

FunctionCompiler::Condition FunctionCompiler::test_type(const Expression& subject, std::vector<Type> types) {
  ir::Variable* value = value_of(subject);
  const Type tested = either_of(types);
  definitions_.spend(measure(value->type) * measure(tested) / 16);
  Condition condition{builder_.is_instance(value, std::move(types))};
  if (subject.kind != Expression::Kind::Name) return condition;
  std::vector<Type> passing;
  std::vector<Type> failing;
  for (Type& choice : choices_of(value->type))
    (choice.is_subtype_of(tested) && tested.kind() != TypeKind::Variable ? passing : failing)
        .push_back(std::move(choice));
  // A bare `tuple` has no type that a variable could take on.
  if (tested.kind() == TypeKind::Variable) return condition;
  condition.if_true[subject.name] = passing.empty() ? tested : either_of(passing);
  if (!failing.empty()) condition.if_false[subject.name] = either_of(std::move(failing));
  // A name that is None stays optional, so that a second test of it still compiles on both sides.
  for (Refinements* outcome : {&condition.if_true, &condition.if_false})
    std::erase_if(*outcome, [](const auto& entry) { return entry.second.kind() == TypeKind::None; });
  return condition;
}

FunctionCompiler::Condition FunctionCompiler::connect(const Expression& expression) {
  const bool is_and = expression.kind == Expression::Kind::And;
  Condition left = condition_of(expression.parts[0]);
  // The right side is reached on one outcome of the left, and the whole tells something only on that one.
  Refinements Condition::* const outcome = is_and ? &Condition::if_true : &Condition::if_false;
  Condition whole;
  const auto right_side = [&] {
    Scope reached{.parent = scope_, .refinements = left.*outcome};
    const Restore inner(scope_, &reached);
    Condition right = condition_of(expression.parts[1]);
    whole.*outcome = std::move(right.*outcome);
    return right.value;
  };
  const auto settled = [&] { return builder_.constant(!is_and); };
  whole.value =
      is_and ? builder_.select(left.value, right_side, settled) : builder_.select(left.value, settled, right_side);
  (whole.*outcome).merge(left.*outcome);
  return whole;
}

FunctionCompiler::Condition FunctionCompiler::condition_of(const Expression& expression) {
  using Kind = Expression::Kind;
  const std::vector<Expression>& parts = expression.parts;
  const auto negated = [&](Condition condition) {
    return Condition{emit_operator(builder_, "aten::__not__", {condition.value}), std::move(condition.if_false),
                     std::move(condition.if_true)};
  };
  if (expression.kind == Kind::And || expression.kind == Kind::Or) return connect(expression);
  if (expression.kind == Kind::Operator && expression.name == "aten::__not__") return negated(condition_of(parts[0]));
  if (expression.kind == Kind::Operator && expression.name.starts_with("aten::__is") &&
      parts[1].kind == Kind::Literal && parts[1].literal.is_none()) {
    Condition is_none = test_type(parts[0], {TypeKind::None});
    return expression.name == "aten::__is__" ? is_none : negated(std::move(is_none));
  }
  if (expression.is_call_of("isinstance")) {
    MODELRUN_CHECK(parts.size() == 3 && (parts[2].kind != Kind::Tuple || !parts[2].parts.empty()),
                   "isinstance() takes a value and its types");
    std::vector<Type> types;
    for (const Expression& type : parts[2].kind == Kind::Tuple ? std::span(parts[2].parts) : std::span(&parts[2], 1))
      types.push_back(definitions_.type_of(type));
    return test_type(parts[1], std::move(types));
  }
  ir::Variable* value = value_of(expression);
  const TypeKind kind = value->type.kind();
  const bool has_truth = kind == TypeKind::Tensor || (is_number(kind) && kind != TypeKind::Bool);
  return {has_truth ? emit_operator(builder_, "aten::Bool", {value}) : convert(builder_, value, TypeKind::Bool)};
}

}  // namespace modelrun::torchscript
