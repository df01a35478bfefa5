#include "ops/fused/pointwise_chain.h"

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

constexpr size_t kMaxRegisters = 1 + PointwiseChain::kMaxLinks * (PointwiseArguments::kMaxCount + 1);
constexpr uint8_t kNoSlot = PointwiseArguments::kNoSlot;
/// What the longest formula adds to an expression.
constexpr size_t kInputsOfALink = 5;
constexpr size_t kStepsOfALink = 7;

const Tensor* largest_tensor(Call call) {
  const Tensor* largest = nullptr;
  for (size_t i = 0; i < call.argument_count(); ++i) {
    if (!call[i].is_tensor()) continue;
    const Tensor& tensor = call[i].to_tensor();
    if (tensor.dim() > 0 && (largest == nullptr || tensor.numel() > largest->numel())) largest = &tensor;
  }
  return largest;
}

/// Whether an operator on this value and on a dimensioned tensor of the floating `dtype` works in that dtype.
bool yields_to(const Value& value, DType dtype) {
  if (!value.is_tensor()) return !value.is_complex();
  const Tensor& tensor = value.to_tensor();
  return tensor.dtype() == dtype ||
         (!is_complex(tensor.dtype()) && (tensor.dim() == 0 || !is_floating(tensor.dtype())));
}

}  // namespace

bool PointwiseChain::accepts(const Operator& op) {
  const PointwiseRule* rule = find_pointwise_rule(op);
  if (rule == nullptr || op.written_arguments() != 0) return false;
  const bool keeps_floats = rule->promotion == Promotion::Common || rule->promotion == Promotion::Floating ||
                            rule->promotion == Promotion::FloatingUnlessRounded ||
                            rule->promotion == Promotion::BoolToInteger;
  return keeps_floats && rule->result != ResultKind::Bool && (rule->accepts & kFloats) != 0 &&
         (rule->operands & 1U) != 0 && !rule->contiguous_result;
}

PointwiseChain::PointwiseChain(Fallback links) : links_(std::move(links)) {
  MODELRUN_CHECK(links_.constants.size() <= kMaxRegisters, "the chain of pointwise operators is too long");
  for (const Fallback::Step& link : links_.steps) rules_.push_back(find_pointwise_rule(*link.op));
}

bool PointwiseChain::run_fused(Call call) const {
  const Tensor* largest = largest_tensor(call);
  if (largest == nullptr || (largest->dtype() != DType::Float32 && largest->dtype() != DType::Float64)) return false;
  const DType dtype = largest->dtype();
  const size_t argument_count = call.argument_count();
  ValueList registers = links_.registers_for(call, argument_count);
  Expression expression(dtype);
  std::array<uint8_t, kMaxRegisters> slot_of;
  slot_of.fill(kNoSlot);

  for (size_t position = 0; position < rules_.size(); ++position) {
    const Fallback::Step& link = links_.steps[position];
    const Operands operands = link.view(0);
    const Call link_call(registers.data(), operands);
    bool reads_fused = false;
    bool reads_large = false;
    bool keeps_dtype = true;
    for (const uint32_t index : link.operands) {
      const Value& value = registers[index];
      reads_fused = reads_fused || (index >= argument_count && value.is_none());
      reads_large = reads_large || (value.is_tensor() && value.to_tensor().dtype() == dtype &&
                                    value.to_tensor().dim() > 0 && value.to_tensor().numel() >= largest->numel());
      keeps_dtype = keeps_dtype && yields_to(value, dtype);
    }
    if (!reads_fused && !(reads_large && keeps_dtype)) {
      // Fused, work on a small tensor would be repeated for every element that it is broadcast to.
      link.op->run(link_call);
      continue;
    }
    if (!keeps_dtype || !expression.has_room(kInputsOfALink, kStepsOfALink)) return false;
    PointwiseArguments::Slots slots{};
    for (size_t i = 0; i < link.operands.size(); ++i) {
      const uint32_t index = link.operands[i];
      const Value& value = index < argument_count ? call[index] : registers[index];
      if (slot_of[index] == kNoSlot && value.is_tensor()) slot_of[index] = expression(value.to_tensor()).slot;
      slots[i] = slot_of[index];
    }
    PointwiseArguments arguments(expression, link_call, slots, rules_[position]->operands, dtype);
    slot_of[link.results[0]] = rules_[position]->formula(arguments).slot;
  }

  if (!registers.back().is_none()) {
    call.result() = std::move(registers.back());
    return true;
  }
  // These copies would keep a dead argument from being reused.
  std::fill_n(registers.begin(), argument_count, Value());
  evaluate_for_call(expression, {&expression, slot_of[registers.size() - 1]}, dtype, call);
  return true;
}

void PointwiseChain::run(Call call) const {
  MODELRUN_CHECK(call.argument_count() + rules_.size() == links_.constants.size(), "the chain takes other arguments");
  bool finished = false;
  try {
    finished = run_fused(call);
  } catch (const Error&) {
    // Checks come before any write. The operators themselves now say which of them refuses its operands.
    finished = false;
  }
  if (!finished) call.result() = links_.run(call);
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "modelrun::pointwise_chain(Any chain, ...) -> Tensor",
      [](Call call) { call[0].to_opaque<PointwiseChain>().run(call); }, kAnyDevice);
}

}  // namespace modelrun
