// What a few operators meant in earlier versions of the file format. `gelu` changed too, but only gained a default.

#include <algorithm>

#include "loader/torchscript/compiler/operator_calls.h"
#include "loader/torchscript/compiler/overloads.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

// The first versions with today's meaning.
constexpr int64_t kTrueDivisionVersion = 4;
constexpr int64_t kInferredFillVersion = 5;
constexpr int64_t kLinspaceStepsVersion = 8;
constexpr int64_t kLogspaceStepsVersion = 9;

constexpr int64_t kOldDefaultSteps = 100;

/// Null if no overload fits.
ir::Variable* emit_today(GraphBuilder& builder, std::string_view name, const Arguments& arguments) {
  Overload overload = choose_overload(name, arguments);
  return overload.op == nullptr ? nullptr : emit_overload(builder, std::move(overload))->outputs[0];
}

ir::Variable* is_float(GraphBuilder& builder, ir::Variable* value) {
  return value->type.kind() == TypeKind::Tensor ? emit_operator(builder, "aten::is_floating_point", {value})
                                                : builder.is_instance(value, {TypeKind::Float});
}

/// Dividing integers truncated.
ir::Variable* divide(GraphBuilder& builder, const OperatorCall& call) {
  const Variables& operands = call.arguments.positional;
  if (operands.size() != 2 || !call.arguments.keywords.empty() || operands[0]->type.kind() != TypeKind::Tensor ||
      (operands[1]->type.kind() != TypeKind::Tensor && !is_number(operands[1]->type)) ||
      operands[1]->type.kind() == TypeKind::Float) {
    return nullptr;
  }
  return builder.select(
      emit_operator(builder, "aten::__or__", {is_float(builder, operands[0]), is_float(builder, operands[1])}),
      [&] { return emit_today(builder, call.name, {operands}); },
      [&] { return emit_today(builder, call.name, {operands, {{"rounding_mode", builder.constant("trunc")}}}); });
}

/// With no dtype, any number filled a tensor of floats.
ir::Variable* fill(GraphBuilder& builder, const OperatorCall& call) {
  const Overload overload = choose_overload(call.name, call.arguments);
  if (overload.op == nullptr || call.arguments.positional.size() != 2) return nullptr;
  ir::Variable* dtype = overload.matched[2] != nullptr ? overload.matched[2] : builder.constant({});
  const auto with_float = [&] {
    Overload changed = overload;
    changed.matched[1] = convert(builder, changed.matched[1], TypeKind::Float);
    return emit_overload(builder, std::move(changed))->outputs[0];
  };
  return builder.select(emit_operator(builder, "aten::__is__", {dtype, builder.constant({})}), with_float,
                        [&] { return emit_overload(builder, overload)->outputs[0]; });
}

/// The number of steps could be left out.
ir::Variable* space_evenly(GraphBuilder& builder, const OperatorCall& call) {
  Arguments arguments = call.arguments;
  Variables& given = arguments.positional;
  if (given.size() < 2) return nullptr;
  if (given.size() == 2) given.push_back(builder.constant({}));
  ir::Variable* steps = given[2];
  if (steps->type.kind() != TypeKind::None && steps->type.kind() != TypeKind::Optional) return nullptr;
  given[2] = builder.select(
      emit_operator(builder, "aten::__is__", {steps, builder.constant({})}),
      [&] { return builder.constant(kOldDefaultSteps); }, [&] { return builder.cast(steps, TypeKind::Int); });
  return emit_today(builder, call.name, arguments);
}

}  // namespace

ir::Variable* emit_old_meaning(GraphBuilder& builder, const OperatorCall& call) {
  const int64_t version = builder.definitions().file_version();
  if (version < kTrueDivisionVersion && (call.name == "aten::div" || call.name == "aten::div_"))
    return divide(builder, call);
  if (version < kInferredFillVersion && call.name == "aten::full") return fill(builder, call);
  if ((version < kLinspaceStepsVersion && call.name == "aten::linspace") ||
      (version < kLogspaceStepsVersion && call.name == "aten::logspace")) {
    return space_evenly(builder, call);
  }
  return nullptr;
}

}  // namespace modelrun::torchscript
