#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/base/check.h"
#include "runtime/vm/code.h"
#include "runtime/vm/linker.h"
#include "runtime/vm/object_kernels.h"

namespace modelrun {
namespace {

using Registers = std::vector<uint32_t>;
using Variables = std::span<ir::Variable* const>;

constexpr uint32_t kUnassigned = UINT32_MAX;
/// Constants are numbered from here until the number of other registers is known.
constexpr uint32_t kConstantBase = uint32_t{1} << 31U;

/// Whether the values of a type hold no reference, so that a register need not be cleared.
bool is_plain(const Type& type) { return type.kind() >= TypeKind::None && type.kind() <= TypeKind::Float; }

bool is_plain_call(const Schema& schema) {
  return !schema.variadic_arguments && std::ranges::all_of(schema.arguments, is_plain, &Argument::type) &&
         !schema.variadic_returns && std::ranges::all_of(schema.returns, is_plain, &Argument::type);
}

/// For each variable, the last node of its own block that reads it, directly or inside its blocks.
class LastUses {
 public:
  explicit LastUses(const ir::Graph& graph) : depths_(graph.variable_count()), seen_(graph.variable_count()) {
    scan(graph.body());
  }

  /// The variables that are dead once `node` has run, including outputs that nothing reads.
  Variables dying_at(const ir::Node* node) const {
    const auto found = dying_.find(node);
    return found == dying_.end() ? Variables() : found->second;
  }
  /// Whether a result of `block` was defined in it, and so is dead once it has been handed over.
  bool dies_with(const ir::Block* block, const ir::Variable* result) const {
    return handed_over_.contains(result) && handed_over_.at(result) == block;
  }

 private:
  void scan(const ir::Block& block) {
    const size_t depth = current_.size();
    for (const ir::Variable* parameter : block.parameters) depths_[parameter->id] = depth;
    for (const ir::Node* node : block.nodes) {
      for (const ir::Variable* output : node->outputs) depths_[output->id] = depth;
    }
    current_.push_back(nullptr);
    for (ir::Variable* result : block.results) {
      if (depths_[result->id] == depth) handed_over_.emplace(result, &block);
      use(result);
    }
    for (auto place = block.nodes.rbegin(); place != block.nodes.rend(); ++place) {
      current_[depth] = *place;
      for (ir::Variable* output : (*place)->outputs) use(output);
      for (const ir::Block* inner : (*place)->blocks) scan(*inner);
      for (ir::Variable* input : (*place)->inputs) use(input);
    }
    current_.pop_back();
  }

  void use(ir::Variable* variable) {
    if (seen_[variable->id]) return;
    seen_[variable->id] = true;
    if (const ir::Node* user = current_[depths_[variable->id]]) dying_[user].push_back(variable);
  }

  std::vector<size_t> depths_;
  std::vector<bool> seen_;
  /// The node being scanned at each depth of nesting. Null among a block's results.
  std::vector<const ir::Node*> current_;
  std::unordered_map<const ir::Node*, std::vector<ir::Variable*>> dying_;
  std::unordered_map<const ir::Variable*, const ir::Block*> handed_over_;
};

class Lowering {
 public:
  explicit Lowering(const ir::Graph& graph) : last_uses_(graph), registers_(graph.variable_count(), kUnassigned) {
    code_->argument_count = registers_of(graph.body().parameters).size();
    lower_nodes(graph.body(), {});
    emit(Opcode::Return, registers_of(graph.body().results));
    code_->first_constant = register_count_;
    for (Registers& list : code_->register_lists) {
      for (uint32_t& index : list) index = index >= kConstantBase ? index - kConstantBase + register_count_ : index;
    }
  }

  std::unique_ptr<Code> take() { return std::move(code_); }

 private:
  uint32_t register_of(const ir::Variable* variable) {
    uint32_t& index = registers_[variable->id];
    if (index == kUnassigned) index = register_count_++;
    return index;
  }

  Registers registers_of(Variables variables) {
    Registers result;
    result.reserve(variables.size());
    for (const ir::Variable* variable : variables) result.push_back(register_of(variable));
    return result;
  }

  uint32_t add_constant(Value value) {
    code_->constants.push_back(std::move(value));
    return kConstantBase + static_cast<uint32_t>(code_->constants.size() - 1);
  }

  bool needs_release(const ir::Variable* variable) {
    return !is_plain(variable->type) && register_of(variable) < kConstantBase;
  }

  std::span<const uint32_t> keep(Registers list) {
    if (list.empty()) return {};
    return code_->register_lists.emplace_back(std::move(list));
  }

  Instruction& emit(Opcode opcode, Registers arguments = {}, Registers results = {}, const ir::Node* node = nullptr) {
    const std::span<const uint32_t> inputs = keep(std::move(arguments));
    const std::span<const uint32_t> outputs = keep(std::move(results));
    return code_->instructions.emplace_back(
        Instruction{.opcode = opcode,
                    .operands = {.arguments = inputs.data(),
                                 .results = outputs.data(),
                                 .argument_count = static_cast<uint32_t>(inputs.size()),
                                 .result_count = static_cast<uint32_t>(outputs.size())},
                    .node = node});
  }

  uint32_t here() const { return static_cast<uint32_t>(code_->instructions.size()); }

  Registers releases_at(const ir::Node& node) {
    Registers releases;
    for (const ir::Variable* variable : last_uses_.dying_at(&node)) {
      if (needs_release(variable)) releases.push_back(register_of(variable));
    }
    return releases;
  }

  /// Assigns all at once, so a destination may also be a source. `releases` are cleared afterwards.
  void emit_moves(const Registers& sources, const Registers& destinations, Registers releases = {}) {
    Registers from;
    Registers to;
    for (size_t index = 0; index < sources.size(); ++index) {
      if (sources[index] == destinations[index]) continue;
      from.push_back(sources[index]);
      to.push_back(destinations[index]);
    }
    if (from.empty()) return;
    const std::unordered_set<uint32_t> overwritten(to.begin(), to.end());
    const std::unordered_set<uint32_t> kept(destinations.begin(), destinations.end());
    std::erase_if(releases, [&](uint32_t index) { return kept.contains(index); });
    if (std::ranges::any_of(from, [&](uint32_t index) { return overwritten.contains(index); })) {
      Registers temporaries(from.size());
      for (uint32_t& index : temporaries) index = register_count_++;
      emit(Opcode::Move, std::exchange(from, temporaries), temporaries);
      releases.insert(releases.end(), temporaries.begin(), temporaries.end());
    }
    Instruction& move = emit(Opcode::Move, std::move(from), std::move(to));
    move.releases = keep(std::move(releases));
  }

  /// Lets the block's last node put a number straight where the block's result is wanted, which saves a Move.
  /// That register may hold a loop's previous value, so the node must read all its inputs before it writes.
  void aim_last_node(const ir::Block& block, const Registers& destinations) {
    const ir::Node& last = *block.nodes.back();
    const Operator* op = operator_of(last);
    const bool reads_first = op != nullptr ? op->kernel().signature() != nullptr : last.kind == ir::kinds::kIf;
    if (!reads_first || last.outputs.size() != 1 || !is_plain(last.outputs[0]->type)) return;
    const auto result = std::ranges::find(block.results, last.outputs[0]);
    if (result == block.results.end()) return;
    const uint32_t destination = destinations[result - block.results.begin()];
    const auto is_in_destination = [&](const ir::Variable* other) { return registers_[other->id] == destination; };
    if (std::ranges::none_of(block.results, is_in_destination)) registers_[last.outputs[0]->id] = destination;
  }

  void lower_nodes(const ir::Block& block, const Registers& destinations) {
    for (const ir::Node* node : block.nodes) {
      if (node == block.nodes.back() && !destinations.empty()) aim_last_node(block, destinations);
      if (node->kind == ir::kinds::kIf) {
        lower_if(*node);
      } else if (node->kind == ir::kinds::kLoop) {
        lower_loop(*node);
      } else if (std::optional<Value> value =
                     node->kind == ir::kinds::kConstant ? ir::constant_value(*node->outputs[0]) : std::nullopt) {
        registers_[node->outputs[0]->id] = add_constant(std::move(*value));
      } else {
        lower_call(*node);
      }
    }
  }

  void move_results(const ir::Block& block, const Registers& destinations) {
    Registers releases;
    for (const ir::Variable* result : block.results) {
      if (last_uses_.dies_with(&block, result) && needs_release(result)) releases.push_back(register_of(result));
    }
    emit_moves(registers_of(block.results), destinations, std::move(releases));
  }

  void release_after(const ir::Node& node) {
    Registers releases = releases_at(node);
    if (!releases.empty()) emit(Opcode::Release).releases = keep(std::move(releases));
  }

  void lower_if(const ir::Node& node) {
    const Registers outputs = registers_of(node.outputs);
    uint32_t pending_jump = here();
    emit(Opcode::JumpUnless, registers_of(node.inputs), {}, &node);
    for (const ir::Block* branch : node.blocks) {
      if (branch != node.blocks.front()) {
        emit(Opcode::Jump);
        code_->instructions[std::exchange(pending_jump, here() - 1)].target = here();
      }
      lower_nodes(*branch, outputs);
      move_results(*branch, outputs);
    }
    code_->instructions[pending_jump].target = here();
    release_after(node);
  }

  void lower_loop(const ir::Node& node) {
    const ir::Block& body = *node.blocks[0];
    const uint32_t most_turns = register_of(node.inputs[0]);
    const uint32_t turn = register_of(body.parameters[0]);
    // The carried values live in the body's parameters, which are also the loop's outputs.
    Registers state = registers_of(body.parameters);
    for (size_t index = 0; index < node.outputs.size(); ++index) registers_[node.outputs[index]->id] = state[index + 1];
    Registers initial = registers_of(Variables(node.inputs).subspan(1));
    initial[0] = add_constant(-1);
    emit_moves(initial, state);
    emit(Opcode::Loop, {register_of(node.inputs[1]), most_turns, turn}, {}, &node);
    const uint32_t skip = here();
    emit(Opcode::Jump);
    code_->instructions[skip - 1].target = here();

    state[0] = register_count_++;
    lower_nodes(body, state);
    // The condition can stay where it is, unless the carried values are about to replace it.
    const uint32_t condition = register_of(body.results[0]);
    if (is_plain(body.results[0]->type) && std::ranges::find(state, condition) == state.end()) state[0] = condition;
    move_results(body, state);
    emit(Opcode::Loop, {state[0], most_turns, turn}, {}, &node).target = skip + 1;
    code_->instructions[skip].target = here();
    release_after(node);
  }

  void lower_call(const ir::Node& node) {
    const Operator* op = operator_of(node);
    const Kernel& kernel = op != nullptr ? op->kernel() : code_->kernels.emplace_back(object_kernel(node));
    const bool is_direct = op == nullptr || (op->is_built_in() && is_plain_call(op->schema()));
    Instruction& call = emit(is_direct ? Opcode::Kernel : Opcode::Operator, registers_of(node.inputs),
                             registers_of(node.outputs), &node);
    call.op = op;
    call.entry = kernel.entry();
    call.closure = kernel.closure();
    call.releases = keep(releases_at(node));
    if (op != nullptr && op->reads_site()) call.operands.site = &code_->sites.emplace_back(site_of(node));
    if (node.inputs.size() > 64) return;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const bool is_last_use =
          std::ranges::find(call.releases, register_of(node.inputs[index])) != call.releases.end() &&
          std::ranges::count(node.inputs, node.inputs[index]) == 1;
      if (is_last_use) call.operands.last_uses |= uint64_t{1} << index;
    }
  }

  std::unique_ptr<Code> code_ = std::make_unique<Code>();
  const LastUses last_uses_;
  Registers registers_;
  uint32_t register_count_ = 0;
};

}  // namespace

std::unique_ptr<Code> lower(const ir::Graph& graph) { return Lowering(graph).take(); }

}  // namespace modelrun
