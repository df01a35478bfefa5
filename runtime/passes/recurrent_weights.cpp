#include "runtime/passes/fusion.h"

namespace modelrun {
namespace {

/// Where the weights start among the inputs of a recurrent operator. Only settings follow them.
std::optional<size_t> first_weight(const ir::Node& node) {
  for (const std::string_view name : {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}) {
    if (node.kind == name) return node.overload == "data" ? 3 : 2;
    if (node.kind.starts_with(name) && node.kind.substr(name.size()) == "_cell") return 2;
  }
  return std::nullopt;
}

}  // namespace

void cache_recurrent_weights(PassContext& context) {
  Rewriter rewriter(context.graph);
  for_each_node(context.graph.body(), [&](ir::Node* node) {
    const std::optional<size_t> first = first_weight(*node);
    if (!first) return;
    ValueList sources;
    for (const ir::Variable* input : std::span(node->inputs).subspan(*first)) {
      const std::optional<Value> constant = ir::constant_value(*input);
      if (!constant) return;
      sources.push_back(*constant);
    }
    node->inputs.push_back(rewriter.constant(Value::opaque(cached_weight(context, node->kind, sources, true))));
    node->kind.replace(0, node->kind.find("::"), "modelrun");
  });
  rewriter.commit();
}

}  // namespace modelrun
