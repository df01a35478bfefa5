#include <algorithm>

#include "loader/torchscript/compiler/operator_calls.h"
#include "loader/torchscript/compiler/types.h"
#include "runtime/passes/rewriter.h"

namespace modelrun::torchscript {
namespace {

constexpr std::string_view kPack = "aten::_nested_tensor_from_mask";
constexpr std::string_view kUnpack = "aten::to_padded_tensor";

struct Use {
  ir::Block* block = nullptr;
  /// The prim::If whose first block that is.
  ir::Node* branch = nullptr;
  ir::Node* node = nullptr;
};

std::vector<Use> uses_of(ir::Graph& graph, std::string_view kind) {
  std::vector<Use> uses;
  for_each_node(graph.body(), [&](ir::Node* branch) {
    if (branch->kind != ir::kinds::kIf) return;
    for (ir::Node* node : branch->blocks[0]->nodes) {
      if (node->kind == kind && node->inputs.size() == 3 && node->outputs.size() == 1)
        uses.push_back({branch->blocks[0], branch, node});
    }
  });
  return uses;
}

/// Puts what `emit` makes in the place of the node.
void replace(GraphBuilder& builder, const Use& use, FunctionRef<ir::Variable*()> emit) {
  ir::Block* scratch = builder.graph().make_block();
  builder.origin = {use.node->location};
  builder.inside(scratch, [&] { use.node->inputs = {emit()}; });
  use.node->kind = "prim::unchecked_cast";
  use.block->nodes.insert(std::ranges::find(use.block->nodes, use.node), scratch->nodes.begin(), scratch->nodes.end());
}

/// Whether the function's own block defines `value` ahead of `later`.
bool is_defined_before(const ir::Block& body, const ir::Variable* value, const ir::Node* later) {
  const auto end = std::ranges::find(body.nodes, later);
  return end != body.nodes.end() &&
         (std::find(body.nodes.begin(), end, value->producer) != end || std::ranges::count(body.parameters, value) > 0);
}

}  // namespace

bool is_nested_tensor_operator(std::string_view name) { return name == kPack || name == kUnpack; }

void replace_nested_tensors(GraphBuilder& builder) {
  const std::vector<Use> packs = uses_of(builder.graph(), kPack);
  if (packs.size() != 1) return;
  const std::vector<Use> unpacks = uses_of(builder.graph(), kUnpack);
  if (unpacks.size() != 1) return;
  const Use& pack = packs[0];
  const Use& unpack = unpacks[0];
  // The branch that packs also hands the layers None in place of the padding mask.
  const auto dropped = std::ranges::find(pack.block->results, TypeKind::None,
                                         [](const ir::Variable* each) { return each->type.kind(); });
  if (dropped == pack.block->results.end()) return;
  ir::Variable* mask = pack.branch->blocks[1]->results[dropped - pack.block->results.begin()];
  if (without_none(mask->type).kind() != TypeKind::Tensor ||
      !is_defined_before(builder.graph().body(), mask, unpack.branch)) {
    return;
  }

  *dropped = mask;
  replace(builder, pack, [&] {
    const Variables& given = pack.node->inputs;
    builder.append("modelrun::check",
                   {emit_operator(builder, "aten::_nested_tensor_from_mask_left_aligned", {given[0], given[1]}),
                    builder.constant("the padding must come at the end of each sequence")});
    return given[0];
  });
  replace(builder, unpack, [&] {
    ir::Variable* is_padding =
        emit_operator(builder, "aten::ne", {builder.cast(mask, TypeKind::Tensor), builder.constant(0)});
    ir::Variable* by_feature = emit_operator(builder, "aten::unsqueeze", {is_padding, builder.constant(-1)});
    return emit_operator(builder, "aten::masked_fill", {unpack.node->inputs[0], by_feature, unpack.node->inputs[1]});
  });
}

}  // namespace modelrun::torchscript
