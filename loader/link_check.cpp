#include "loader/link_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/base/check.h"
#include "core/syntax/lexer.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/failure.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

std::string full_name(const ir::Node& node) {
  return node.overload.empty() ? node.kind : node.kind + "." + node.overload;
}

bool is_missing(const ir::Node& node) { return !is_structural(node) && resolve_operator(node) == nullptr; }

/// Tells whether a call reaches a missing operator whatever its arguments and the module's state.
class Reachability {
 public:
  explicit Reachability(const Package& package) : package_(package) {}

  /// Of `forward`, or of all the top module's methods if it has none.
  bool must_fail() {
    const Class& top = *package_.root->type;
    const auto fails = [&](const std::string& method) { return must_fail(top.name + "." + method, 0); };
    if (std::ranges::count(top.methods, "forward") > 0) return fails("forward");
    return !top.methods.empty() && std::ranges::all_of(top.methods, fails);
  }

 private:
  bool must_fail(const std::string& function, int depth) {
    const auto found = package_.functions.find(function);
    if (found == package_.functions.end()) return false;
    const auto [verdict, is_new] = verdicts_.emplace(function, false);
    if (is_new) verdict->second = must_fail(found->second->graph.body(), depth);
    return verdict->second;
  }

  bool must_fail(const ir::Block& block, int depth) {
    return depth < kMaxNesting &&
           std::ranges::any_of(block.nodes, [&](const ir::Node* node) { return must_fail(*node, depth + 1); });
  }

  bool must_fail(const ir::Node& node, int depth) {
    if (node.kind == ir::kinds::kIf)
      return node.blocks.size() == 2 && must_fail(*node.blocks[0], depth) && must_fail(*node.blocks[1], depth);
    if (node.kind == ir::kinds::kCallMethod)
      return must_fail(node.inputs[0]->type.name() + "." + node.attribute("name").to_string(), depth);
    if (node.kind != ir::kinds::kCallFunction) return is_missing(node);
    const ir::Node* source = node.inputs[0]->producer;
    const NodeAttribute* name =
        source != nullptr && source->kind == ir::kinds::kConstant ? source->find_attribute("name") : nullptr;
    return name != nullptr && must_fail(name->value.to_string(), depth);
  }

  const Package& package_;
  std::map<std::string, bool> verdicts_;
};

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
      if (!is_missing(*node)) return;
      const std::string reason = why_unresolved(*node);
      if (reported.insert(node->kind == kUnsupported ? reason : full_name(*node)).second)
        missing.push_back({full_name(*node), reason, node->location});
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
  if (!Reachability(package).must_fail()) return;
  const std::vector<MissingOperator> missing = find_missing_operators(package);
  std::string message = fmt::format("the package needs {} operator(s) that are not registered:", missing.size());
  std::set<std::string_view> advice;
  for (const MissingOperator& each : missing) {
    const auto schema = expected.find(each.name);
    advice.insert(advice_on_missing(each.name));
    message += "\n  " + (schema != expected.end() ? schema->second->str() : each.name);
    if (!each.reason.empty()) message += ": " + each.reason;
    if (const std::string place = describe_place(each.location.get()); !place.empty()) message += ", used" + place;
  }
  for (const std::string_view each : advice) message += each;
  fail("{}", message);
}

}  // namespace modelrun
