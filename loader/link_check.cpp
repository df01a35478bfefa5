#include "loader/link_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/base/check.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/failure.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

std::string full_name(const ir::Node& node) {
  return node.overload.empty() ? node.kind : node.kind + "." + node.overload;
}

std::string why_nothing_fits(const ir::Node& node) {
  if (find_overloads(node.kind).empty()) return "";
  std::vector<std::string> types;
  types.reserve(node.inputs.size());
  for (const ir::Variable* input : node.inputs) types.push_back(input->type.str());
  return fmt::format("no overload takes ({}) and has {} result(s)", fmt::join(types, ", "), node.outputs.size());
}

/// Names and defaults may differ, since a program passes every argument by position.
bool have_same_meaning(const std::vector<Argument>& a, const std::vector<Argument>& b) {
  return std::ranges::equal(
      a, b, [](const Argument& x, const Argument& y) { return x.type == y.type && x.is_written() == y.is_written(); });
}

}  // namespace

std::vector<MissingOperator> find_missing_operators(const Package& package) {
  std::vector<MissingOperator> missing;
  std::set<std::string> reported;
  for (const auto& [name, function] : package.functions) {
    for_each_node(function->graph.body(), [&](const ir::Node* node) {
      if (is_structural(*node) || resolve_operator(*node) != nullptr || !reported.insert(full_name(*node)).second)
        return;
      missing.push_back({full_name(*node), why_nothing_fits(*node), node->location});
    });
  }
  return missing;
}

void check_operators(const Package& package) {
  std::map<std::string, const Schema*> expected;
  for (const Schema& schema : package.operator_schemas) {
    expected.emplace(schema.full_name(), &schema);
    const Operator* registered = find_operator(schema.full_name());
    if (registered == nullptr) continue;
    MODELRUN_CHECK(
        have_same_meaning(schema.arguments, registered->schema().arguments) &&
            have_same_meaning(schema.returns, registered->schema().returns),
        "the operator {} is registered with another schema than the package's.\n  package:    {}\n  registered: {}",
        schema.full_name(), schema.str(), registered->schema().str());
  }
  const std::vector<MissingOperator> missing = find_missing_operators(package);
  if (missing.empty()) return;
  std::string message = fmt::format("the package needs {} operator(s) that are not registered:", missing.size());
  bool has_custom = false;
  for (const MissingOperator& each : missing) {
    const auto schema = expected.find(each.name);
    has_custom |= !each.name.starts_with("aten::") && !each.name.starts_with("prim::");
    message += "\n  " + (schema != expected.end() ? schema->second->str() : each.name);
    if (!each.reason.empty()) message += ": " + each.reason;
    if (const std::string place = describe_place(each.location.get()); !place.empty()) message += ", used" + place;
  }
  if (has_custom)
    message +=
        "\nLoad the library that defines a custom operator first: --load-ops LIBRARY on the command line, or "
        "load_ops() in C++ and Python.";
  fail("{}", message);
}

}  // namespace modelrun
