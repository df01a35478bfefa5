#pragma once

#include <unordered_map>

#include "core/autograd/graph.h"

namespace modelrun::autograd {

/// Carries gradients from some edges of a graph back to others, running only the steps that lie between them.
class BackwardPass {
 public:
  enum class Mode : uint8_t {
    /// Each step frees what it saved, once it has run.
    Freeing,
    Retaining,
    /// Retaining, and for good, since the pass may have to be made again as Recording.
    Pinning,
    /// The steps' own operators are recorded.
    Recording,
  };

  /// With no `targets`, they are all the leaves that the roots lead to.
  BackwardPass(std::vector<Edge> roots, const std::optional<std::vector<Edge>>& targets);

  const std::vector<Edge>& targets() const { return targets_; }

  /// From a seed for each root, to a gradient for each target, which is undefined if nothing reached it. Call it once.
  std::vector<Tensor> run(const std::vector<Tensor>& seeds, Mode mode);

 private:
  struct State {
    std::vector<Tensor> gradients;
    bool is_target = false;
    /// Whether a gradient that passes the node can reach a target.
    bool must_run = false;
  };

  void collect(uint64_t min_age);
  bool is_wanted(const Edge& edge) const;
  Tensor& total_at(const Edge& edge);
  void deliver(const Edge& edge, Tensor gradient);
  void step(Node& node, State& state);
  void observe_step(Node& node, State& state);

  std::vector<Edge> roots_;
  std::vector<Edge> targets_;
  /// Each comes after all that it leads to.
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, State> states_;
};

}  // namespace modelrun::autograd
