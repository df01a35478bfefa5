#include "runtime/passes/fusion.h"

#include <algorithm>

#include "core/base/check.h"
#include "runtime/passes/activations.h"
#include "runtime/vm/failure.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

/// Adds what tells `value` apart to `key`, and its tensors to `tensors`.
void identify(const Value& value, std::string& key, std::vector<Tensor>& tensors) {
  if (value.is_tensor()) {
    const Tensor& tensor = tensors.emplace_back(value.to_tensor());
    key += fmt::format(" {} {} {} {} {}", fmt::ptr(tensor.raw_data()), tensor.storage()->version(), tensor.dtype(),
                       tensor.sizes(), tensor.strides());
  } else if (value.is_list()) {
    key += " [";
    for (const Value& item : value.items()) identify(item, key, tensors);
  } else {
    key += " " + value.repr();
  }
}

}  // namespace

Fallback record_steps(std::span<const ir::Node* const> nodes, std::span<ir::Variable* const> arguments) {
  Fallback fallback{.constants = std::vector<Value>(arguments.size())};
  std::unordered_map<const ir::Variable*, uint32_t> registers;
  for (size_t index = 0; index < arguments.size(); ++index) registers.emplace(arguments[index], index);
  const auto register_of = [&](const ir::Variable* variable) {
    const auto [entry, is_new] = registers.emplace(variable, fallback.constants.size());
    if (is_new) fallback.constants.push_back(ir::constant_value(*variable).value_or(Value()));
    return entry->second;
  };
  for (const ir::Node* node : nodes) {
    Fallback::Step step{.op = operator_of(*node), .source = describe_place(node->location.get())};
    std::ranges::transform(node->inputs, std::back_inserter(step.operands), register_of);
    std::ranges::transform(node->outputs, std::back_inserter(step.results), register_of);
    fallback.steps.push_back(std::move(step));
  }
  std::unordered_set<const ir::Variable*> read_later;
  for (size_t index = nodes.size(); index-- > 0;) {
    const std::vector<ir::Variable*>& inputs = nodes[index]->inputs;
    for (size_t slot = inputs.size(); slot-- > 0;) {
      const bool is_result = std::ranges::find(nodes, inputs[slot]->producer) != nodes.end();
      if (is_result && read_later.insert(inputs[slot]).second) fallback.steps[index].last_uses |= uint64_t{1} << slot;
    }
  }
  return fallback;
}

Ref<CachedWeight> cached_weight(PassContext& context, std::string way, const ValueList& sources, bool may_defer) {
  std::vector<Tensor> tensors;
  for (const Value& source : sources) identify(source, way, tensors);
  // An entry keeps its tensors alive, so that no others can come to lie at their addresses.
  Value unshared;
  Value& entry = context.shared != nullptr ? (*context.shared)[way] : unshared;
  if (entry.is_none()) entry = Value::opaque(make_ref<CachedWeight>(std::move(tensors), context.file, may_defer));
  return Ref<CachedWeight>::share(entry.to_opaque<CachedWeight>());
}

Ref<CachedWeight> cached_weight(PassContext& context, const std::string& way, const StoredWeight& weight) {
  const auto [element, bits, group, is_rotated] = weight.format;
  // Rounded and 4-bit weights cannot be read where they lie.
  return cached_weight(
      context,
      fmt::format("{} {} {} {} {} {}", way, weight.dtype(), bits, group, is_rotated, static_cast<int>(weight.rounding)),
      {weight.values, weight.scales.defined() ? Value(weight.scales) : Value()},
      weight.rounding == Rounding::None && bits != 4);
}

std::optional<WeightOperand> match_weight(const ir::Variable* variable, const Aliases& aliases) {
  if (const Tensor floats = constant_tensor(variable); floats.defined()) return WeightOperand{StoredWeight::of(floats)};
  const ir::Node* node = variable->producer;
  const auto is_known = [](const ir::Variable* input) { return ir::constant_value(*input).has_value(); };
  if (node == nullptr || node->inputs.empty() || aliases.is_written(variable) ||
      !std::all_of(node->inputs.begin() + 1, node->inputs.end(), is_known)) {
    return std::nullopt;
  }
  const auto input = [&](size_t index) { return *ir::constant_value(*node->inputs[index]); };
  std::optional<WeightOperand> operand;
  if (is_op(node, "aten::t") || (is_op(node, "aten::permute") && input(1).to_shape() == Shape{1, 0})) {
    const bool reads_stored = is_op(node->inputs[0]->producer, "modelrun::dequantize");
    if (reads_stored) operand = match_weight(node->inputs[0], aliases);
    if (operand) operand->is_transposed = !operand->is_transposed;
  } else if (is_op(node, "modelrun::dequantize") && is_known(node->inputs[0])) {
    const Tensor scales = constant_tensor(node->inputs[1]);
    operand = {StoredWeight::of(input(0).to_tensor(), scales, input(2).to_string(), input(3).to_dtype()),
               scales.defined() && input(4).to_bool()};
  }
  if (operand) operand->nodes.push_back(node);
  return operand;
}

const ir::Node* ChainMatcher::next() const {
  const ir::Node* user = uses_.only_user(result());
  if (user == nullptr || rewriter_.is_removed(user) || user->outputs.empty()) return nullptr;
  const auto is_written = [&](const ir::Variable* read) {
    return aliases_.is_written_between(read, nodes_.back(), user);
  };
  const auto is_unused = [&](const ir::Variable* output) { return uses_.users(output).empty(); };
  const bool can_move = std::ranges::none_of(reads_, is_written) &&
                        std::all_of(user->outputs.begin() + 1, user->outputs.end(), is_unused);
  return can_move ? user : nullptr;
}

ir::Variable* ChainMatcher::addend_of(const ir::Node* node) const {
  const bool adds =
      is_op(node, "aten::add.Tensor") || (is_op(node, "aten::add_.Tensor") && node->inputs[0] == result());
  if (!adds || !is_constant(node->inputs[2], 1)) return nullptr;
  ir::Variable* other = node->inputs[node->inputs[0] == result() ? 1 : 0];
  return other->type.kind() == TypeKind::Tensor ? other : nullptr;
}

void ChainMatcher::take(const ir::Node& node, ir::Variable* operand) {
  nodes_.push_back(&node);
  if (operand != nullptr) reads_.push_back(operand);
}

void ChainMatcher::take_epilogue(Epilogue& epilogue, FunctionRef<bool(const ir::Node&)> allows) {
  while (const ir::Node* node = next()) {
    ir::Variable* addend = residual_ == nullptr && allows(*node) ? addend_of(node) : nullptr;
    const std::optional<Activation> activation = epilogue.activation ? std::nullopt : activation_of(*node);
    if (addend != nullptr) {
      residual_ = addend;
      sum_ = node;
      epilogue.residual_last = static_cast<bool>(epilogue.activation);
    } else if (activation) {
      epilogue.activation = *activation;
    } else {
      return;
    }
    take(*node, addend);
  }
}

void ChainMatcher::prepend(const ChainMatcher& previous) {
  nodes_.insert(nodes_.begin(), previous.nodes_.begin(), previous.nodes_.end());
  weight_nodes_.insert(weight_nodes_.end(), previous.weight_nodes_.begin(), previous.weight_nodes_.end());
  reads_.front() = previous.input();
}

void ChainMatcher::record(FusedLayer& layer, std::span<ir::Variable* const> arguments) const {
  std::vector<const ir::Node*> steps = weight_nodes_;
  steps.insert(steps.end(), nodes_.begin(), nodes_.end());
  layer.fallback = record_steps(steps, arguments);
  if (sum_ != nullptr) layer.sum_step = std::ranges::find(steps, sum_) - steps.begin();
}

}  // namespace modelrun
