#pragma once

#include <modelrun/ir.h>
#include <modelrun/operator.h>

#include "core/base/fork.h"

/// The record of a computation, along which gradients flow back.
namespace modelrun::autograd {

class Node;

/// Where a tensor's gradient goes: to one output of the node that made it. Null for a tensor that needs none.
struct Edge {
  Ref<Node> node;
  size_t output = 0;

  explicit operator bool() const { return static_cast<bool>(node); }
};

/// The gradient of a node's output must look like this.
struct OutputForm {
  explicit OutputForm(const Tensor& tensor)
      : sizes(tensor.sizes()), strides(tensor.strides()), dtype(tensor.dtype()), device(tensor.device()) {}

  Shape sizes;
  /// A gradient may have any. In this order, it passes back through views without a copy.
  Shape strides;
  DType dtype;
  Device device;
};

/// One recorded step. Its edges lead only to what it was computed from, and it holds no tensor that has a history, so
/// there are no cycles. Different threads may go back through different graphs, which may share their leaves.
class Node : public RefCounted {
 public:
  Node();

  /// From the gradients of the outputs, of which at least one is defined, to one for each of `inputs`. Those that
  /// are not `wanted` may be undefined. A gradient may still be broadcast, and of another float dtype. The grad mode is
  /// on if the step is to be differentiated in its turn.
  virtual std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) = 0;
  /// For a node with one input and one output: apply(), added to `total` in place. False if it did nothing.
  virtual bool add_into(const Tensor& /*total*/, const Tensor& /*gradient*/) { return false; }
  /// Fills `inputs`, for a node that puts that off until a gradient comes its way. Returns whether it is such a node.
  virtual bool expand() { return false; }
  /// Frees the tensors that apply() needs.
  virtual void release_saved() {}
  /// For messages.
  virtual std::string name() const = 0;
  /// What an observer of the call is told has run. Null for a node that does no work to speak of.
  virtual const Operator* observed_as() const { return nullptr; }

  const uint64_t age;
  /// The line of the model that was running. Null outside one.
  const std::shared_ptr<const ir::Location> location;
  std::vector<Edge> inputs;
  std::vector<OutputForm> outputs;
  /// Set once a second derivative may need what the node saved.
  std::atomic<bool> keeps_saved{false};
};

/// Where the gradients of a tensor that the user marked with requires_grad end up.
class Leaf final : public Node {
 public:
  explicit Leaf(const Tensor& tensor) { outputs.emplace_back(tensor); }

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override;
  std::string name() const override { return "a leaf"; }
  Tensor total();
  void set_total(Tensor total);
  void zero();
  /// Adds to total(), which then can be differentiated through `gradient`'s history.
  void add_recorded(const Tensor& gradient);
  /// That history leads back to this node, so the tensor that owns the leaf must end it.
  void forget_history();

 private:
  ForkSafeMutex mutex_;
  Tensor total_;
};

/// A step that cannot be gone back through. It is an error only if a gradient has to pass it.
class Refusal final : public Node {
 public:
  explicit Refusal(std::string reason) : reason_(std::move(reason)) {}

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override;
  std::string name() const override { return "a step with no gradient"; }

 private:
  std::string reason_;
};

/// What TensorState::autograd points to.
struct History final : RefCounted {
  History();
  ~History() override;

  static inline constinit std::atomic<int64_t> live_count{0};

  Edge edge;
  /// For a view: the tensor whose memory it is. An in-place write to either changes the history of both.
  Tensor base;
  /// A base counts the writes to it. A view holds the count at which its edge was made.
  uint64_t writes = 0;
  /// Whether some view of this one sends its gradient straight to the base.
  bool is_bypassed = false;
  /// Whether this is the tensor that the user marked, and not a stand-in for it in a backward pass.
  bool owns_leaf = false;
};

inline bool is_differentiable(DType dtype) { return is_floating(dtype) || is_complex(dtype); }

/// Null if the tensor has none.
inline History* history_of(const Tensor& tensor) { return static_cast<History*>(tensor.state().autograd.get()); }
/// Gives the tensor an empty history if it has none.
History& ensure_history(const Tensor& tensor);
/// A new handle to the elements of `tensor`, whose gradient goes to `edge`.
Tensor with_edge(const Tensor& tensor, const Edge& edge);
/// A new handle to the elements of `tensor`, through which a gradient on its way to `sources` is an error.
Tensor refusing_gradient(const Tensor& tensor, std::vector<Edge> sources, std::string reason);
/// Whether nobody else can see the gradient's memory, so that a backward pass may overwrite it.
bool is_private(const Tensor& gradient);
/// Null unless the tensor is a leaf that requires a gradient.
Leaf* leaf_of(const Tensor& tensor);

}  // namespace modelrun::autograd
