#include "loader/torchscript/compiler/hooks.h"

#include "core/base/check.h"
#include "loader/torchscript/compiler/graph_builder.h"

namespace modelrun::torchscript {

void add_hooked_forward(Definitions& definitions, ClassDefinition& top) {
  auto& functions = definitions.package().functions;
  const std::shared_ptr<const Function> plain = functions.at(top.name + ".forward");
  Schema schema = plain->schema;
  GraphBuilder builder(definitions);
  ir::Block& body = builder.graph().body();
  for (const Argument& argument : schema.arguments) builder.graph().add_parameter(&body, argument.type, argument.name);
  Variables arguments(body.parameters.begin() + 1, body.parameters.end());

  const auto call = [&](std::string_view name, Variables inputs) {
    inputs.insert(inputs.begin(), body.parameters[0]);
    const auto method = functions.find(fmt::format("{}.{}", top.name, name));
    MODELRUN_CHECK(method != functions.end() && method->second->schema.arguments.size() == inputs.size(),
                   "the hook '{}' is missing, or takes other arguments than hooks do", name);
    return builder.emit_named(ir::kinds::kCallMethod, name, std::move(inputs), method->second->schema.returns[0].type);
  };
  MODELRUN_CHECK(functions.emplace(fmt::format("{}.{}", top.name, kPlainForward), plain).second,
                 "the top module has a method called '{}'", kPlainForward);
  top.layout->methods.emplace_back(kPlainForward);

  for (const std::string& hook : top.pre_hooks) {
    ir::Variable* changed = call(hook, {builder.tuple(arguments)});
    if (changed->type.kind() == TypeKind::None) continue;
    // As in Python, anything but a tuple is the one argument.
    arguments =
        changed->type.kind() == TypeKind::Tuple ? builder.unpack(changed, arguments.size()) : Variables{changed};
  }
  ir::Variable* result = call(kPlainForward, arguments);
  for (const std::string& hook : top.hooks) {
    ir::Variable* changed = call(hook, {builder.tuple(arguments), result});
    if (changed->type.kind() != TypeKind::None) result = changed;
  }
  body.results = {result};
  schema.returns[0].type = result->type;
  functions[top.name + ".forward"] =
      std::make_shared<const Function>(Function{std::move(schema), std::move(builder.graph())});
}

}  // namespace modelrun::torchscript
