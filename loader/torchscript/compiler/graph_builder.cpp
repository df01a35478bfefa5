#include "loader/torchscript/compiler/graph_builder.h"

#include "core/base/check.h"
#include "core/syntax/lexer.h"
#include "loader/torchscript/compiler/types.h"
#include "runtime/module/stored_values.h"

namespace modelrun::torchscript {
namespace {

/// Leaves room below the IR's limit for the blocks that linking and the passes add.
constexpr int kMaxBlockDepth = kMaxNesting - 8;

bool is_literal(const Value& value) {
  if (value.is_tensor() || value.is_object()) return false;
  bool holds_only_literals = true;
  for_each_part(value, [&](const Value& part) { holds_only_literals = holds_only_literals && is_literal(part); });
  return holds_only_literals;
}

}  // namespace

void GraphBuilder::inside(ir::Block* block, FunctionRef<void()> work) {
  const DepthGuard guard(depth_, kMaxBlockDepth);
  const Restore restore(block_, block);
  work();
}

ir::Node* GraphBuilder::append(std::string_view name, Variables inputs) {
  definitions_.spend(1 + std::ssize(inputs) / 4);
  ir::Node* node = graph_.make_node(name, std::move(inputs));
  if (name != ir::kinds::kConstant) node->location = origin.location;
  return block_->nodes.emplace_back(node);
}

ir::Variable* GraphBuilder::add_output(ir::Node* node, Type type) {
  definitions_.spend(measure(type) / 4);
  return graph_.add_output(node, std::move(type));
}

ir::Variable* GraphBuilder::emit(std::string_view name, Variables inputs, Type type) {
  // Measured first, so that a type past the limit leaves no node without its output.
  definitions_.spend(measure(type) / 4);
  return graph_.add_output(append(name, std::move(inputs)), std::move(type));
}

ir::Variable* GraphBuilder::emit_named(std::string_view kind, std::string_view name, Variables inputs, Type type) {
  definitions_.spend(std::ssize(name) / 64);
  ir::Variable* result = emit(kind, std::move(inputs), std::move(type));
  result->producer->set_attribute("name", name);
  return result;
}

ir::Variable* GraphBuilder::constant(const Value& value) {
  return constant(value, definitions_.type_of_constant(value));
}

ir::Variable* GraphBuilder::constant(const Value& value, Type type) {
  definitions_.spend_on(value);
  ir::Variable* result = emit(ir::kinds::kConstant, {}, std::move(type));
  if (!is_literal(value)) {
    result->producer->set_attribute("pool", definitions_.pool_index(value));
  } else if (!value.is_none()) {
    // A copy, since a constant of the archive may also be part of one in the pool.
    result->producer->set_attribute("value", copy_containers(value));
  }
  return result;
}

ir::Variable* GraphBuilder::cast(ir::Variable* value, const Type& type) {
  return value->type == type ? value : emit("prim::unchecked_cast", {value}, type);
}

ir::Variable* GraphBuilder::is_instance(ir::Variable* value, std::vector<Type> types) {
  for (Type& type : types) type = definitions_.runtime_type(type);
  ir::Variable* result = emit("prim::isinstance", {value}, TypeKind::Bool);
  result->producer->attributes.push_back({.name = "types", .types = std::move(types)});
  return result;
}

ir::Variable* GraphBuilder::checked_cast(ir::Variable* value, const Type& type) {
  const std::string message = fmt::format(
      "a value was taken to be of type '{}', and is not. If it comes from a custom operator, load that before the "
      "TorchScript file is read",
      type.python_str());
  append("modelrun::check", {is_instance(value, {type}), constant(message)});
  return cast(value, type);
}

ir::Variable* GraphBuilder::tuple(Variables items) {
  std::vector<Type> types;
  types.reserve(items.size());
  for (const ir::Variable* item : items) types.push_back(item->type);
  return emit("prim::TupleConstruct", std::move(items), Type::tuple(std::move(types)));
}

Variables GraphBuilder::unpack(ir::Variable* sequence, size_t count) {
  const Type& type = sequence->type;
  const bool is_list = type.kind() == TypeKind::List;
  const bool is_tuple = type.kind() == TypeKind::Tuple;
  MODELRUN_CHECK(is_tuple ? type.elements().size() == count : is_list || type.kind() == TypeKind::Any,
                 "a value of type '{}' cannot be unpacked into {} names", type.python_str(), count);
  ir::Node* node = append(is_list ? "prim::ListUnpack" : "prim::TupleUnpack", {sequence});
  for (size_t index = 0; index < count; ++index)
    add_output(node, is_list || is_tuple ? type.elements()[is_list ? 0 : index] : Type());
  return node->outputs;
}

ir::Variable* GraphBuilder::select(ir::Variable* condition, FunctionRef<ir::Variable*()> if_true,
                                   FunctionRef<ir::Variable*()> if_false) {
  const std::vector<ir::Block*> blocks{graph_.make_block(), graph_.make_block()};
  inside(blocks[0], [&] { blocks[0]->results = {if_true()}; });
  inside(blocks[1], [&] { blocks[1]->results = {if_false()}; });
  const Type& first = blocks[0]->results[0]->type;
  const Type& second = blocks[1]->results[0]->type;
  const std::optional<Type> type = unify(first, second);
  MODELRUN_CHECK(type, "one branch gives '{}' and the other '{}'", first.python_str(), second.python_str());
  ir::Variable* result = emit(ir::kinds::kIf, {condition}, *type);
  result->producer->blocks = blocks;
  return result;
}

void GraphBuilder::raise_if(std::span<const std::function<ir::Variable*()>> conditions, const std::string& message) {
  if (conditions.empty()) return static_cast<void>(append("prim::RaiseException", {constant(message)}));
  ir::Variable* condition = conditions.front()();
  ir::Block* block = graph_.make_block();
  inside(block, [&] { raise_if(conditions.subspan(1), message); });
  append(ir::kinds::kIf, {condition})->blocks = {block, graph_.make_block()};
}

}  // namespace modelrun::torchscript
