#include "core/autograd/views.h"

#include <modelrun/tensor_math.h>

#include "core/autograd/placement.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"

namespace modelrun::autograd {
namespace {

/// A view of complex numbers as pairs of reals, or the other way round, is followed in the reals.
Tensor in_reals(const Tensor& tensor) { return is_complex(tensor.dtype()) ? op<"aten::view_as_real">(tensor) : tensor; }

/// A view of all its parent's elements, where they are.
class AliasNode final : public Node {
 public:
  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) override {
    return gradients;
  }
  std::string name() const override { return "a view"; }
};

class ViewNode final : public Node {
 public:
  ViewNode(const Tensor& view, const Tensor& parent)
      : changes_dtype_(view.dtype() != parent.dtype()),
        is_parent_complex_(is_complex(parent.dtype())),
        view_(view, parent, changes_dtype_),
        parent_(parent, parent, changes_dtype_) {}

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) override {
    if (!changes_dtype_) return {pass_back(std::move(gradients[0]))};
    const Tensor reals = pass_back(in_reals(gradients[0]));
    return {is_parent_complex_ ? op<"aten::view_as_complex">(reals.clone().contiguous()) : reals};
  }

  bool add_into(const Tensor& total, const Tensor& gradient) override {
    if (changes_dtype_ || view_.may_overlap()) return false;
    const std::optional<Tensor> part = view_.part_of(total, parent_);
    if (part) invoke<"aten::add_.Tensor">(*part, gradient);
    return part.has_value();
  }

  std::string name() const override { return "a view"; }
  const Operator* observed_as() const override { return &get_operator("aten::as_strided"); }

 private:
  Tensor pass_back(Tensor gradient) const {
    // An expanded dimension is summed. Any other overlap, as of unfold(), is added up element by element.
    Placement view = view_;
    Shape expanded;
    for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
      if (view.strides[dim] != 0 || view.sizes[dim] < 2) continue;
      expanded.push_back(static_cast<int64_t>(dim));
      view.sizes[dim] = 1;
    }
    if (!expanded.empty()) gradient = op<"aten::sum.dim_IntList">(gradient, expanded, true);
    if (std::optional<Tensor> whole = view.as_whole(gradient, parent_)) return std::move(*whole);

    Tensor total = parent_.dense_like(gradient).fill_(0);
    if (gradient.numel() == 0) return total;
    if (const std::optional<Tensor> part = view.may_overlap() ? std::nullopt : view.part_of(total, parent_)) {
      part->copy_(gradient);
      return total;
    }
    const Tensor memory = parent_.zeroed_memory(gradient);
    MODELRUN_CHECK(view.offset >= 0 && view.offset + storage_extent(view.sizes, view.strides) <= memory.numel(),
                   "cannot differentiate a view that reaches outside the tensor that it was made from");
    const Tensor places = view.in(arange(memory.numel(), DType::Int64, memory.device()));
    invoke<"aten::index_add_">(memory, 0, places.reshape({-1}), gradient.reshape({-1}));
    return parent_.in(memory);
  }

  bool changes_dtype_;
  bool is_parent_complex_;
  Placement view_;
  Placement parent_;
};

/// A base after a write to a view of it. Its inputs are the base before the write, and what was written.
class PartialWriteNode final : public Node {
 public:
  PartialWriteNode(const Tensor& view, const Tensor& base)
      : changes_dtype_(view.dtype() != base.dtype()),
        view_(view, base, changes_dtype_),
        base_(base, base, changes_dtype_) {}

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override {
    const bool is_base_complex = is_complex(gradients[0].dtype());
    const Tensor gradient = changes_dtype_ ? in_reals(gradients[0]) : gradients[0];
    const std::optional<Tensor> part = changes_dtype_ ? std::nullopt : view_.part_of(gradient, base_);
    if (part && !wanted[0]) return {Tensor(), *part};
    const Tensor memory = base_.zeroed_memory(gradient);
    base_.in(memory).copy_(gradient);
    std::vector<Tensor> passed_on{base_.in(memory), part ? *part : view_.in(memory).clone().contiguous()};
    view_.in(memory).fill_(0);
    Tensor& pairs = passed_on[is_base_complex ? 0 : 1];
    if (changes_dtype_) pairs = op<"aten::view_as_complex">(pairs);
    return passed_on;
  }

  std::string name() const override { return "a write through a view"; }
  const Operator* observed_as() const override { return &get_operator("aten::as_strided_scatter"); }

 private:
  bool changes_dtype_;
  Placement view_;
  Placement base_;
};

Edge view_edge(const Tensor& view, const Tensor& parent) {
  Edge source = edge_of(parent);
  if (!source) return {};
  Ref<Node> node;
  if (view.sizes() == parent.sizes() && view.strides() == parent.strides() &&
      view.storage_offset() == parent.storage_offset() && view.dtype() == parent.dtype()) {
    node = make_ref<AliasNode>();
  } else if (may_overlap(parent)) {
    node = make_ref<Refusal>("cannot differentiate a view of a tensor whose elements share memory: clone() it first");
  } else {
    node = make_ref<ViewNode>(view, parent);
  }
  node->inputs = {std::move(source)};
  node->outputs.emplace_back(view);
  return {node};
}

uint64_t writes_to(const Tensor& base) { return history_of(base) != nullptr ? history_of(base)->writes : 0; }

Tensor base_of(const Tensor& tensor) {
  const History* history = history_of(tensor);
  return history != nullptr && history->base.defined() ? history->base : tensor;
}

}  // namespace

Edge edge_of(const Tensor& tensor) {
  History* history = history_of(tensor);
  if (history == nullptr) return {};
  if (history->base.defined() && history->writes != writes_to(history->base)) {
    history->edge = view_edge(tensor, history->base);
    history->writes = writes_to(history->base);
  }
  return history->edge;
}

void attach_view(const Tensor& view, const Tensor& parent) {
  const Tensor base = base_of(parent);
  // Strides cannot say which of an expanded parent's equal elements is meant, but the base has each only once.
  const bool bypasses = !base.is_same(parent) && may_overlap(parent);
  if (bypasses) history_of(parent)->is_bypassed = true;
  Edge edge = view_edge(view, bypasses ? base : parent);
  History& history = ensure_history(view);
  history.edge = std::move(edge);
  history.base = base;
  history.writes = writes_to(base);
}

void attach_rebinding(const Tensor& target, const Tensor& before) {
  MODELRUN_CHECK(target.storage() == before.storage(),
                 "cannot differentiate a view of a tensor whose elements share memory: clone() it first");
  history_of(target)->edge = view_edge(target, before);
}

void check_recordable_write(const Tensor& target) {
  const Tensor base = base_of(target);
  MODELRUN_CHECK(leaf_of(base) == nullptr, "{}a leaf tensor that requires grad is being used in an in-place operation",
                 base.is_same(target) ? "" : "a view of ");
  MODELRUN_CHECK(base.requires_grad() || base.storage()->is_unique() || base.nbytes() == base.storage()->size(),
                 "cannot record an in-place write to a view that was made while no gradient was being recorded");
}

void attach_write(const Tensor& target, Edge edge) {
  const Tensor base = base_of(target);
  if (!base.is_same(target)) {
    const Ref<Node> node = make_ref<PartialWriteNode>(target, base);
    node->inputs = {edge_of(base), std::move(edge)};
    node->outputs.emplace_back(base);
    edge = {node};
  }
  History& history = ensure_history(base);
  history.edge = std::move(edge);
  ++history.writes;
}

}  // namespace modelrun::autograd
