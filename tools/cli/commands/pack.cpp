#include <algorithm>
#include <set>

#include "commands/commands.h"
#include "commands/programs.h"
#include "display/text.h"

namespace modelrun::cli {
namespace {

/// Returns the class of `self`.
std::string ensure_self(ir::Graph& graph) {
  std::vector<ir::Variable*>& parameters = graph.body().parameters;
  if (parameters.empty() || parameters[0]->type.kind() != TypeKind::Class) {
    graph.add_parameter(&graph.body(), Type::of_class("__torch__.Module"), "self");
    std::rotate(parameters.begin(), parameters.end() - 1, parameters.end());
  }
  return parameters[0]->type.name();
}

/// Several results become a tuple, and none becomes None.
void ensure_one_result(ir::Graph& graph) {
  ir::Block& body = graph.body();
  if (body.results.size() == 1) return;
  ir::Node* node =
      body.results.empty() ? graph.make_constant(Value()) : graph.make_node("prim::TupleConstruct", body.results);
  std::vector<Type> types;
  types.reserve(body.results.size());
  for (const ir::Variable* result : body.results) types.push_back(result->type);
  if (!types.empty()) graph.add_output(node, Type::tuple(std::move(types)));
  body.nodes.push_back(node);
  body.results = node->outputs;
}

Argument make_argument(std::string name, const Type& type) {
  return {.name = std::move(name), .type = type, .spelling = type.str()};
}

Schema schema_of(const ir::Graph& graph) {
  Schema schema{.name = "forward"};
  std::set<std::string> taken;
  for (const ir::Variable* parameter : graph.body().parameters) {
    // TorchScript prints the argument `x` as %x.1, and one that has no name as a number.
    std::string name = parameter->name.substr(0, parameter->name.find('.'));
    if (name.empty() || parse_integer(name)) name = fmt::format("arg{}", taken.size());
    while (!taken.insert(name).second) name += fmt::format("_{}", taken.size());
    schema.arguments.push_back(make_argument(name, parameter->type));
  }
  schema.returns.push_back(make_argument("", graph.body().results[0]->type));
  return schema;
}

Package package_of(ir::Graph graph) {
  ir::verify(graph);
  const auto top = std::make_shared<const Class>(Class{.name = ensure_self(graph), .methods = {"forward"}});
  ensure_one_result(graph);
  Package package;
  package.classes = {top};
  package.root = make_ref<Object>(top);
  package.functions[top->name + ".forward"] = std::make_shared<Function>(Function{schema_of(graph), std::move(graph)});
  verify_package(package);
  return package;
}

}  // namespace

void pack_command(const Options& options) {
  ir::Graph graph = read_text_graph(options.file);
  Package package;
  try {
    package = package_of(std::move(graph));
  } catch (const Error& error) {
    fail("cannot pack '{}': {}", options.file, error.what());
  }
  write_package(package, options.output);
  for (const MissingOperator& op : find_missing_operators(package)) {
    warn(fmt::format("a call needs --load-ops to get past {}{}{}", op.name, op.reason.empty() ? "" : ": ", op.reason));
  }
}

}  // namespace modelrun::cli
