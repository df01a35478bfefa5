#include "loader/torchscript/compiler/function_compiler.h"

#include <algorithm>

#include "core/base/check.h"
#include "loader/torchscript/compiler/types.h"
#include "runtime/module/stored_values.h"
#include "runtime/vm/linker.h"

namespace modelrun::torchscript {
namespace {

/// Throwing takes about as long as compiling so many nodes.
constexpr int64_t kStepsOfFailure = 32;
constexpr size_t kMaxReasonBytes = 1000;

bool holds_tensor_or_object(const Value& value) {
  bool found = false;
  for_each_reachable(value, [&](const Value& part) { found |= part.is_tensor() || part.is_object(); });
  return found;
}

}  // namespace

FunctionCompiler::FunctionCompiler(Definitions& definitions, FunctionDefinition& function)
    : definitions_(definitions),
      function_(function),
      signature_(definitions.signature(function)),
      builder_(definitions) {}

Restore<Origin> FunctionCompiler::locate(uint32_t offset) {
  return {builder_.origin, definitions_.origin(*function_.file, offset)};
}

bool FunctionCompiler::defer_failure(FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (definitions_.is_exhausted()) throw;
    definitions_.spend(kStepsOfFailure);
    const std::string reason = printable(std::string_view(error.what()).substr(0, kMaxReasonBytes));
    builder_.append(kUnsupported)->set_attribute("reason", reason);
    scope_->always_leaves = true;
    return false;
  }
}

ir::Variable* FunctionCompiler::in_training() {
  const Variables& parameters = builder_.graph().body().parameters;
  if (function_.owner == nullptr) return parameters.back();
  // A frozen module has no mode, and was frozen in eval mode.
  const bool has_mode =
      function_.owner->kind == ClassDefinition::Kind::Module && function_.owner->slots.contains("training");
  return has_mode ? convert(builder_, attribute(parameters[0], "training"), TypeKind::Bool) : builder_.constant(false);
}

/// Callers from outside name an enum's member, and leave out a default that no schema can hold, such as a tensor.
/// For those two, this declares a wider type and emits what narrows it.
Argument FunctionCompiler::declare_parameter(const Argument& declared, ir::Variable*& value) {
  Argument offered = declared;
  offered.type = definitions_.runtime_type(declared.type);
  const bool is_public = function_.owner != nullptr && function_.owner->kind == ClassDefinition::Kind::Module;
  ClassDefinition* named =
      is_public && declared.type.kind() == TypeKind::Class ? &definitions_.class_of(declared.type) : nullptr;
  ir::Variable* given = value;
  if (named != nullptr && named->kind == ClassDefinition::Kind::Enum) {
    given->type = offered.type = Type::union_of({declared.type, TypeKind::String});
    if (declared.default_value) offered.default_value = declared.default_value->to_object().attribute("name");
    const Type table = Type::dict(TypeKind::String, declared.type);
    value = builder_.select(
        builder_.is_instance(given, {TypeKind::String}),
        [&] {
          return subscript(builder_.constant(definitions_.use(*named).members, table),
                           builder_.cast(given, TypeKind::String), nullptr);
        },
        [&] { return builder_.cast(given, declared.type); });
  } else if (declared.default_value && holds_tensor_or_object(*declared.default_value)) {
    offered.default_value.reset();
    if (!is_public || offered.type.accepts({})) return offered;
    given->type = offered.type = Type::optional(offered.type);
    offered.default_value.emplace();
    value = builder_.select(
        emit_operator(builder_, "aten::__is__", {given, builder_.constant({})}),
        [&] { return builder_.constant(*declared.default_value, declared.type); },
        [&] { return builder_.cast(given, declared.type); });
  } else if (declared.default_value) {
    offered.default_value = copy_containers(*declared.default_value);
  }
  return offered;
}

Function FunctionCompiler::compile() {
  ir::Graph& graph = builder_.graph();
  const Statement& syntax = *function_.syntax;
  const auto place = locate(syntax.offset);
  const Type& result_type = signature_.returns[0].type;
  Schema schema{.name = signature_.name, .returns = {{.type = definitions_.runtime_type(result_type)}}};
  for (size_t index = 0; index < syntax.parameters.size(); ++index) {
    const Argument& declared = signature_.arguments[index];
    ir::Variable* value = graph.add_parameter(&graph.body(), declared.type, declared.name);
    schema.arguments.push_back(declare_parameter(declared, value));
    bind(syntax.parameters[index].name, value);
  }
  if (function_.owner == nullptr) {
    graph.add_parameter(&graph.body(), TypeKind::Bool, "in_training");
    schema.arguments.push_back({.name = "in_training", .type = TypeKind::Bool, .keyword_only = true});
  }

  // PyTorch writes one `return`, at the end. Anything else needs the variables that track exits.
  const std::span<const Statement> body = syntax.body;
  if (body.back().kind != Statement::Kind::Return || has_exit(body.first(body.size() - 1))) {
    bind(kExit, builder_.constant(static_cast<int>(Exit::None)));
    bind(kResult, builder_.uninitialized(result_type));
  }
  compile_block(body);
  if (!scope_->always_leaves && !Type(TypeKind::None).is_subtype_of(result_type))
    defer_failure([&] { fail("'{}' does not return a value on every path", syntax.name); });
  const Meaning* result = scope_->find(kResult).meaning;
  graph.body().results = {result != nullptr && result->value != nullptr ? result->value
                                                                        : builder_.uninitialized(result_type)};
  replace_nested_tensors(builder_);
  return {.schema = std::move(schema), .graph = std::move(graph)};
}

}  // namespace modelrun::torchscript
