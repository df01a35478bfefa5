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

std::string describe_operands(Call call) {
  std::string text;
  for (size_t i = 0; i < call.argument_count(); ++i) text += (i > 0 ? ", " : "") + call[i].repr();
  return text;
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

Operands PointwiseChain::Link::view(uint64_t dead) const {
  return {operands.data(), &result, static_cast<uint32_t>(operands.size()), 1, dead};
}

uint32_t PointwiseChain::add_link(const Operator& op, std::vector<uint32_t> operands, std::string source) {
  const auto result = static_cast<uint32_t>(argument_count_ + links_.size());
  MODELRUN_CHECK(result < kMaxRegisters, "the chain of pointwise operators is too long");
  uint64_t last_uses = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] >= argument_count_) last_uses |= uint64_t{1} << i;
    for (Link& earlier : links_) {
      for (size_t j = 0; j < earlier.operands.size(); ++j) {
        if (earlier.operands[j] == operands[i]) earlier.last_uses &= ~(uint64_t{1} << j);
      }
    }
  }
  links_.push_back({&op, find_pointwise_rule(op), std::move(operands), result, last_uses, std::move(source)});
  return result;
}

ValueList PointwiseChain::make_registers(Call call) const {
  ValueList registers(argument_count_ + links_.size());
  for (size_t i = 1; i < argument_count_; ++i) registers[i] = call[i];
  return registers;
}

bool PointwiseChain::run_fused(Call call) const {
  const Tensor* largest = largest_tensor(call);
  if (largest == nullptr || (largest->dtype() != DType::Float32 && largest->dtype() != DType::Float64)) return false;
  const DType dtype = largest->dtype();
  ValueList registers = make_registers(call);
  Expression expression(dtype);
  std::array<uint8_t, kMaxRegisters> slot_of;
  slot_of.fill(kNoSlot);

  for (const Link& link : links_) {
    const Operands operands = link.view(0);
    const Call link_call(registers.data(), operands);
    bool reads_fused = false;
    bool reads_large = false;
    bool keeps_dtype = true;
    for (const uint32_t index : link.operands) {
      const Value& value = registers[index];
      reads_fused = reads_fused || (index >= argument_count_ && value.is_none());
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
      const Value& value = index < argument_count_ ? call[index] : registers[index];
      if (slot_of[index] == kNoSlot && value.is_tensor()) slot_of[index] = expression(value.to_tensor()).slot;
      slots[i] = slot_of[index];
    }
    PointwiseArguments arguments(expression, link_call, slots, link.rule->operands, dtype);
    slot_of[link.result] = link.rule->formula(arguments).slot;
  }

  if (!registers.back().is_none()) {
    call.result() = std::move(registers.back());
    return true;
  }
  // These copies would keep a dead argument from being reused.
  std::fill_n(registers.begin(), argument_count_, Value());
  evaluate_for_call(expression, {&expression, slot_of[links_.back().result]}, dtype, call);
  return true;
}

void PointwiseChain::run_one_by_one(Call call) const {
  ValueList registers = make_registers(call);
  for (const Link& link : links_) {
    const Operands operands = link.view(link.last_uses);
    const Call link_call(registers.data(), operands);
    try {
      link.op->run(link_call);
    } catch (const Error& error) {
      fail("{}\n  in operator {}({}){}, fused with its neighbours", error.what(), link.op->schema().full_name(),
           describe_operands(link_call), link.source);
    }
    for (size_t i = 0; i < link.operands.size(); ++i) {
      if (((link.last_uses >> i) & 1U) != 0) registers[link.operands[i]] = Value();
    }
  }
  call.result() = std::move(registers.back());
}

void PointwiseChain::run(Call call) const {
  MODELRUN_CHECK(call.argument_count() == argument_count_, "the chain takes {} arguments", argument_count_);
  bool finished = false;
  try {
    finished = run_fused(call);
  } catch (const Error&) {
    // Checks come before any write. The operators themselves now say which of them refuses its operands.
    finished = false;
  }
  if (!finished) run_one_by_one(call);
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "modelrun::pointwise_chain(Any chain, ...) -> Tensor",
      [](Call call) { call[0].to_opaque<PointwiseChain>().run(call); }, kAnyDevice);
}

}  // namespace modelrun
