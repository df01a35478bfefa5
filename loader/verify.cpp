#include <modelrun/package.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "core/base/check.h"
#include "runtime/module/stored_values.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

using ClassesByName = std::map<std::string_view, const Class*>;

/// Each attribute and method of each submodule gets its own records, and objects that share a class multiply them.
constexpr size_t kMaxMembers = 2'000'000;

/// Literals and defaults are read by all calls at once, so they must not lead to anything that a method can change.
class LiteralChecker {
 public:
  explicit LiteralChecker(const Value& stored) {
    for_each_reachable(stored, [&](const Value& value) {
      if (value.is_tensor() || value.is_list() || value.is_dict()) stored_.insert(memory_identity(value));
    });
  }

  void check(const Function& function) const {
    for (const Argument& argument : function.schema.arguments) {
      if (argument.default_value) check(*argument.default_value, false);
    }
    for (const InputRule& rule : function.input_rules) {
      check(rule.constant, false);
      for (const Value& step : rule.path) check(step, false);
    }
    for_each_node(function.graph.body(), [&](const ir::Node* node) {
      for (const NodeAttribute& attribute : node->attributes) check(attribute.value, true);
    });
  }

 private:
  void check(const Value& literal, bool may_hold_tensors) const {
    if (memory_identity(literal) == nullptr) return;
    for_each_reachable(literal, [&](const Value& value) {
      MODELRUN_CHECK(!value.is_object() && (may_hold_tensors || !value.is_tensor()),
                     "a literal or a default holds {}, which belongs among the package's constants", value.repr());
      MODELRUN_CHECK(!stored_.contains(memory_identity(value)), "a literal or a default is also stored in the module");
    });
  }

  std::unordered_set<const RefCounted*> stored_;
};

void verify_class(const Package& package, const Class& type) {
  std::set<std::string_view> names;
  for (const Class::Attribute& attribute : type.attributes) {
    MODELRUN_CHECK(names.insert(attribute.name).second, "the class '{}' has two attributes called '{}'", type.name,
                   attribute.name);
  }
  MODELRUN_CHECK(type.kind != Class::Kind::Enum || (names.contains("name") && names.contains("value")),
                 "the enum '{}' lacks a name or a value", type.name);
  names.clear();
  for (const std::string& method : type.methods) {
    const auto found = package.functions.find(type.name + "." + method);
    MODELRUN_CHECK(names.insert(method).second, "the class '{}' lists the method '{}' twice", type.name, method);
    MODELRUN_CHECK(found != package.functions.end() && found->second, "the method '{}' of '{}' has no function", method,
                   type.name);
    MODELRUN_CHECK(!found->second->schema.arguments.empty(), "the method '{}' of '{}' does not take self", method,
                   type.name);
  }
}

void verify_rule(const Function& function, const InputRule& rule) {
  MODELRUN_CHECK(rule.argument < function.schema.arguments.size(),
                 "an input rule is for argument {}, which does not exist", rule.argument);
  const bool has_one_size = rule.kind == InputRule::Kind::Integer || rule.kind == InputRule::Kind::Length;
  MODELRUN_CHECK(!has_one_size || rule.sizes.size() == 1, "an input rule has {} sizes instead of one",
                 rule.sizes.size());
  for (const SizeRule& size : rule.sizes) {
    MODELRUN_CHECK(!size.symbol || (*size.symbol < function.symbols.size() && size.scale > 0),
                   "an input rule has a bad symbol or scale");
  }
}

void verify_references(const Package& package, const ClassesByName& classes, const ir::Node& node) {
  if (node.kind == ir::kinds::kCreateObject) {
    const std::string& name = node.outputs[0]->type.name();
    MODELRUN_CHECK(classes.contains(name), "it makes an object of the unknown class '{}'", name);
  }
  if (node.kind != ir::kinds::kConstant) return;
  if (const NodeAttribute* pool = node.find_attribute("pool")) {
    MODELRUN_CHECK(static_cast<size_t>(pool->value.to_int()) < package.constants.size(),
                   "it uses constant {}, but the package has {}", pool->value.to_int(), package.constants.size());
  }
  if (const NodeAttribute* name = node.find_attribute("name")) {
    MODELRUN_CHECK(package.functions.contains(name->value.to_string()), "it refers to the unknown function '{}'",
                   name->value.to_string());
  }
}

void verify_function(const Package& package, const ClassesByName& classes, const Function& function) {
  ir::verify(function.graph);
  const ir::Block& body = function.graph.body();
  const Schema& schema = function.schema;
  MODELRUN_CHECK(!schema.variadic_arguments && body.parameters.size() == schema.arguments.size(),
                 "its graph has {} input(s), but its schema {}", body.parameters.size(), schema.arguments.size());
  MODELRUN_CHECK(body.results.size() == 1, "its graph has {} results instead of one", body.results.size());
  for (const InputRule& rule : function.input_rules) verify_rule(function, rule);
  for_each_node(body, [&](const ir::Node* node) { verify_references(package, classes, *node); });
}

}  // namespace

void verify_package(const Package& package) {
  ClassesByName classes;
  for (const std::shared_ptr<const Class>& type : package.classes) {
    MODELRUN_CHECK(type && classes.emplace(type->name, type.get()).second, "a class is missing, or defined twice");
    verify_class(package, *type);
  }
  const Value stored = Value::list({package.root, package.constants});
  const LiteralChecker literals(stored);
  for (const auto& [name, function] : package.functions) {
    try {
      MODELRUN_CHECK(function, "it has no body");
      verify_function(package, classes, *function);
      literals.check(*function);
    } catch (const Error& error) {
      fail("the function '{}' is invalid: {}", name, error.what());
    }
  }
  MODELRUN_CHECK(package.root && is_module(package.root), "the package has no top module");
  size_t members = 0;
  for_each_reachable(stored, [&](const Value& value) {
    if (!value.is_object()) return;
    const Object& object = value.to_object();
    const auto found = classes.find(object.type->name);
    MODELRUN_CHECK(found != classes.end() && found->second == object.type.get() &&
                       object.slots.size() == object.type->attributes.size(),
                   "an object does not match its class, '{}'", object.type->name);
    if (is_module(value)) members += object.slots.size() + object.type->methods.size();
    MODELRUN_CHECK(members <= kMaxMembers, "its modules have more than {} attributes and methods in all", kMaxMembers);
  });
}

}  // namespace modelrun
