#include <algorithm>

#include "core/base/check.h"
#include "runtime/analysis/aliases.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

constexpr size_t kMaxSharedListLength = 16;

bool is_short_list_of_numbers(const Value& value) {
  return value.is_list() && value.items().size() <= kMaxSharedListLength &&
         std::ranges::all_of(value.items(), &Value::is_scalar);
}

/// Text that is equal for two constants only if either can stand for the other.
std::string constant_key(const ir::Variable& variable, const Value& value) {
  const bool by_contents = value.identity() == nullptr || value.is_string() || is_short_list_of_numbers(value);
  return by_contents ? fmt::format("{}={}", variable.type.str(), value.repr())
                     : fmt::format("@{}", static_cast<const void*>(value.identity()));
}

class Sharer {
 public:
  explicit Sharer(ir::Graph& graph) : aliases_(graph), rewriter_(graph) {
    share_in(graph.body());
    rewriter_.commit();
  }

 private:
  /// Empty for a node that must run itself.
  std::string key_of(const ir::Node& node) const {
    if (node.kind == ir::kinds::kConstant) {
      const std::optional<Value> value = ir::constant_value(*node.outputs[0]);
      return value ? constant_key(*node.outputs[0], *value) : "";
    }
    const Operator* op = operator_of(node);
    if (op == nullptr || !op->is_pure() || op->written_arguments() != 0 || !node.attributes.empty()) return "";
    std::string key = op->schema().full_name();
    for (ir::Variable* input : node.inputs) {
      if (aliases_.is_written(input)) return "";
      key += fmt::format(" {}", rewriter_.resolve(input)->id);
    }
    for (const ir::Variable* output : node.outputs) {
      if (aliases_.is_written(output) || aliases_.escapes(output)) return "";
      key += " " + output->type.str();
    }
    return key;
  }

  void share_in(const ir::Block& block) {
    std::vector<std::string> added;
    for (const ir::Node* node : block.nodes) {
      for (const ir::Block* inner : node->blocks) share_in(*inner);
      std::string key = key_of(*node);
      if (key.empty()) continue;
      const auto [first, is_new] = available_.try_emplace(key, node);
      if (is_new) {
        added.push_back(std::move(key));
        continue;
      }
      for (size_t index = 0; index < node->outputs.size(); ++index)
        rewriter_.replace(node->outputs[index], first->second->outputs[index]);
    }
    for (const std::string& key : added) available_.erase(key);
  }

  const Aliases aliases_;
  Rewriter rewriter_;
  /// The nodes of this block and the blocks around it, so far.
  std::unordered_map<std::string, const ir::Node*> available_;
};

}  // namespace

void share_common_expressions(PassContext& context) { const Sharer sharer(context.graph); }

}  // namespace modelrun
