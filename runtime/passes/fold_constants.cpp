#include <algorithm>
#include <numeric>

#include "core/base/check.h"
#include "core/dispatch/conjugate_views.h"
#include "core/dispatch/context.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/allocator.h"
#include "runtime/analysis/aliases.h"
#include "runtime/module/stored_values.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

/// How much larger than its operands all that is folded may be, so that a small file cannot pin much memory.
constexpr int64_t kGrowthBudget = int64_t{64} << 20U;
constexpr int64_t kGrowthOfOneNode = int64_t{16} << 20U;

/// Roughly the memory that a value, and the tensors directly in it, keep alive.
int64_t bytes_held(const Value& value) {
  if (value.is_tensor()) return static_cast<int64_t>(value.to_tensor().storage()->size());
  if (value.is_string()) return static_cast<int64_t>(value.to_string().size());
  int64_t bytes = 0;
  for_each_part(value,
                [&](const Value& part) { bytes += part.is_tensor() ? bytes_held(part) : int64_t{sizeof(Value)}; });
  return bytes;
}

bool is_idle_dropout(const ir::Node& node) {
  return node.kind.starts_with("aten::") && (node.kind.ends_with("dropout") || node.kind.ends_with("dropout_")) &&
         node.inputs.size() == 3 && is_constant(node.inputs[2], false);
}

bool is_stored_weight(const ir::Node& node) {
  return is_op(&node, "modelrun::dequantize") && !is_constant(node.inputs[2], "float");
}

class Folder {
 public:
  Folder(ir::Graph& graph, bool dequantizes)
      : graph_(graph), aliases_(graph), rewriter_(graph), dequantizes_(dequantizes) {}

  /// Returns whether it dropped a branch.
  bool run() {
    fold(graph_.body());
    rewriter_.commit();
    return has_dropped_branch_;
  }

 private:
  void fold(ir::Block& block) {
    std::vector<ir::Node*> nodes;
    fold_into(block, nodes);
    block.nodes = std::move(nodes);
  }

  void fold_into(const ir::Block& block, std::vector<ir::Node*>& nodes) {
    for (ir::Node* node : block.nodes) {
      for (ir::Variable*& input : node->inputs) input = rewriter_.resolve(input);
      if (take_known_branch(*node, nodes) || bypass(*node) || evaluate(*node, nodes)) continue;
      for (ir::Block* inner : node->blocks) fold(*inner);
      nodes.push_back(node);
    }
  }

  bool replace_outputs(const ir::Node& node, const std::vector<ir::Variable*>& replacements) {
    if (replacements.size() != node.outputs.size()) return false;
    for (size_t index = 0; index < replacements.size(); ++index) {
      rewriter_.replace(node.outputs[index], rewriter_.resolve(replacements[index]));
    }
    return true;
  }

  bool take_known_branch(const ir::Node& node, std::vector<ir::Node*>& nodes) {
    if (node.kind != ir::kinds::kIf) return false;
    const std::optional<Value> condition = ir::constant_value(*node.inputs[0]);
    if (!condition || !condition->is_bool()) return false;
    const size_t taken = condition->to_bool() ? 0 : 1;
    has_dropped_branch_ = true;
    if (taken == node.blocks.size()) return true;
    fold_into(*node.blocks[taken], nodes);
    return replace_outputs(node, node.blocks[taken]->results);
  }

  /// Replaces a node whose outputs are known to be other variables.
  bool bypass(const ir::Node& node) {
    if (node.inputs.empty()) return false;
    const ir::Node* source = node.inputs[0]->producer;
    const auto unpacks = [&](std::string_view unpack, std::string_view pack) {
      return node.kind == unpack && source != nullptr && source->kind == pack;
    };
    if (unpacks("prim::TupleUnpack", "prim::TupleConstruct") ||
        (unpacks("prim::ListUnpack", "prim::ListConstruct") && !aliases_.is_written(node.inputs[0]))) {
      return replace_outputs(node, source->inputs);
    }
    // A trace passes every size through a tensor.
    if ((unpacks("aten::Int", "prim::NumToTensor") || unpacks("aten::IntImplicit", "prim::NumToTensor")) &&
        source->inputs[0]->type.kind() == TypeKind::Int && !aliases_.is_written(node.inputs[0])) {
      return replace_outputs(node, source->inputs);
    }
    const bool is_idle_cast = node.kind == "prim::unchecked_cast" && node.outputs.size() == 1 &&
                              node.inputs[0]->type.is_subtype_of(node.outputs[0]->type);
    return (is_idle_dropout(node) || is_idle_cast) && replace_outputs(node, {node.inputs[0]});
  }

  /// Runs the node now if it is pure, its inputs are constants, and nobody can change or keep its results.
  bool evaluate(const ir::Node& node, std::vector<ir::Node*>& nodes) {
    if (!dequantizes_ && is_stored_weight(node)) return false;
    ValueList registers;
    for (const ir::Variable* input : node.inputs) {
      std::optional<Value> value = ir::constant_value(*input);
      if (!value) return false;
      registers.push_back(std::move(*value));
    }
    const Operator* op = operator_of(node);
    if (op == nullptr || !op->is_pure() || op->written_arguments() != 0) return false;
    check_interrupt();
    const auto is_exposed = [&](const ir::Variable* output) {
      return aliases_.is_written(output) || aliases_.escapes(output);
    };
    if (std::ranges::any_of(node.outputs, is_exposed) || !try_run(node, *op, registers)) return false;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      Value& result = registers[node.inputs.size() + index];
      if (result.is_tensor()) result = resolve_conjugate(result.to_tensor());
      nodes.push_back(redefine_as_constant(graph_, node.outputs[index], result));
    }
    return true;
  }

  /// Appends the results to `registers`. A failure is left for the call to report, should it ever get there.
  bool try_run(const ir::Node& node, const Operator& op, ValueList& registers) {
    const auto total_bytes = [&] {
      return std::transform_reduce(registers.begin(), registers.end(), int64_t{0}, std::plus(), bytes_held);
    };
    const int64_t input_bytes = total_bytes();
    registers.resize(node.inputs.size() + node.outputs.size());
    const Site site = op.reads_site() ? site_of(node) : Site();
    try {
      const MemoryLimitScope limit(2 * input_bytes + kGrowthOfOneNode);
      call_on(registers, node.inputs.size(), [&](Call call) { op.run(call); }, &site);
    } catch (const std::exception&) {
      return false;
    }
    const int64_t growth = std::max<int64_t>(total_bytes() - 2 * input_bytes, 0);
    // Small results are always worth having, since fusions look for constant lists of sizes.
    if (growth > std::max<int64_t>(budget_, 1024)) return false;
    budget_ -= growth;
    return true;
  }

  ir::Graph& graph_;
  const Aliases aliases_;
  Rewriter rewriter_;
  bool dequantizes_;
  int64_t budget_ = kGrowthBudget;
  bool has_dropped_branch_ = false;
};

}  // namespace

void fold_constants(PassContext& context) {
  // A list that only a dropped branch wrote, as a scripted transposed convolution's padding is, is a constant now.
  if (Folder(context.graph, false).run()) Folder(context.graph, false).run();
}

void fold_stored_weights(PassContext& context) {
  bool has_any = false;
  for_each_node(context.graph.body(), [&](const ir::Node* node) { has_any |= is_stored_weight(*node); });
  if (has_any) Folder(context.graph, true).run();
}

}  // namespace modelrun
