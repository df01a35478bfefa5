#include "core/autograd/graph.h"

#include <modelrun/tensor_math.h>

#include "core/autograd/placement.h"
#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/layout.h"

namespace modelrun::autograd {
namespace {

constinit std::atomic<uint64_t> nodes_made{0};

}  // namespace

Node::Node() : age(nodes_made.fetch_add(1, std::memory_order_relaxed)), location(SourceScope::current()) {}

std::vector<Tensor> Leaf::apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) {
  const std::scoped_lock lock(mutex_);
  if (total_.defined() && history_of(total_) != nullptr) {
    total_ = total_ + gradients[0];
  } else if (total_.defined()) {
    invoke<"aten::add_.Tensor">(total_, gradients[0]);
  } else {
    // A copy, since the gradient may be the caller's seed, another leaf's, or an expanded view.
    total_ = empty(outputs[0].sizes, outputs[0].dtype, outputs[0].device).copy_(gradients[0]);
  }
  return {};
}

Tensor Leaf::total() {
  const std::scoped_lock lock(mutex_);
  return total_;
}

void Leaf::add_recorded(const Tensor& gradient) {
  const std::scoped_lock lock(mutex_);
  const GradModeGuard recording(true);
  total_ = total_.defined() ? total_ + gradient : gradient.clone();
}

void Leaf::forget_history() {
  const std::scoped_lock lock(mutex_);
  if (total_.defined() && history_of(total_) != nullptr) total_ = total_.detach();
}

void Leaf::zero() {
  forget_history();
  const std::scoped_lock lock(mutex_);
  if (total_.defined()) total_.fill_(0);
}

void Leaf::set_total(Tensor total) {
  const std::scoped_lock lock(mutex_);
  total_ = std::move(total);
}

std::vector<Tensor> Refusal::apply(std::vector<Tensor> /*gradients*/, const std::vector<bool>& /*wanted*/) {
  throw Error(reason_);
}

History::History() {
  ++live_count;
  ++special_tensor_count;
}

History::~History() {
  if (auto* leaf = owns_leaf ? dynamic_cast<Leaf*>(edge.node.get()) : nullptr) leaf->forget_history();
  --live_count;
  --special_tensor_count;
}

History& ensure_history(const Tensor& tensor) {
  if (history_of(tensor) == nullptr) tensor.state().autograd = make_ref<History>();
  return *history_of(tensor);
}

Tensor with_edge(const Tensor& tensor, const Edge& edge) {
  if (!edge) return tensor.detach();
  // Views of it are told apart by where their elements lie, so each element needs a place of its own.
  Tensor result = may_overlap(tensor) ? tensor.detach().clone() : tensor.detach();
  ensure_history(result).edge = edge;
  return result;
}

Tensor refusing_gradient(const Tensor& tensor, std::vector<Edge> sources, std::string reason) {
  const Ref<Node> node = make_ref<Refusal>(std::move(reason));
  node->inputs = std::move(sources);
  node->outputs.emplace_back(tensor);
  return with_edge(tensor, {node});
}

bool is_private(const Tensor& gradient) {
  const Storage& storage = *gradient.storage();
  return !is_grad_enabled() && gradient.state().is_unique() && !gradient.state().autograd && storage.is_unique() &&
         !storage.is_borrowed() && !storage.refuses_writes() && is_dense(gradient);
}

Leaf* leaf_of(const Tensor& tensor) {
  const History* history = history_of(tensor);
  return history != nullptr ? dynamic_cast<Leaf*>(history->edge.node.get()) : nullptr;
}

}  // namespace modelrun::autograd
