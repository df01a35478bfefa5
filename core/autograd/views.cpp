#include "core/autograd/views.h"

#include <modelrun/tensor_math.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"

namespace modelrun::autograd {
namespace {

/// Where a tensor's elements lie, counted from the first element of the tensor that it views.
struct Placement {
  Placement(const Tensor& tensor, const Tensor& origin)
      : sizes(tensor.sizes()),
        strides(tensor.strides()),
        offset(tensor.numel() == 0 ? 0 : tensor.storage_offset() - origin.storage_offset()) {}

  Tensor in(const Tensor& memory) const { return memory.as_strided(sizes, strides, offset); }

  /// False only if no two elements can lie in one place.
  bool may_overlap() const {
    std::vector<std::pair<int64_t, int64_t>> dims;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (sizes[dim] == 0) return false;
      if (sizes[dim] > 1) dims.emplace_back(strides[dim], sizes[dim]);
    }
    std::ranges::sort(dims);
    int64_t extent = 1;
    for (const auto& [stride, size] : dims) {
      if (stride < extent) return true;
      extent += stride * (size - 1);
    }
    return false;
  }

  Tensor zeroed_memory(const Tensor& like) const {
    return zeros({storage_extent(sizes, strides)}, like.dtype(), like.device());
  }

  Shape sizes;
  Shape strides;
  int64_t offset;
};

bool may_overlap(const Tensor& tensor) { return Placement(tensor, tensor).may_overlap(); }

class ViewNode final : public Node {
 public:
  ViewNode(const Tensor& view, const Tensor& parent) : view_(view, parent), parent_(parent, parent) {}

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) override {
    Tensor gradient = gradients[0];
    // An expanded dimension is summed. Any other overlap, as of unfold(), is added up element by element.
    Placement view = view_;
    for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
      if (view.strides[dim] != 0 || view.sizes[dim] < 2) continue;
      gradient = op<"aten::sum.dim_IntList">(gradient, Shape{static_cast<int64_t>(dim)}, true);
      view.sizes[dim] = 1;
    }
    const Tensor memory = parent_.zeroed_memory(gradient);
    if (view.may_overlap()) {
      const Tensor places = view.in(arange(memory.numel(), DType::Int64, memory.device()));
      invoke<"aten::index_add_">(memory, 0, places.reshape({-1}), gradient.reshape({-1}));
    } else {
      view.in(memory).copy_(gradient);
    }
    return {parent_.in(memory)};
  }

  std::string name() const override { return "a view"; }

 private:
  Placement view_;
  Placement parent_;
};

/// A base after a write to a view of it. Its inputs are the base before the write, and what was written.
class PartialWriteNode final : public Node {
 public:
  PartialWriteNode(const Tensor& view, const Tensor& base) : view_(view, base), base_(base, base) {}

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) override {
    const Tensor memory = base_.zeroed_memory(gradients[0]);
    base_.in(memory).copy_(gradients[0]);
    const Tensor written = view_.in(memory).clone();
    view_.in(memory).fill_(0);
    return {base_.in(memory), written};
  }

  std::string name() const override { return "a write through a view"; }

 private:
  Placement view_;
  Placement base_;
};

Edge view_edge(const Tensor& view, const Tensor& parent) {
  Edge source = edge_of(parent);
  if (!source) return {};
  Ref<Node> node;
  if (may_overlap(parent)) {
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
