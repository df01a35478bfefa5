#include <algorithm>

#include "runtime/passes/pass.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

bool has_effects(const ir::Node& node) {
  if (node.kind == ir::kinds::kIf) {
    return std::ranges::any_of(node.blocks, [](const ir::Block* branch) { return !branch->nodes.empty(); });
  }
  if (const Operator* op = operator_of(node)) return !op->is_pure() || op->written_arguments() != 0;
  return node.kind != ir::kinds::kConstant && node.kind != ir::kinds::kGetAttr && node.kind != ir::kinds::kCreateObject;
}

/// Drops the outputs of a branch that nothing reads, so that what computes them can go too.
void drop_unused_outputs(ir::Node& branch, const std::vector<bool>& live) {
  const auto keep_live = [&](std::vector<ir::Variable*>& variables) {
    std::vector<ir::Variable*> kept;
    for (size_t index = 0; index < variables.size(); ++index) {
      if (live[branch.outputs[index]->id]) kept.push_back(variables[index]);
    }
    variables = std::move(kept);
  };
  for (ir::Block* block : branch.blocks) keep_live(block->results);
  keep_live(branch.outputs);
}

void sweep(ir::Block& block, std::vector<bool>& live) {
  for (const ir::Variable* result : block.results) live[result->id] = true;
  for (auto place = block.nodes.rbegin(); place != block.nodes.rend(); ++place) {
    ir::Node& node = **place;
    if (node.kind == ir::kinds::kIf) drop_unused_outputs(node, live);
    for (ir::Block* inner : node.blocks) sweep(*inner, live);
    if (std::ranges::any_of(node.outputs, [&](const ir::Variable* output) { return live[output->id]; }) ||
        has_effects(node)) {
      for (const ir::Variable* input : node.inputs) live[input->id] = true;
    } else {
      // The graph owns the node until it is destroyed, but a weight that was folded away need not wait for that.
      node.attributes.clear();
      *place = nullptr;
    }
  }
  std::erase(block.nodes, nullptr);
}

}  // namespace

void remove_dead_code(PassContext& context) {
  std::vector<bool> live(context.graph.variable_count());
  sweep(context.graph.body(), live);
}

}  // namespace modelrun
