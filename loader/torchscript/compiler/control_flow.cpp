// Branches, loops and early exits, in single-assignment form.

#include <set>

#include "core/base/check.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

using Names = std::set<std::string_view>;

void collect_targets(const Expression& target, Names& names) {
  if (target.kind == Expression::Kind::Name) names.insert(target.name);
  if (target.kind != Expression::Kind::Tuple) return;
  for (const Expression& part : target.parts) collect_targets(part, names);
}

/// Returns how many statements it looked at.
int64_t collect_assigned(std::span<const Statement> statements, Names& names) {
  int64_t count = std::ssize(statements);
  for (const Statement& statement : statements) {
    if (statement.kind == Statement::Kind::Function) continue;
    if (statement.target) collect_targets(*statement.target, names);
    count += collect_assigned(statement.body, names) + collect_assigned(statement.alternative, names);
  }
  return count;
}

ir::Variable* value_in(const Scope& scope, std::string_view name) {
  const Meaning* meaning = scope.find(name).meaning;
  return meaning != nullptr ? meaning->value : nullptr;
}

}  // namespace

FunctionCompiler::Branch FunctionCompiler::compile_branch(Refinements refinements, FunctionRef<void()> work) {
  Branch branch{builder_.graph().make_block(), {.parent = scope_, .refinements = std::move(refinements)}};
  {
    const Restore inner(scope_, &branch.scope);
    builder_.inside(branch.block, work);
  }
  return branch;
}

/// The type of one name after a branch. A side that leaves, or that had to guess, gives way to the other.
std::optional<Type> FunctionCompiler::reconcile(std::array<Branch, 2>& branches, std::array<ir::Variable*, 2>& values) {
  const bool has_both = values[0] != nullptr && values[1] != nullptr;
  if (has_both) definitions_.spend(measure(values[0]->type) * measure(values[1]->type) / 16);
  std::optional<Type> both = has_both ? unify(values[0]->type, values[1]->type) : std::nullopt;
  for (const size_t side : {0, 1}) {
    const Scope& scope = branches[side].scope;
    if (values[1 - side] == nullptr) continue;
    const Type& kept = values[1 - side]->type;
    const bool is_guess = has_both && scope.has_guesses && !branches[1 - side].scope.has_guesses &&
                          kept.kind() != TypeKind::None && (!both || (both->kind() == TypeKind::Any && kept != *both));
    if (!is_guess && (both || !scope.always_leaves)) continue;
    builder_.inside(branches[side].block, [&] {
      values[side] = is_guess ? builder_.checked_cast(values[side], kept) : builder_.uninitialized(kept);
    });
    return kept;
  }
  return both;
}

void FunctionCompiler::compile_if(const Condition& condition, FunctionRef<void()> if_true,
                                  FunctionRef<void()> if_false) {
  std::array branches{compile_branch(condition.if_true, if_true), compile_branch(condition.if_false, if_false)};
  Names assigned;
  for (const Branch& branch : branches) {
    for (const auto& [name, meaning] : branch.scope.names) assigned.insert(name);
  }
  definitions_.spend(std::ssize(assigned));

  std::vector<std::pair<std::string_view, std::optional<Type>>> merged;
  for (const std::string_view name : assigned) {
    std::array values{value_in(branches[0].scope, name), value_in(branches[1].scope, name)};
    // PyTorch gives every value a name of its own, so most end with their branch.
    const bool is_local = values[0] == nullptr || values[1] == nullptr;
    if (is_local && !branches[values[0] == nullptr ? 0 : 1].scope.always_leaves &&
        scope_->find(name).meaning == nullptr)
      continue;
    const std::optional<Type>& type = merged.emplace_back(name, reconcile(branches, values)).second;
    if (!type) continue;
    measure(*type);
    for (const size_t side : {0, 1}) branches[side].block->results.push_back(values[side]);
  }

  ir::Node* node = builder_.append(ir::kinds::kIf, {condition.value});
  node->blocks = {branches[0].block, branches[1].block};
  for (const auto& [name, type] : merged)
    type ? bind(name, builder_.add_output(node, *type)) : scope_->assign(name, {});
  const Scope& first = branches[0].scope;
  const Scope& second = branches[1].scope;
  if (first.always_leaves != second.always_leaves) {
    for (const auto& [name, type] : (first.always_leaves ? second : first).refinements)
      scope_->refinements.insert_or_assign(name, type);
  }
  scope_->always_leaves |= first.always_leaves && second.always_leaves;
  scope_->may_exit |= first.may_exit || second.may_exit;
  scope_->has_guesses |= first.has_guesses && second.has_guesses;
}

void FunctionCompiler::leave(Exit exit) {
  if (scope_->find(kExit).meaning != nullptr) bind(kExit, builder_.constant(static_cast<int>(exit)));
  scope_->always_leaves = scope_->may_exit = true;
}

ir::Variable* FunctionCompiler::exit_is_below(Exit exit) {
  return emit_operator(builder_, "aten::lt", {value_in(*scope_, kExit), builder_.constant(static_cast<int>(exit))});
}

/// Control has arrived where `exit` leads, so only the exits beyond it go on.
void FunctionCompiler::end_exit(Exit exit) {
  ir::Variable* state = value_in(*scope_, kExit);
  bind(kExit, builder_.select(
                  exit_is_below(static_cast<Exit>(static_cast<int>(exit) + 1)),
                  [&] { return builder_.constant(static_cast<int>(Exit::None)); }, [&] { return state; }));
}

void FunctionCompiler::compile_loop(const Statement& loop) {
  if (loop.kind == Statement::Kind::While) return emit_loop(loop, builder_.constant(INT64_MAX), [](ir::Variable*) {});
  if (!loop.value->is_call_of("range")) {
    ir::Variable* sequence = value_of(*loop.value);
    if (sequence->type.kind() == TypeKind::Dict) sequence = emit_operator(builder_, "aten::keys", {sequence});
    return emit_loop(loop, emit_operator(builder_, "aten::len", {sequence}),
                     [&](ir::Variable* turn) { assign(*loop.target, subscript(sequence, turn, nullptr)); });
  }
  Arguments arguments = arguments_of(std::span(loop.value->parts).subspan(1));
  Variables& bounds = arguments.positional;
  MODELRUN_CHECK(!bounds.empty() && bounds.size() <= 3 && arguments.keywords.empty(),
                 "range() takes one to three ints");
  for (ir::Variable*& bound : bounds) bound = convert(builder_, bound, TypeKind::Int);
  if (bounds.size() == 1) return emit_loop(loop, bounds[0], [&](ir::Variable* turn) { assign(*loop.target, turn); });
  if (bounds.size() == 2) bounds.push_back(builder_.constant(1));
  emit_loop(loop, emit_operator(builder_, "aten::__range_length", bounds), [&](ir::Variable* turn) {
    assign(*loop.target, emit_operator(builder_, "aten::__derive_index", {turn, bounds[0], bounds[2]}));
  });
}

void FunctionCompiler::emit_loop(const Statement& loop, ir::Variable* turns,
                                 FunctionRef<void(ir::Variable*)> begin_turn) {
  const auto goes_on = [&] {
    return loop.kind == Statement::Kind::While ? condition_of(*loop.value).value : builder_.constant(true);
  };
  Names carried{kExit, kResult};
  definitions_.spend(collect_assigned({&loop, 1}, carried));
  std::erase_if(carried, [&](std::string_view name) { return value_in(*scope_, name) == nullptr; });
  Variables inputs{turns, goes_on()};
  for (const std::string_view name : carried) inputs.push_back(look_up(name).value);

  const Branch body = compile_branch({}, [&] {
    ir::Block& block = builder_.block();
    const Restore inside_loop(loop_depth_, loop_depth_ + 1);
    ir::Variable* turn = builder_.graph().add_parameter(&block, TypeKind::Int);
    for (const std::string_view name : carried) {
      // A variable may be given a narrower value before the loop than inside it.
      const Type& type = name == kResult ? signature_.returns[0].type : value_in(*scope_, name)->type;
      bind(name, builder_.graph().add_parameter(&block, type));
    }
    begin_turn(turn);
    compile_block(loop.body);
    if (scope_->may_exit) {
      block.results = {builder_.select(exit_is_below(Exit::Break), goes_on, [&] { return builder_.constant(false); })};
      end_exit(Exit::Break);
    } else {
      block.results = {goes_on()};
    }
    for (const std::string_view name : carried) {
      const Type& type = block.parameters[block.results.size()]->type;
      block.results.push_back(
          convert(builder_, value_of({.kind = Expression::Kind::Name, .offset = loop.offset, .name = name}), type));
    }
  });

  ir::Node* node = builder_.append(ir::kinds::kLoop, std::move(inputs));
  node->blocks = {body.block};
  for (const std::string_view name : carried)
    bind(name, builder_.add_output(node, body.block->parameters[node->outputs.size() + 1]->type));
  scope_->may_exit |= body.scope.may_exit;
}

}  // namespace modelrun::torchscript
