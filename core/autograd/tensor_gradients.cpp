#include <modelrun/autograd.h>

#include "core/autograd/views.h"
#include "core/base/check.h"

namespace modelrun {

bool Tensor::requires_grad() const { return static_cast<bool>(autograd::edge_of(*this)); }

const Tensor& Tensor::set_requires_grad(bool wanted) const {
  if (wanted == requires_grad()) return *this;
  if (!wanted) {
    MODELRUN_CHECK(autograd::leaf_of(*this) != nullptr,
                   "you can only change requires_grad flags of leaf variables: use detach()");
    state_->autograd = {};
    return *this;
  }
  MODELRUN_CHECK(autograd::is_differentiable(dtype()),
                 "only Tensors of floating point and complex dtype can require gradients, not {}", dtype());
  // A leaf is its own base, even when it was made as a view.
  Ref<autograd::History> history = make_ref<autograd::History>();
  history->edge = {make_ref<autograd::Leaf>(*this)};
  history->owns_leaf = true;
  state_->autograd = std::move(history);
  return *this;
}

void Tensor::backward(const Tensor& seed, bool retain_graph, bool create_graph) const {
  modelrun::backward({*this}, {.seeds = {seed}, .retain_graph = retain_graph, .create_graph = create_graph});
}

Tensor Tensor::grad() const {
  autograd::Leaf* leaf = autograd::leaf_of(*this);
  return leaf != nullptr ? leaf->total() : Tensor();
}

void Tensor::zero_grad() const {
  if (autograd::Leaf* leaf = autograd::leaf_of(*this)) leaf->zero();
}

bool is_leaf(const Tensor& tensor) { return !tensor.requires_grad() || autograd::leaf_of(tensor) != nullptr; }

void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& leaves, GradOptions options) {
  std::vector<Tensor> distinct;
  for (const Tensor& leaf : leaves) {
    MODELRUN_CHECK(leaf.defined() && autograd::leaf_of(leaf) != nullptr,
                   "only a leaf that requires a gradient can be given one");
    if (std::ranges::none_of(distinct, [&](const Tensor& seen) { return seen.is_same(leaf); }))
      distinct.push_back(leaf);
  }
  options.allow_unused = true;
  const std::vector<Tensor> gradients = grad(outputs, distinct, options);
  for (size_t index = 0; index < distinct.size(); ++index) {
    if (gradients[index].defined()) distinct[index].backward(gradients[index], false, options.create_graph);
  }
}

void set_grad(const Tensor& leaf, const Tensor& gradient) {
  autograd::Leaf* node = autograd::leaf_of(leaf);
  if (node == nullptr && !gradient.defined()) return;
  MODELRUN_CHECK(node != nullptr, "only a leaf that requires a gradient can be given one");
  MODELRUN_CHECK(!gradient.defined() || (gradient.sizes() == leaf.sizes() && gradient.dtype() == leaf.dtype()),
                 "a gradient must be {} as its tensor is, not {}", Value(leaf).repr(), Value(gradient).repr());
  node->set_total(gradient.defined() ? gradient.detach() : gradient);
}

}  // namespace modelrun
