#include "loader/torchscript/compiler/overloads.h"

#include <algorithm>

#include "loader/torchscript/compiler/types.h"
#include "runtime/vm/linker.h"

namespace modelrun::torchscript {
namespace {

/// Beyond any cost of the linker's, since PyTorch converts only when no overload fits as it is.
constexpr int kImplicitConversionCost = 1000;
/// What an unknown operator returns is most likely a tensor. The guess is checked when it runs.
constexpr int kUnlikelyGuessCost = 3;

std::optional<int> cost_of(const Operator& op, const Variables& matched) {
  int total = 0;
  for (size_t index = 0; index < op.schema().arguments.size(); ++index) {
    const ir::Variable* value = matched[index];
    if (value == nullptr) continue;
    const Argument& declared = op.schema().arguments[index];
    if (value->type.kind() == TypeKind::Any) {
      total += without_none(declared.type).kind() == TypeKind::Tensor ? 0 : kUnlikelyGuessCost;
    } else if (const std::optional<int> cost =
                   passing_cost(is_union_of_numbers(value->type) ? TypeKind::Number : value->type, declared)) {
      total += *cost;
    } else if (has_implicit_conversion(*value, declared.type)) {
      total += kImplicitConversionCost;
    } else {
      return std::nullopt;
    }
  }
  return total;
}

/// What each of a schema's type variables stands for in one call.
class TypeBindings {
 public:
  void bind(const Type& declared, const Type& actual) {
    if (declared.kind() == TypeKind::Variable) {
      Type& bound = bound_.emplace(declared.name(), actual).first->second;
      // A container's own type comes first, and stands. Only the None of `dict.get()` widens it.
      if (actual.kind() == TypeKind::None || actual.kind() == TypeKind::Optional)
        bound = unify(bound, actual).value_or(bound);
    } else if (declared.kind() == TypeKind::Optional) {
      if (actual.kind() != TypeKind::None) bind(declared.elements()[0], without_none(actual));
    } else if (declared.kind() == actual.kind() && declared.elements().size() == actual.elements().size()) {
      for (size_t index = 0; index < declared.elements().size(); ++index)
        bind(declared.elements()[index], actual.elements()[index]);
    }
  }

  Type substitute(const Type& declared) const {
    if (declared.kind() != TypeKind::Variable)
      return map_elements(declared, [&](const Type& element) { return substitute(element); });
    const auto found = bound_.find(declared.name());
    return found == bound_.end() ? Type() : found->second;
  }

 private:
  std::map<std::string, Type> bound_;
};

/// One overload on `Scalar` serves every mix of numbers, for which PyTorch declares one each. The kind of its result
/// follows from the kinds of its operands, so a trial tells it.
std::optional<Type> type_by_trial(const Operator& op, const Variables& inputs) {
  const auto takes_any_number = [](const Argument& argument) { return argument.type.kind() == TypeKind::Number; };
  const Schema& schema = op.schema();
  if (!op.is_built_in() || !op.is_pure() || schema.returns.size() != 1 || !is_number(schema.returns[0].type) ||
      schema.arguments.empty() || !std::ranges::all_of(schema.arguments, takes_any_number)) {
    return std::nullopt;
  }
  // Between them, these lie in the domain of every function.
  for (const auto& [whole, real] : {std::pair(2, 2.0), std::pair(0, 0.5)}) {
    ValueList samples;
    for (const ir::Variable* input : inputs) {
      const TypeKind kind = input->type.kind();
      if (kind == TypeKind::Number) return std::nullopt;
      samples.push_back(kind == TypeKind::Complex ? Value(std::complex(real))
                        : kind == TypeKind::Float ? Value(real)
                                                  : Value(whole));
    }
    try {
      return Type::of(op(samples));
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

Overload choose_overload(std::string_view name, const Arguments& arguments) {
  Overload best;
  int best_cost = INT32_MAX;
  for (const Operator* candidate : find_overloads(name)) {
    if (candidate->schema().variadic_returns) continue;
    std::optional<Variables> matched = match_arguments(candidate->schema(), arguments);
    const std::optional<int> cost = matched ? cost_of(*candidate, *matched) : std::nullopt;
    if (!cost || *cost >= best_cost) continue;
    best = {candidate, std::move(*matched)};
    best_cost = *cost;
  }
  return best;
}

ir::Node* emit_overload(GraphBuilder& builder, Overload overload) {
  const Schema& schema = overload.op->schema();
  Variables inputs = pass_arguments(builder, schema, std::move(overload.matched));
  TypeBindings bindings;
  for (size_t index = 0; index < schema.arguments.size(); ++index)
    bindings.bind(schema.arguments[index].type, inputs[index]->type);
  const std::optional<Type> tried = type_by_trial(*overload.op, inputs);
  std::vector<Type> results;
  for (const Argument& result : schema.returns) {
    results.push_back(tried ? *tried : bindings.substitute(result.type));
    measure(results.back());
  }
  ir::Node* node = builder.append(schema.name, std::move(inputs));
  node->overload = schema.overload;
  for (Type& type : results) builder.add_output(node, std::move(type));
  return node;
}

}  // namespace modelrun::torchscript
