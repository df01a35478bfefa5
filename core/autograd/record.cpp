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
    uint64_t wanted = 0;
    for (size_t index = 0; index < call.argument_count(); ++index) {
      for_each_tensor(call[index], [&](const Tensor& each) { wanted |= each.requires_grad() ? bit(index) : 0; });
    }
    kept_ = rule_ != nullptr ? rule_->saves(call, wanted) : 0;
    arguments_.reserve(call.argument_count());
    for (size_t index = 0; index < call.argument_count(); ++index) {
      const bool is_kept = (kept_ & bit(index)) != 0 || is_named_by_user(index);
      const bool is_written = (op_.written_arguments() & bit(index)) != 0 && call[index].is_tensor();
      arguments_.emplace_back(is_written && is_kept ? call[index].to_tensor().clone() : call[index], is_kept);
    }
  }

  void save_results(Call call) {
    // Batch norm updates its statistics, although its schema does not say so.
    for (size_t index = 0; index < arguments_.size() && op_.written_arguments() == 0; ++index)
      arguments_[index].accept_writes();
    for (size_t index = 0; index < call.result_count(); ++index) {
      const bool is_kept = (kept_ & kResults) != 0 || is_named_by_user(call.argument_count() + index);
      const SavedValue& saved = results_.emplace_back(call.result(index), is_kept);
      outputs.insert(outputs.end(), saved.forms().begin(), saved.forms().end());
    }
  }

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override {
    MODELRUN_CHECK(rule_ != nullptr ? rule_->kind != Rule::Kind::Undefined : op_.gradient() != nullptr,
                   "the operator {} has no gradient", name());
    if (!is_grad_enabled()) return run_formula({op_, arguments_, results_, std::move(gradients), wanted});
    std::vector<Edge> own;
    own.reserve(outputs.size());
    for (size_t output = 0; output < outputs.size(); ++output) own.push_back({Ref<Node>::share(*this), output});
    return run_formula({op_, with_edges(arguments_, inputs), with_edges(results_, own), std::move(gradients), wanted});
  }

  void release_saved() override {
    std::ranges::for_each(arguments_, &SavedValue::release);
    std::ranges::for_each(results_, &SavedValue::release);
  }

  std::string name() const override { return op_.schema().full_name(); }
  const Operator* observed_as() const override { return &op_; }

 private:
  static std::vector<SavedValue> with_edges(const std::vector<SavedValue>& values, std::span<const Edge> edges) {
    std::vector<SavedValue> copies;
    for (const SavedValue& value : values) {
      copies.push_back(value.with_edges(edges));
      edges = edges.subspan(value.forms().size());
    }
    return copies;
  }

  bool is_named_by_user(size_t place) const {
    return op_.gradient() != nullptr && saves(op_.schema(), *op_.gradient(), place);
  }

  std::vector<Tensor> run_formula(Backward backward) const {
    if (rule_ == nullptr) {
      apply_custom_gradient(backward);
    } else if (rule_->is_holomorphic) {
      // The formula multiplies by the derivative, and PyTorch's convention by its conjugate.
      backward.conjugate_incoming();
      rule_->formula(backward);
      backward.conjugate_outgoing();
    } else {
      rule_->formula(backward);
    }
    return backward.take_gradients();
  }

  const Operator& op_;
  const Rule* rule_;
  uint64_t kept_ = 0;
  std::vector<SavedValue> arguments_;
  std::vector<SavedValue> results_;
};

bool is_differentiable(const Tensor& tensor) { return autograd::is_differentiable(tensor.dtype()); }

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
    const auto as_complex = [](const Tensor& x) { return promote_types(x.dtype(), DType::Complex64); };
    const bool changes_kind = is_complex(each.dtype()) != is_complex(result.dtype()) && is_differentiable(each);
    return each.storage() == result.storage() &&
           (each.dtype() == result.dtype() || (changes_kind && as_complex(each) == as_complex(result)));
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

std::vector<Edge> edges_of(const std::vector<Tensor>& tensors) {
  std::vector<Edge> edges;
  edges.reserve(tensors.size());
  for (const Tensor& tensor : tensors) edges.push_back(edge_of(tensor));
  return edges;
}

Ref<OperatorNode> start_node(const Operator& op, const Rule* rule, const std::vector<Tensor>& arguments) {
  // The edges first: bringing a view's up to date makes a node, which must be older than this one.
  std::vector<Edge> edges = edges_of(arguments);
  Ref<OperatorNode> node = make_ref<OperatorNode>(op, rule);
  node->inputs = std::move(edges);
  return node;
}

template <class Replace>
void replace_result_tensors(Call call, const Replace& replace) {
  for (size_t index = 0; index < call.result_count(); ++index) {
    Value& result = call.result(index);
    if (result.is_tensor()) result = replace(result.to_tensor());
    if (!result.is_list()) continue;
    for (Value& item : result.to_list().items) item = item.is_tensor() ? replace(item.to_tensor()) : item;
  }
}

void run_composite(const Operator& op, Call call, const std::vector<Tensor>& arguments) {
  {
    const CompositeScope scope;
    op.run_kernel(call);
  }
  // A path of the kernel that left no record must not make its result pass for a constant.
  const auto is_recorded = [&](size_t index) {
    bool found = false;
    for_each_tensor(call.result(index), [&](const Tensor& each) { found = found || each.requires_grad(); });
    return found;
  };
  for (size_t index = 0; index < call.result_count(); ++index) {
    if (is_recorded(index)) return;
  }
  replace_result_tensors(call, [&](const Tensor& result) {
    if (!is_differentiable(result) || result.numel() == 0 || find_same(arguments, result) != nullptr) return result;
    return refusing_gradient(result, edges_of(arguments),
                             fmt::format("the operator {} has no gradient here", op.schema().full_name()));
  });
}

/// The same memory under a count of writes of its own, so that writing one piece does not spoil what was saved of
/// the next. A weight keeps its storage, through which others watch it.
Tensor counted_apart(const Tensor& piece) {
  const Ref<Storage>& whole = piece.storage();
  if (whole->is_watched() || whole->refuses_writes() || whole->is_exposed()) return piece;
  return {make_ref<Storage>(whole->data(), whole->size(), whole->device(), std::make_shared<Ref<Storage>>(whole)),
          piece.dtype(), piece.sizes(), piece.strides(), piece.storage_offset()};
}

void run_rebinding(const Operator& op, Call call) {
  const Tensor target = call[0].to_tensor();
  MODELRUN_CHECK(leaf_of(target) == nullptr, "a leaf tensor that requires grad is being used in an in-place operation");
  const Tensor before = with_edge(target, edge_of(target));
  {
    const NoGradGuard no_grad;
    op.run_kernel(call);
  }
  attach_rebinding(target, before);
}

void attach_results(const Operator& op, Call call, const Ref<OperatorNode>& node, const std::vector<Tensor>& arguments,
                    std::vector<Tensor> written) {
  size_t position = 0;
  const auto attach = [&](const Tensor& result) {
    const Edge edge{node, position++};
    if (!is_differentiable(result)) return;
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
  if (is_grad_enabled() && is_differentiable(view)) attach_view(view, parent);
}

bool run_recorded(const Operator& op, Call call) {
  if (!is_in_use() || !is_grad_enabled()) return false;
  if (op.gradient() != nullptr && op.gradient()->is_composite()) return false;
  const Rule* rule = op.is_built_in() ? find_rule(op) : nullptr;
  const Rule::Kind kind = rule != nullptr ? rule->kind : Rule::Kind::Formula;
  if (kind == Rule::Kind::Transparent) return false;
  const std::vector<Tensor> arguments = tensor_arguments(call);
  if (arguments.empty()) return false;
  const bool is_constant = kind == Rule::Kind::Constant || kind == Rule::Kind::Detaching ||
                           (kind == Rule::Kind::Discrete && op.written_arguments() == 0);
  const bool is_needed = !is_constant && std::ranges::any_of(arguments, &Tensor::requires_grad);
  if (is_needed && kind == Rule::Kind::Composite) {
    run_composite(op, call, arguments);
    return true;
  }
  if (is_needed && kind == Rule::Kind::Rebinding) {
    run_rebinding(op, call);
    return true;
  }
  const std::vector<Tensor> written = written_tensors(op, call);

  // Even with no node, views are noted: a tensor that requires a gradient may yet be written through one.
  Ref<OperatorNode> node;
  if (is_needed) {
    std::ranges::for_each(written, check_recordable_write);
    node = start_node(op, rule, arguments);
  }
  {
    const NoGradGuard no_grad;
    if (node) node->save_arguments(call);
    op.run_kernel(call);
  }
  if (kind == Rule::Kind::Detaching) arguments[0].state().autograd = {};
  if (is_constant) return true;
  if (kind == Rule::Kind::UnsafeViews) replace_result_tensors(call, counted_apart);
  if (node && !op.is_built_in()) give_results_own_handles(call, written);
  if (node) node->save_results(call);
  attach_results(op, call, node, arguments, written);
  return true;
}

}  // namespace modelrun::autograd
