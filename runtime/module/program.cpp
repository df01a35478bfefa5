#include "runtime/module/program.h"

#include "core/base/check.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/code.h"
#include "runtime/vm/linker.h"

namespace modelrun {

Routine::Routine(std::shared_ptr<const Function> function)
    : function_(std::move(function)), graph_(link_graph(function_->graph)) {}

Routine::~Routine() = default;

const Code& Routine::code() const {
  std::call_once(lowered_, [this] { code_ = lower(graph_); });
  return *code_;
}

bool differentiates(const ir::Graph& graph) {
  bool found = false;
  for_each_node(graph.body(), [&](const ir::Node* node) {
    found |= node->kind == "aten::requires_grad_" || node->kind == "aten::grad" || node->kind == "aten::backward";
  });
  return found;
}

Program::Program(const Package& package) : package_(package) {
  package_.root = {};
  package_.constants.clear();
  for (const auto& [name, function] : package.functions) {
    routines_.try_emplace(name, function);
    differentiates_ = differentiates_ || modelrun::differentiates(function->graph);
    for_each_node(function->graph.body(), [&](const ir::Node* node) {
      if (node->kind != ir::kinds::kSetAttr) return;
      const Type& owner = node->inputs[0]->type;
      assigned_.emplace(owner.kind() == TypeKind::Class ? owner.name() : "", node->attribute("name").to_string());
    });
  }
  for (const std::shared_ptr<const Class>& each : package.classes) {
    classes_.emplace(each->name, each);
    ClassIndex& index = class_indexes_[each.get()];
    for (size_t slot = 0; slot < each->attributes.size(); ++slot)
      index.slots.emplace(each->attributes[slot].name, slot);
    for (const std::string& method : each->methods) index.methods.emplace(method, &routine(each->name + "." + method));
  }
}

const Routine& Program::routine(std::string_view qualified_name) const {
  const auto found = routines_.find(qualified_name);
  MODELRUN_CHECK(found != routines_.end(), "the package has no function '{}'", qualified_name);
  return found->second;
}

const Routine* Program::find_method(const Class& owner, std::string_view name) const {
  const auto index = class_indexes_.find(&owner);
  if (index == class_indexes_.end()) return nullptr;
  const auto found = index->second.methods.find(name);
  return found == index->second.methods.end() ? nullptr : found->second;
}

const std::shared_ptr<const Class>& Program::find_class(std::string_view name) const {
  const auto found = classes_.find(name);
  MODELRUN_CHECK(found != classes_.end(), "the package has no class '{}'", name);
  return found->second;
}

std::optional<size_t> Program::find_slot(const Class& owner, std::string_view attribute) const {
  const auto index = class_indexes_.find(&owner);
  if (index == class_indexes_.end()) return owner.find_attribute(attribute);
  const auto found = index->second.slots.find(attribute);
  return found == index->second.slots.end() ? std::nullopt : std::optional(found->second);
}

bool Program::is_assigned(const Class& owner, const std::string& attribute) const {
  return !assigned_.empty() && (assigned_.contains({owner.name, attribute}) || assigned_.contains({"", attribute}));
}

}  // namespace modelrun
