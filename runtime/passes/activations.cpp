#include "runtime/passes/activations.h"

#include <limits>

#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

using Kind = Activation::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

#define MODELRUN_ROW(Name, operator_name) {operator_name, Kind::Name},
constexpr std::pair<std::string_view, Kind> kOperators[] = {MODELRUN_ACTIVATIONS(MODELRUN_ROW)};
#undef MODELRUN_ROW

/// NaN unless the variable is a constant number that every float dtype can hold, or None when `absent` is given.
float parameter(const ir::Variable* variable, float absent = std::numeric_limits<float>::quiet_NaN()) {
  constexpr double kLargestHalf = 65504;
  const std::optional<Value> value = ir::constant_value(*variable);
  if (value && value->is_none()) return absent;
  const bool fits = value && (value->is_int() || value->is_double()) && std::abs(value->to_double()) <= kLargestHalf;
  return fits ? static_cast<float>(value->to_double()) : std::numeric_limits<float>::quiet_NaN();
}

std::optional<Activation> clamp(float low, float high) {
  const bool is_bounded = low != -kInfinity || high != kInfinity;
  return low <= high && is_bounded ? std::optional(Activation{Kind::Clamp, low, high}) : std::nullopt;
}

}  // namespace

std::optional<Activation> activation_of(const ir::Node& node) {
  if (!node.overload.empty()) return std::nullopt;
  std::string_view name = node.kind;
  if (name.ends_with('_')) name.remove_suffix(1);
  const std::vector<ir::Variable*>& inputs = node.inputs;
  // Other spellings of a clamp, and the one operator that chooses between two formulas.
  if (name == "aten::relu") return kRelu;
  if (name == "aten::relu6") return clamp(0, 6);
  if (name == "aten::clamp_min") return clamp(parameter(inputs[1]), kInfinity);
  if (name == "aten::clamp_max") return clamp(-kInfinity, parameter(inputs[1]));
  if (name == "aten::clamp" || name == "aten::clip") {
    return clamp(parameter(inputs[1], -kInfinity), parameter(inputs[2], kInfinity));
  }
  if (name == "aten::gelu" && is_constant(inputs[1], "none")) return Activation{Kind::Gelu};
  if (name == "aten::gelu" && is_constant(inputs[1], "tanh")) return Activation{Kind::GeluTanh};

  const auto* listed = std::ranges::find(kOperators, name, &std::pair<std::string_view, Kind>::first);
  if (listed == std::end(kOperators)) return std::nullopt;
  const Activation activation{listed->second, inputs.size() > 1 ? parameter(inputs[1]) : 0,
                              inputs.size() > 2 ? parameter(inputs[2]) : 0};
  if (activation.kind == Kind::Clamp) return clamp(activation.alpha, activation.beta);
  return std::isnan(activation.alpha + activation.beta) ? std::nullopt : std::optional(activation);
}

}  // namespace modelrun
