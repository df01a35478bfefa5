#include "ops/gradients/lazy.h"

#include <modelrun/grad_mode.h>

#include "core/autograd/graph.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/layout.h"
#include "ops/pointwise/pointwise.h"

namespace modelrun::autograd {

struct Lazy::Node final : RefCounted {
  /// Null once `value` is known.
  const Operator* op = nullptr;
  std::vector<Lazy> operands;
  Value value;
  Shape sizes;
  /// Float32 or Float64. A comparison computes in it too, and gives bools only if it is stored.
  DType compute = DType::Float32;
  bool is_bool = false;
  /// During evaluate(): how many nodes and results still read it.
  int uses = 0;
};

/// One pass over memory, which ends in a given node.
class Lazy::Fusion {
 public:
  /// Takes in each operand that nothing outside the pass reads, while there is room.
  Fusion(Node& last, bool is_final) : is_final_(is_final), members_{&last} {
    reserve(last);
    for (size_t next = 0; next < members_.size(); ++next) {
      for (const Lazy& operand : members_[next]->operands) {
        Node& node = operand.node();
        // Fused, work on a small tensor would be repeated for every element that it is broadcast to.
        const bool fits = node.op != nullptr && node.compute == last.compute && node.sizes == last.sizes;
        if (fits && !is_member(node) && uses_inside(node) == node.uses && reserve(node)) members_.push_back(&node);
      }
    }
  }

  void run() {
    for (const Node* member : members_) {
      for (const Lazy& operand : member->operands) {
        if (operand.node().op != nullptr && !is_member(operand.node())) Fusion(operand.node(), is_final_).run();
      }
    }
    Node& last = *members_.front();
    Expression expression(last.compute);
    std::vector<std::pair<const Node*, uint8_t>> slots;
    const auto slot_of = [&](const Node& node) {
      const auto found = std::ranges::find(slots, &node, &decltype(slots)::value_type::first);
      return found != slots.end() ? found->second
                                  : slots.emplace_back(&node, expression(node.value.to_tensor()).slot).second;
    };
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      const uint8_t slot = emit(expression, **member, slot_of).slot;
      slots.emplace_back(*member, slot);
    }
    for (const Node* member : members_) {
      for (const Lazy& operand : member->operands) --operand.node().uses;
    }
    const DType dtype = last.is_bool ? DType::Bool : last.compute;
    const Expression::Layout layout = expression.layout();
    const auto spent =
        std::ranges::find_if(slots, [&](const auto& slot) { return is_spent(*slot.first, layout, dtype); });
    const Tensor out = spent != slots.end() ? spent->first->value.to_tensor()
                                            : empty_strided(layout.sizes, layout.strides, dtype, layout.device);
    expression.evaluate_into({&expression, slots.back().second}, out);
    last.value = out;
    last.op = nullptr;
    last.operands.clear();
  }

 private:
  /// What a formula sees of an operand that the same pass computes.
  static const Tensor& stand_in(bool is_bool) {
    static const auto* const tensors = new std::array{empty({0}), empty({0}, DType::Bool)};
    return (*tensors)[is_bool ? 1 : 0];
  }

  static Term emit(Expression& expression, const Node& node, FunctionRef<uint8_t(const Node&)> slot_of) {
    ValueList registers;
    PointwiseArguments::Slots slots;
    slots.fill(PointwiseArguments::kNoSlot);
    for (const Lazy& operand : node.operands) {
      const Node& source = operand.node();
      if (operand.is_tensor()) slots[registers.size()] = slot_of(source);
      registers.push_back(source.op != nullptr ? stand_in(source.is_bool) : source.value);
    }
    Term result{};
    call_on(registers, registers.size(), [&](Call call) {
      const PointwiseRule& rule = *find_pointwise_rule(*node.op);
      PointwiseArguments arguments(expression, call, slots, rule.operands, node.compute);
      result = rule.formula(arguments);
    });
    return result;
  }

  /// Whether the result can take the place of an input that nothing will read again.
  bool is_spent(const Node& input, const Expression::Layout& layout, DType dtype) const {
    if (!is_final_ || input.uses != 0 || !input.value.is_tensor()) return false;
    const Tensor& tensor = input.value.to_tensor();
    return is_private(tensor) && tensor.dtype() == dtype && tensor.device() == layout.device &&
           tensor.sizes() == layout.sizes && tensor.strides() == layout.strides;
  }

  bool is_member(const Node& node) const { return std::ranges::find(members_, &node) != members_.end(); }

  int uses_inside(const Node& node) const {
    int count = 0;
    for (const Node* member : members_) {
      for (const Lazy& operand : member->operands) count += &operand.node() == &node ? 1 : 0;
    }
    return count;
  }

  /// Counts the steps and inputs that the node adds, by writing it out alone. False if they do not fit.
  bool reserve(const Node& node) {
    Expression alone(node.compute);
    const Term result = emit(alone, node, [&](const Node& /*operand*/) { return alone(stand_in(false)).slot; });
    const size_t steps = result.slot < kMaxProgramInputs ? 0 : result.slot - kMaxProgramInputs + 1;
    // The node itself is no longer an input.
    const size_t inputs = alone(Scalar(0)).slot - size_t{1};
    if (steps_ + steps > kMaxProgramSteps || inputs_ + inputs > kMaxProgramInputs) return false;
    steps_ += steps;
    inputs_ += inputs;
    return true;
  }

  bool is_final_;
  /// Each comes after all that read it.
  std::vector<Node*> members_;
  size_t steps_ = 0;
  size_t inputs_ = 1;
};

namespace {

/// The dtype in which the call can be part of an expression, with the result that it would give alone.
std::optional<DType> fused_dtype(const Operator& op, std::span<const Lazy> operands) {
  const PointwiseRule* rule = find_pointwise_rule(op);
  if (rule == nullptr || is_grad_enabled() || op.written_arguments() != 0 || (rule->accepts & kFloats) == 0 ||
      rule->promotion == Promotion::Double || rule->promotion == Promotion::Complex) {
    return std::nullopt;
  }
  std::optional<DType> dtype;
  for (size_t index = 0; index < operands.size(); ++index) {
    const Lazy& operand = operands[index];
    if (operand.is_tensor() ? is_complex(operand.dtype()) : operand.value().is_complex()) return std::nullopt;
    const bool decides = ((rule->operands >> index) & 1U) != 0 && operand.is_tensor() && !operand.sizes().empty();
    if (!decides || !is_floating(operand.dtype())) continue;
    if (is_half(operand.dtype()) || dtype.value_or(operand.dtype()) != operand.dtype()) return std::nullopt;
    dtype = operand.dtype();
  }
  return dtype;
}

}  // namespace

Lazy::Lazy(Value value) : node_(make_ref<Node>()) { node().value = std::move(value); }

Lazy::Node& Lazy::node() const { return static_cast<Node&>(*node_); }

Lazy Lazy::call(const Operator& op, std::vector<Lazy> operands) {
  const std::vector<Argument>& declared = op.schema().arguments;
  while (operands.size() < declared.size()) operands.emplace_back(declared[operands.size()].default_value.value());
  if (std::ranges::none_of(operands, &Lazy::is_tensor)) {
    const Scalar number = operands[0].value().to_scalar();
    operands[0] = full({}, number, number.is_complex() ? DType::Complex128 : DType::Float64);
  }
  const std::optional<DType> dtype = fused_dtype(op, operands);
  if (!dtype) {
    evaluate(operands);
    ValueList arguments;
    for (const Lazy& operand : operands) arguments.push_back(operand.value());
    return op(arguments);
  }
  Lazy result{Value()};
  Node& node = result.node();
  for (const Lazy& operand : operands) {
    if (operand.is_tensor() && operand.sizes() != node.sizes) node.sizes = broadcast_sizes(node.sizes, operand.sizes());
  }
  node.op = &op;
  node.operands = std::move(operands);
  node.compute = *dtype;
  node.is_bool = find_pointwise_rule(op)->result == ResultKind::Bool;
  return result;
}

void Lazy::evaluate(std::span<const Lazy> results, bool is_final) {
  // Holding the nodes would keep every intermediate tensor alive, so the counts are cleared before and not after.
  std::vector<Node*> pending;
  const auto reach = [&](const Lazy& each) {
    each.node().uses = 0;
    if (each.node().op != nullptr && std::ranges::find(pending, &each.node()) == pending.end())
      pending.push_back(&each.node());
  };
  std::ranges::for_each(results, reach);
  for (size_t next = 0; next < pending.size(); ++next) std::ranges::for_each(pending[next]->operands, reach);
  for (const Node* node : pending) {
    for (const Lazy& operand : node->operands) ++operand.node().uses;
  }
  for (const Lazy& result : results) ++result.node().uses;
  for (const Lazy& result : results) {
    if (result.node().op != nullptr) Fusion(result.node(), is_final).run();
  }
}

bool Lazy::is_tensor() const { return node().op != nullptr || node().value.is_tensor(); }

bool Lazy::is_none() const { return node().op == nullptr && node().value.is_none(); }

const Shape& Lazy::sizes() const { return node().op != nullptr ? node().sizes : tensor().sizes(); }

DType Lazy::dtype() const {
  return node().op == nullptr ? tensor().dtype() : node().is_bool ? DType::Bool : node().compute;
}

std::optional<std::pair<Lazy, Lazy>> Lazy::factors() const {
  static const Operator& product = get_operator("aten::mul.Tensor");
  const std::vector<Lazy>& operands = node().operands;
  if (node().op != &product || !std::ranges::all_of(operands, &Lazy::is_tensor)) return std::nullopt;
  return std::pair(operands[0], operands[1]);
}

const Value& Lazy::value() const {
  if (node().op != nullptr) evaluate({this, 1});
  return node().value;
}

std::optional<double> Lazy::number() const {
  const Value& value = node().value;
  return value.is_scalar() && !value.is_complex() ? std::optional(value.to_double()) : std::nullopt;
}

Lazy Lazy::add(const Lazy& a, const Lazy& b) {
  return a.number() && b.number() ? Lazy(*a.number() + *b.number()) : lazy<"aten::add.Tensor">(a, b);
}

Lazy Lazy::subtract(const Lazy& a, const Lazy& b) {
  return a.number() && b.number() ? Lazy(*a.number() - *b.number()) : lazy<"aten::sub.Tensor">(a, b);
}

Lazy Lazy::multiply(const Lazy& a, const Lazy& b) {
  if (a.number() && b.number()) return *a.number() * *b.number();
  if (a.number() == 1.0 || b.number() == 1.0) return a.number() ? b : a;
  return lazy<"aten::mul.Tensor">(a, b);
}

Lazy Lazy::divide(const Lazy& a, const Lazy& b) {
  if (a.number() && b.number()) return *a.number() / *b.number();
  return b.number() == 1.0 ? a : lazy<"aten::div.Tensor">(a, b);
}

}  // namespace modelrun::autograd
