#include "core/autograd/graph.h"

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/dispatch.h"

namespace modelrun::autograd {
namespace {

constinit std::atomic<uint64_t> nodes_made{0};

}  // namespace

Node::Node() : age(nodes_made.fetch_add(1, std::memory_order_relaxed)) {}

std::vector<Tensor> Leaf::apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) {
  const std::scoped_lock lock(mutex_);
  if (total_.defined()) {
    invoke<"aten::add_.Tensor">(total_, gradients[0]);
  } else {
    // A copy, since the gradient may be the caller's seed, another leaf's, or an expanded view.
    total_ = empty(outputs[0].sizes, outputs[0].dtype, outputs[0].device).copy_(gradients[0]);
  }
  return {};
}

Tensor Leaf::total() {
  const std::scoped_lock lock(mutex_);
  return expects_second_derivative_ && total_.defined() ? refusing_second_derivative(total_) : total_;
}

void Leaf::expect_second_derivative() {
  const std::scoped_lock lock(mutex_);
  expects_second_derivative_ = true;
}

void Leaf::zero() {
  const std::scoped_lock lock(mutex_);
  expects_second_derivative_ = false;
  if (total_.defined()) total_.fill_(0);
}

std::vector<Tensor> Refusal::apply(std::vector<Tensor> /*gradients*/, const std::vector<bool>& /*wanted*/) {
  throw Error(reason_);
}

History::History() {
  ++live_count;
  ++special_tensor_count;
}

History::~History() {
  --live_count;
  --special_tensor_count;
}

History& ensure_history(const Tensor& tensor) {
  if (history_of(tensor) == nullptr) tensor.state().autograd = make_ref<History>();
  return *history_of(tensor);
}

Tensor refusing_second_derivative(const Tensor& gradient) {
  Tensor result = gradient.detach();
  const Ref<Node> node = make_ref<Refusal>("second derivatives are not supported");
  node->is_second_derivative = true;
  node->outputs.emplace_back(result);
  ensure_history(result).edge = {node};
  return result;
}

Leaf* leaf_of(const Tensor& tensor) {
  const History* history = history_of(tensor);
  return history != nullptr ? dynamic_cast<Leaf*>(history->edge.node.get()) : nullptr;
}

}  // namespace modelrun::autograd
