// Calls of methods, functions, classes and operators.

#include <modelrun/operator.h>

#include "core/base/check.h"
#include "core/syntax/lexer.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/hooks.h"
#include "loader/torchscript/compiler/quantized.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

Variables bind_or_fail(GraphBuilder& builder, const Schema& schema, const Arguments& arguments) {
  builder.definitions().spend(std::ssize(schema.arguments) * (1 + std::ssize(arguments.keywords)) / 4);
  std::optional<Variables> matched = match_arguments(schema, arguments);
  MODELRUN_CHECK(matched, "'{}' does not take {}", schema.name, describe(arguments));
  return pass_arguments(builder, schema, std::move(*matched));
}

}  // namespace

Arguments FunctionCompiler::arguments_of(std::span<const Expression> expressions, const Schema* schema, size_t first) {
  Arguments arguments;
  for (const Expression& expression : expressions) {
    if (expression.kind == Expression::Kind::Keyword) {
      arguments.keywords.emplace_back(expression.name, value_of(expression.parts[0]));
      continue;
    }
    const size_t position = first + arguments.positional.size();
    const bool is_declared = schema != nullptr && position < schema->arguments.size();
    arguments.positional.push_back(value_of(expression, is_declared ? &schema->arguments[position].type : nullptr));
  }
  return arguments;
}

Variables FunctionCompiler::call(const Expression& expression, const Type* hint, size_t result_count) {
  const auto place = locate(expression.offset);
  if (ir::Variable* result = call_builtin(expression)) return {result};
  return call(expression.parts[0], std::span(expression.parts).subspan(1), hint, result_count);
}

ir::Variable* FunctionCompiler::as_one_value(const Variables& results) {
  return results.empty() ? builder_.constant({}) : results.size() == 1 ? results[0] : builder_.tuple(results);
}

Variables FunctionCompiler::call(const Expression& callee, std::span<const Expression> arguments, const Type* hint,
                                 size_t result_count) {
  if (callee.kind != Expression::Kind::Attribute) return call_meaning(meaning_of(callee), arguments, result_count);

  const Meaning owner = meaning_of(callee.parts[0]);
  if (owner.value == nullptr)
    return call_meaning({.path = fmt::format("{}.{}", owner.path, callee.name)}, arguments, result_count);
  if (owner.value->type.kind() == TypeKind::Class) return {call_method(owner.value, callee.name, arguments)};
  if (callee.name == "tolist" && arguments.empty()) return {to_list(owner.value, hint)};
  Arguments given = arguments_of(arguments);
  given.positional.insert(given.positional.begin(), owner.value);
  return call_operator(fmt::format("aten::{}", callee.name), std::move(given), result_count);
}

Variables FunctionCompiler::call_meaning(const Meaning& callee, std::span<const Expression> arguments,
                                         size_t result_count) {
  if (callee.closure != nullptr && arguments.empty()) return {call_closure(*callee.closure)};
  if (callee.value != nullptr) return {call_method(callee.value, "forward", arguments)};
  const std::string_view path = callee.path;
  if (std::string name = operator_name(path); !name.empty())
    return call_operator(std::move(name), arguments_of(arguments), result_count);
  if (FunctionDefinition* function = definitions_.find_function(path))
    return {call_function(*function, arguments_of(arguments, &definitions_.signature(*function)))};

  constexpr std::string_view kNew = ".__new__";
  const bool only_allocates = path.ends_with(kNew);
  ClassDefinition* definition =
      definitions_.find_class(path.substr(0, path.size() - (only_allocates ? kNew.size() : 0)));
  MODELRUN_CHECK(definition != nullptr, "'{}' is not defined", path);
  if (definition->kind == ClassDefinition::Kind::NamedTuple) return {construct(*definition, arguments)};
  MODELRUN_CHECK(definition->kind == ClassDefinition::Kind::Script, "a program cannot make a '{}'", definition->name);
  ir::Variable* object =
      builder_.emit(ir::kinds::kCreateObject, {}, definitions_.type_of_class(definitions_.use(*definition)));
  if (!only_allocates) call_method(object, "__init__", arguments);
  return {object};
}

Variables FunctionCompiler::call_operator(std::string name, Arguments arguments, size_t result_count) {
  constexpr std::string_view kQuantized = "quantized::";
  if (name.starts_with(kQuantized)) {
    const std::string own = fmt::format("{}.{}", kQuantizedModule, name.substr(kQuantized.size()));
    if (FunctionDefinition* function = definitions_.find_function(own)) return {call_function(*function, arguments)};
  }
  if (name == "aten::quantized_lstm" || name == "aten::quantized_gru") {
    name.erase(name.find("quantized_"), std::size("quantized"));
    use_float_cells(arguments);
  }
  const OperatorCall call{std::move(name), std::move(arguments), result_count, [this] { return in_training(); }};
  const Variables results = emit_operator(builder_, call);
  scope_->always_leaves |= call.name == "prim::RaiseException";
  scope_->has_guesses |=
      !results.empty() && results[0]->type.kind() == TypeKind::Any && find_overloads(call.name).empty();
  return results;
}

/// Turns the arguments of a quantized recurrent layer into those of a plain one, which always has biases.
void FunctionCompiler::use_float_cells(Arguments& arguments) {
  Variables& given = arguments.positional;
  const Type cells = Type::list(Type::of_class(fmt::format("{}.CellParamsBase", kRecurrentModule)));
  const auto found = std::ranges::find(given, cells, &ir::Variable::type);
  MODELRUN_CHECK(given.end() - found > 1, "its recurrent layers are quantized in a form older than torch 1.6's");
  found[0] = call_function(*definitions_.find_function(fmt::format("{}.flat_weights", kRecurrentModule)), {{*found}});
  found[1] = builder_.constant(true);
  arguments.keywords.clear();
}

ir::Variable* FunctionCompiler::call_method(ir::Variable* self, std::string_view name,
                                            std::span<const Expression> arguments) {
  ClassDefinition& owner = definitions_.use(definitions_.class_of(self->type));
  const auto method = owner.methods.find(name);
  if (method == owner.methods.end()) {
    MODELRUN_CHECK(name != "forward" && owner.slots.contains(name), "'{}' has no method '{}'", owner.name, name);
    return call_method(attribute(self, name), "forward", arguments);
  }
  const Schema& signature = definitions_.signature(method->second);
  Arguments given = arguments_of(arguments, &signature, 1);
  given.positional.insert(given.positional.begin(), self);
  // A caller's code spells out the calls of its callee's hooks.
  return builder_.emit_named(ir::kinds::kCallMethod,
                             owner.has_hooked_forward && name == "forward" ? kPlainForward : name,
                             bind_or_fail(builder_, signature, given), signature.returns[0].type);
}

ir::Variable* FunctionCompiler::call_function(FunctionDefinition& function, const Arguments& arguments) {
  const Schema& signature = definitions_.signature(function);
  Variables inputs = bind_or_fail(builder_, signature, arguments);
  inputs.push_back(in_training());
  inputs.insert(inputs.begin(),
                builder_.emit_named(ir::kinds::kConstant, definitions_.use(function).name, {}, TypeKind::Function));
  return builder_.emit(ir::kinds::kCallFunction, std::move(inputs), signature.returns[0].type);
}

ir::Variable* FunctionCompiler::construct(ClassDefinition& definition, std::span<const Expression> arguments) {
  const Type& type = definitions_.type_of_class(definition);
  definitions_.spend(measure(type));
  Schema fields{.name = definition.name};
  for (const std::string& field : type.fields())
    fields.arguments.push_back({.name = field, .type = type.elements()[fields.arguments.size()]});
  return builder_.emit("prim::TupleConstruct", bind_or_fail(builder_, fields, arguments_of(arguments, &fields)), type);
}

/// Forked work runs at once, in the caller's graph.
ir::Variable* FunctionCompiler::call_closure(const Statement& closure) {
  const DepthGuard guard(depth_, kMaxNesting);
  const std::span<const Statement> body = closure.body;
  MODELRUN_CHECK(closure.parameters.empty() && body.back().kind == Statement::Kind::Return &&
                     !has_exit(body.first(body.size() - 1)),
                 "the nested function '{}' takes arguments, or does not end in its one return", closure.name);
  Scope own{.parent = scope_};
  const Restore inner(scope_, &own);
  for (const Statement& statement : body.first(body.size() - 1)) compile_statement(statement);
  return value_of(*body.back().value);
}

}  // namespace modelrun::torchscript
