#include "core/base/check.h"
#include "ops/nn/recurrent.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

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

/// Tells weights apart by where they lie, and settings by their values.
std::string identify(const Value& value) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.to_tensor();
    return fmt::format("{}{}{}{}", fmt::ptr(tensor.raw_data()), tensor.dtype(), tensor.sizes(), tensor.strides());
  }
  if (!value.is_list()) return value.repr();
  std::string text;
  for (const Value& item : value.items()) text += identify(item) + ",";
  return text;
}

}  // namespace

void cache_recurrent_weights(PassContext& context) {
  std::map<std::string, Value> own_caches;
  std::map<std::string, Value>& caches = context.shared != nullptr ? *context.shared : own_caches;
  Rewriter rewriter(context.graph);
  for_each_node(context.graph.body(), [&](ir::Node* node) {
    const std::optional<size_t> first = first_weight(*node);
    if (!first) return;
    std::string key = node->kind;
    ValueList entry{Value::opaque(make_ref<RecurrentWeightCache>())};
    for (const ir::Variable* input : std::span(node->inputs).subspan(*first)) {
      const std::optional<Value> constant = ir::constant_value(*input);
      if (!constant) return;
      key += " " + identify(*constant);
      // The entry keeps the weights alive, so that no others can come to lie at their addresses.
      entry.push_back(*constant);
    }
    const Value& shared = caches.try_emplace(key, Value::tuple(std::move(entry))).first->second;
    node->kind.replace(0, node->kind.find("::"), "modelrun");
    node->inputs.push_back(rewriter.constant(shared.items()[0]));
  });
  rewriter.commit();
}

}  // namespace modelrun
