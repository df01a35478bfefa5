// Fused convolutions leave their results channels-last, which must not reach a caller who expects PyTorch's order.

#include "core/dispatch/builtin.h"
#include "runtime/analysis/stride_observers.h"
#include "runtime/module/stored_values.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

/// Containers that nest deeper are treated as a whole.
constexpr int kMaxDepth = 16;

/// A tensor that repeats elements is not contiguous in PyTorch either, and may be vast.
Tensor contiguous_unless_expanded(const Tensor& tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) return tensor;
  }
  return tensor.contiguous();
}

void contiguous_result(Call call) {
  if (call[0].is_tensor()) {
    call.result() = contiguous_unless_expanded(call[0].to_tensor());
    return;
  }
  call.result() = ValueCopier([](const Value& part) -> std::optional<Value> {
                    if (part.is_tensor()) return contiguous_unless_expanded(part.to_tensor());
                    return part.is_object() ? std::optional(part) : std::nullopt;
                  }).copy(call[0]);
}

/// Adds to the end of the graph, so that every write to a result comes before its copy.
class ResultRewriter {
 public:
  ResultRewriter(ir::Graph& graph, const Aliases& aliases, std::vector<bool> is_reordered)
      : graph_(graph), aliases_(aliases), is_reordered_(std::move(is_reordered)) {}

  /// What to return in place of `variable`. The other items of a container keep their strides, and what they view.
  ir::Variable* contiguous(ir::Variable* variable, int depth = 0) {
    if (!is_reordered_[variable->id]) return variable;
    if (const auto found = done_.find(variable); found != done_.end()) return found->second;
    const ir::Node* producer = variable->producer;
    const bool holds_its_inputs =
        makes_container(producer) && (variable->type.kind() == TypeKind::Tuple || !aliases_.is_written(variable));
    ir::Node* node = nullptr;
    if (holds_its_inputs && depth < kMaxDepth) {
      node = graph_.make_node(producer->kind, producer->inputs);
      node->overload = producer->overload;
      node->attributes = producer->attributes;
      for (ir::Variable*& item : node->inputs) item = contiguous(item, depth + 1);
    } else {
      node = graph_.make_node("modelrun::contiguous_result", {variable});
    }
    if (producer != nullptr) node->location = producer->location;
    graph_.body().nodes.push_back(node);
    return done_[variable] = graph_.add_output(node, variable->type);
  }

 private:
  ir::Graph& graph_;
  const Aliases& aliases_;
  const std::vector<bool> is_reordered_;
  std::unordered_map<const ir::Variable*, ir::Variable*> done_;
};

}  // namespace

std::vector<bool> reordered_variables(const ir::Graph& graph, const Aliases& aliases) {
  std::vector<const ir::Variable*> convolved;
  for_each_node(graph.body(), [&](const ir::Node* node) {
    if (is_op(node, "modelrun::convolve")) convolved.push_back(node->outputs[0]);
  });
  if (convolved.empty()) return {};

  const StrideObservers observers(graph, aliases);
  std::vector<size_t> reordered;
  for (const ir::Variable* result : convolved) {
    if (!observers.is_observed(result)) reordered.push_back(result->id);
  }
  return observers.followers(std::move(reordered));
}

void make_results_contiguous(PassContext& context) {
  ir::Graph& graph = context.graph;
  const Aliases aliases(graph);
  std::vector<bool> is_reordered = reordered_variables(graph, aliases);
  if (is_reordered.empty()) return;
  ResultRewriter rewriter(graph, aliases, std::move(is_reordered));
  for (ir::Variable*& result : graph.body().results) result = rewriter.contiguous(result);
}

// It is here and not in ops/ because it copies containers as the runtime does.
MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::contiguous_result(Any value) -> Any", &contiguous_result,
              {.may_alias = true, .any_device = true, .traits = Trait::SpansDevices});
}

}  // namespace modelrun
