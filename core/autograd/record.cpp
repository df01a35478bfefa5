#include "core/autograd/record.h"

#include <modelrun/containers.h>

#include <algorithm>

#include "core/autograd/custom_gradient.h"
#include "core/autograd/formulas.h"
#include "core/autograd/views.h"
#include "core/base/check.h"
#include "core/dispatch/dispatch.h"

namespace modelrun::autograd {
namespace {

class OperatorNode final : public Node {
 public:
  OperatorNode(const Operator& op, const Rule* rule) : op_(op), rule_(rule) {}

  /// Before the kernel runs. What it overwrites is copied, for formulas that need the old value.
  void save_arguments(Call call) {
    for (size_t index = 0; index < call.argument_count(); ++index) {
      const bool is_written = index < 64 && ((op_.written_arguments() >> index) & 1U) != 0 && call[index].is_tensor();
      arguments_.emplace_back(is_written && keeps(index) ? call[index].to_tensor().clone() : call[index], keeps(index));
    }
  }

  void save_results(Call call) {
    for (size_t index = 0; index < call.result_count(); ++index) {
      const SavedValue& saved = results_.emplace_back(call.result(index), keeps(call.argument_count() + index));
      outputs.insert(outputs.end(), saved.forms().begin(), saved.forms().end());
    }
  }

  void refuse(std::string reason) { refusal_ = std::move(reason); }

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override {
    MODELRUN_CHECK(refusal_.empty(), "{}", refusal_);
    Backward backward(op_, arguments_, results_, std::move(gradients), wanted);
    if (rule_ != nullptr) {
      rule_->formula(backward);
    } else {
      apply_custom_gradient(backward);
    }
    return backward.take_gradients();
  }

  void release_saved() override {
    std::ranges::for_each(arguments_, &SavedValue::release);
    std::ranges::for_each(results_, &SavedValue::release);
  }

  std::string name() const override { return op_.schema().full_name(); }

 private:
  bool keeps(size_t place) const {
    return rule_ != nullptr || (op_.gradient() != nullptr && saves(op_.schema(), *op_.gradient(), place));
  }

  const Operator& op_;
  const Rule* rule_;
  std::vector<SavedValue> arguments_;
  std::vector<SavedValue> results_;
  std::string refusal_;
};

bool is_differentiable(const Tensor& tensor) { return is_floating(tensor.dtype()) || is_complex(tensor.dtype()); }

bool is_generic(const Type& type) {
  return type.kind() == TypeKind::Any || type.kind() == TypeKind::Variable || type.kind() == TypeKind::Function ||
         std::ranges::any_of(type.elements(), is_generic);
}

/// Containers and function values pass tensors along as they are, with their histories.
bool only_passes_values(const Operator& op) {
  const Schema& schema = op.schema();
  const auto is_tensor = [](const Argument& argument) { return argument.type.kind() == TypeKind::Tensor; };
  return op.is_built_in() && std::ranges::none_of(schema.arguments, is_tensor) &&
         std::ranges::none_of(schema.returns, is_tensor) &&
         (schema.variadic_arguments || std::ranges::any_of(schema.arguments, is_generic, &Argument::type));
}

std::vector<Tensor> tensor_arguments(Call call) {
  std::vector<Tensor> tensors;
  for (size_t index = 0; index < call.argument_count(); ++index) {
    for_each_tensor(call[index], [&](const Tensor& tensor) { tensors.push_back(tensor); });
  }
  return tensors;
}

std::vector<Tensor> written_tensors(const Operator& op, Call call) {
  std::vector<Tensor> tensors;
  for (size_t index = 0; index < op.schema().arguments.size(); ++index) {
    if (op.schema().arguments[index].is_written() && call[index].is_tensor())
      tensors.push_back(call[index].to_tensor());
  }
  return tensors;
}

const Tensor* find_same(const std::vector<Tensor>& tensors, const Tensor& wanted) {
  const auto found = std::ranges::find_if(tensors, [&](const Tensor& each) { return each.is_same(wanted); });
  return found == tensors.end() ? nullptr : &*found;
}

/// The argument that a built-in operator's result is a view of, if any. `position` is the result's among the others,
/// since an operator such as broadcast_tensors() returns views of arguments that may share a storage.
const Tensor* find_parent(const std::vector<Tensor>& arguments, const Tensor& result, size_t position) {
  const auto is_parent = [&](const Tensor& each) {
    return each.storage() == result.storage() && each.dtype() == result.dtype();
  };
  if (position < arguments.size() && is_parent(arguments[position])) return &arguments[position];
  const auto found = std::ranges::find_if(arguments, is_parent);
  return found == arguments.end() ? nullptr : &*found;
}

/// A custom operator may return an argument, or one tensor twice, and each result needs a history of its own.
void give_results_own_handles(Call call, const std::vector<Tensor>& written) {
  const auto own = [&](const Value& value) {
    return value.is_tensor() && find_same(written, value.to_tensor()) == nullptr ? value.to_tensor().detach() : value;
  };
  for (size_t index = 0; index < call.result_count(); ++index) {
    Value& result = call.result(index);
    if (result.is_list()) result = Value::list(result.to_list().items);
    if (result.is_list()) std::ranges::transform(result.items(), result.to_list().items.begin(), own);
    result = own(result);
  }
}

Ref<OperatorNode> start_node(const Operator& op, const Rule* rule, const std::vector<Tensor>& arguments) {
  // The edges first: bringing a view's up to date makes a node, which must be older than this one.
  std::vector<Edge> edges;
  edges.reserve(arguments.size());
  for (const Tensor& argument : arguments) edges.push_back(edge_of(argument));
  Ref<OperatorNode> node = make_ref<OperatorNode>(op, rule);
  node->inputs = std::move(edges);
  if (rule == nullptr && op.gradient() == nullptr)
    node->refuse(fmt::format("the operator {} has no gradient", node->name()));
  if (std::ranges::any_of(arguments, [](const Tensor& each) { return is_complex(each.dtype()); })) {
    node->refuse("gradients of complex tensors are not supported");
  }
  return node;
}

void attach_results(const Operator& op, Call call, const Ref<OperatorNode>& node, const std::vector<Tensor>& arguments,
                    std::vector<Tensor> written) {
  size_t position = 0;
  const auto attach = [&](const Tensor& result) {
    const Edge edge{node, position++};
    if (!is_differentiable(result)) return;
    if (node && is_complex(result.dtype())) node->refuse("gradients of complex tensors are not supported");
    if (std::erase_if(written, [&](const Tensor& each) { return each.is_same(result); }) > 0) {
      if (node) attach_write(result, edge);
    } else if (history_of(result) != nullptr || find_same(arguments, result) != nullptr) {
      return;
    } else if (const Tensor* parent = op.is_built_in() ? find_parent(arguments, result, edge.output) : nullptr) {
      attach_view(result, *parent);
    } else if (node) {
      ensure_history(result).edge = edge;
    }
  };
  for (size_t index = 0; index < call.result_count(); ++index) for_each_tensor(call.result(index), attach);
  if (!node) return;
  for (const Tensor& target : written) {
    if (!is_differentiable(target)) continue;
    const Ref<Node> refusal = make_ref<Refusal>(
        fmt::format("{} has no gradient for a tensor that it writes but does not return", node->name()));
    refusal->inputs = node->inputs;
    refusal->outputs.emplace_back(target);
    attach_write(target, {refusal});
  }
}

}  // namespace

bool is_in_use() { return History::live_count.load(std::memory_order_relaxed) != 0; }

RecordingScope::RecordingScope() : history_(make_ref<History>()) {}

void record_view(const Tensor& view, const Tensor& parent) {
  if (is_grad_enabled()) attach_view(view, parent);
}

bool run_recorded(const Operator& op, Call call) {
  if (!is_in_use() || !is_grad_enabled() || only_passes_values(op)) return false;
  const std::vector<Tensor> arguments = tensor_arguments(call);
  if (arguments.empty()) return false;
  const Rule* rule = op.is_built_in() ? find_rule(op) : nullptr;
  if (rule != nullptr && rule->kind == Rule::Kind::Transparent) return false;
  const bool is_constant = rule != nullptr && rule->kind == Rule::Kind::Constant;
  const std::vector<Tensor> written = written_tensors(op, call);

  // Even with no node, views are noted: a tensor that requires a gradient may yet be written through one.
  Ref<OperatorNode> node;
  if (!is_constant && std::ranges::any_of(arguments, &Tensor::requires_grad)) {
    std::ranges::for_each(written, check_recordable_write);
    node = start_node(op, rule, arguments);
  }
  {
    const NoGradGuard no_grad;
    if (node) node->save_arguments(call);
    op.run_kernel(call);
  }
  if (is_constant) return true;
  if (node && !op.is_built_in()) give_results_own_handles(call, written);
  if (node) node->save_results(call);
  attach_results(op, call, node, arguments, written);
  return true;
}

}  // namespace modelrun::autograd
