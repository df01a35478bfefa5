#pragma once

#include "loader/torchscript/compiler/operator_calls.h"
#include "loader/torchscript/compiler/scope.h"

namespace modelrun::torchscript {

/// Turns one function's syntax tree into a graph, in one pass that infers types as it goes.
///
/// A statement that cannot be compiled becomes a kUnsupported node, which is an error only if a call
/// reaches it. A free function takes one more argument than it declares: whether its caller is in training mode.
class FunctionCompiler {
 public:
  FunctionCompiler(Definitions& definitions, FunctionDefinition& function);

  Function compile();

 private:
  /// How far control has left the statement that it was in. The graph holds it in the variable kExit.
  enum class Exit : uint8_t { None, Continue, Break, Return };
  /// Names that no source can spell.
  static constexpr std::string_view kExit = "exit.";
  static constexpr std::string_view kResult = "result.";

  struct Branch {
    ir::Block* block = nullptr;
    Scope scope;
  };
  struct Condition {
    ir::Variable* value = nullptr;
    Refinements if_true;
    Refinements if_false;
  };

  // function_compiler.cpp
  Argument declare_parameter(const Argument& declared, ir::Variable*& value);
  ir::Variable* in_training();
  [[nodiscard]] Restore<Origin> locate(uint32_t offset);
  /// Runs `work`. If that fails, this emits the reason in its place, and returns false.
  bool defer_failure(FunctionRef<void()> work);

  // statements.cpp
  void compile_block(std::span<const Statement> statements);
  void compile_statement(const Statement& statement);
  void compile_assignment(const Statement& statement);
  void assign(const Expression& target, ir::Variable* value);
  void bind(std::string_view name, ir::Variable* value);
  void compile_with(const Statement& statement);

  // control_flow.cpp
  Branch compile_branch(Refinements refinements, FunctionRef<void()> work);
  void compile_if(const Condition& condition, FunctionRef<void()> if_true, FunctionRef<void()> if_false);
  std::optional<Type> reconcile(std::array<Branch, 2>& branches, std::array<ir::Variable*, 2>& values);
  void compile_loop(const Statement& loop);
  void emit_loop(const Statement& loop, ir::Variable* turns, FunctionRef<void(ir::Variable* turn)> begin_turn);
  void leave(Exit exit);
  ir::Variable* exit_is_below(Exit exit);
  void end_exit(Exit exit);

  // expressions.cpp
  Meaning meaning_of(const Expression& expression, const Type* hint = nullptr);
  /// `hint` is the type that the context asks for, which containers take on.
  ir::Variable* value_of(const Expression& expression, const Type* hint = nullptr);
  Meaning look_up(std::string_view name);
  ir::Variable* attribute(ir::Variable* owner, std::string_view name);
  ir::Variable* subscript(ir::Variable* container, ir::Variable* index, const Type* hint);
  ir::Variable* container(const Expression& display, const Type* hint);
  Type common_type(const Variables& values, const Type& if_none);

  // conditions.cpp
  Condition condition_of(const Expression& expression);
  Condition connect(const Expression& expression);
  Condition test_type(const Expression& subject, std::vector<Type> types);

  // calls.cpp
  /// `result_count` is how many values the statement takes from it.
  Variables call(const Expression& expression, const Type* hint, size_t result_count);
  Variables call(const Expression& callee, std::span<const Expression> arguments, const Type* hint,
                 size_t result_count);
  /// None, the one result, or a tuple.
  ir::Variable* as_one_value(const Variables& results);
  Arguments arguments_of(std::span<const Expression> expressions, const Schema* schema = nullptr, size_t first = 0);
  Variables call_meaning(const Meaning& callee, std::span<const Expression> arguments, size_t result_count);
  Variables call_operator(std::string name, Arguments arguments, size_t result_count);
  void use_float_cells(Arguments& arguments);
  ir::Variable* call_method(ir::Variable* self, std::string_view name, std::span<const Expression> arguments);
  ir::Variable* call_function(FunctionDefinition& function, const Arguments& arguments);
  ir::Variable* construct(ClassDefinition& definition, std::span<const Expression> arguments);
  ir::Variable* call_closure(const Statement& closure);

  // builtins.cpp
  /// Null if `name` is not one of the functions that take a type or a name, or that are more than an operator.
  ir::Variable* call_builtin(const Expression& expression);
  ir::Variable* to_list(ir::Variable* tensor, const Type* hint);
  ir::Variable* device(const std::string& name);

  Definitions& definitions_;
  FunctionDefinition& function_;
  const Schema& signature_;
  GraphBuilder builder_;
  Scope outermost_;
  Scope* scope_ = &outermost_;
  /// Of the expressions that are being compiled, through closures too.
  int depth_ = 0;
  int loop_depth_ = 0;
};

/// The name of the operator that a path such as "torch.add", "ops.prim.min" or "len" calls. Empty if it calls none.
std::string operator_name(std::string_view path);

}  // namespace modelrun::torchscript
