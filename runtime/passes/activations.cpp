#include "runtime/passes/activations.h"

#include <limits>

#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

using Kind = Activation::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr std::pair<std::string_view, Activation> kWithoutParameters[] = {
    {"aten::relu", {Kind::Relu}},
    {"aten::relu6", {Kind::Clamp, 0, 6}},
    {"aten::silu", {Kind::Silu}},
    {"aten::sigmoid", {Kind::Sigmoid}},
    {"aten::tanh", {Kind::Tanh}},
    {"aten::hardswish", {Kind::Hardswish}},
    {"aten::hardsigmoid", {Kind::Hardsigmoid}},
};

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
  for (const auto& [known, activation] : kWithoutParameters) {
    if (name == known) return activation;
  }
  const std::vector<ir::Variable*>& inputs = node.inputs;
  if (name == "aten::hardtanh") return clamp(parameter(inputs[1]), parameter(inputs[2]));
  if (name == "aten::clamp" || name == "aten::clip") {
    return clamp(parameter(inputs[1], -kInfinity), parameter(inputs[2], kInfinity));
  }
  if (name == "aten::clamp_min") return clamp(parameter(inputs[1]), kInfinity);
  if (name == "aten::clamp_max") return clamp(-kInfinity, parameter(inputs[1]));
  if (name == "aten::leaky_relu" && !std::isnan(parameter(inputs[1]))) {
    return Activation{Kind::LeakyRelu, parameter(inputs[1])};
  }
  if (name == "aten::gelu" && is_constant(inputs[1], "none")) return Activation{Kind::Gelu};
  if (name == "aten::gelu" && is_constant(inputs[1], "tanh")) return Activation{Kind::GeluTanh};
  return std::nullopt;
}

}  // namespace modelrun
