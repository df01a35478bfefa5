#include "tests/runtime/text_modules.h"

namespace modelrun::testing {

std::shared_ptr<const Function> function_of(const std::string& name, ir::Graph graph) {
  Schema schema{.name = name};
  for (const ir::Variable* parameter : graph.body().parameters) {
    schema.arguments.push_back({.name = parameter->name, .type = parameter->type, .spelling = parameter->type.str()});
  }
  schema.returns.push_back({.spelling = "Any"});
  return std::make_shared<Function>(Function{std::move(schema), std::move(graph)});
}

Package package_of_graphs(const std::map<std::string, std::string>& methods, const Attributes& attributes) {
  Package package;
  Class top{.name = "test.M"};
  for (const auto& [name, text] : methods) {
    top.methods.push_back(name);
    package.functions["test.M." + name] = function_of(name, ir::parse(text));
  }
  for (const auto& [name, value] : attributes) {
    top.attributes.push_back({name, Type::of(value), value.is_tensor() ? Class::Role::Parameter : Class::Role::Plain});
  }
  package.root = make_ref<Object>(package.classes.emplace_back(std::make_shared<const Class>(std::move(top))));
  for (size_t slot = 0; slot < attributes.size(); ++slot) package.root->slots[slot] = attributes[slot].second;
  return package;
}

Module module_of(const std::string& forward, const Attributes& attributes, const LoadOptions& options) {
  return load(package_of_graphs({{"forward", forward}}, attributes), options);
}

}  // namespace modelrun::testing
