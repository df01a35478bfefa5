#pragma once

#include <modelrun/ir.h>

namespace modelrun {

/// Calls flow(from, into) for each variable that a loop or a branch hands on to another.
template <class Flow>
void for_each_handover(const ir::Node& node, const Flow& flow) {
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.kind == ir::kinds::kLoop) {
      const ir::Variable* carried = node.blocks[0]->parameters[index + 1];
      flow(node.inputs[index + 2], carried);
      flow(node.blocks[0]->results[index + 1], carried);
      flow(carried, node.outputs[index]);
    } else {
      for (const ir::Block* branch : node.blocks) flow(branch->results[index], node.outputs[index]);
    }
  }
}

}  // namespace modelrun
