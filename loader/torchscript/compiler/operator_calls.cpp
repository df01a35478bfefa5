#include "loader/torchscript/compiler/operator_calls.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/syntax/lexer.h"
#include "loader/torchscript/compiler/overloads.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

/// What the code passes for the first of `names` that the overload has. Null if it has none, or the default applies.
ir::Variable* argument_named(const Overload& overload, std::initializer_list<std::string_view> names) {
  const std::vector<Argument>& declared = overload.op->schema().arguments;
  for (size_t index = 0; index < declared.size(); ++index) {
    if (std::ranges::find(names, declared[index].name) != names.end()) return overload.matched[index];
  }
  return nullptr;
}

bool is_known_off(const ir::Variable* value) {
  if (value == nullptr) return false;
  const std::optional<Value> constant = ir::constant_value(*value);
  return value->type.kind() == TypeKind::None || (constant && values_equal(*constant, 0));
}

/// Many files were saved in training mode, and their hosts call eval(). One that forgets gets an error where the mode
/// would matter, not random results. A module in eval mode that asks for dropout regardless still gets it.
void refuse_training(GraphBuilder& builder, const OperatorCall& call, const Overload& overload) {
  if (!call.in_training || !overload.op->is_built_in()) return;
  ir::Variable* flag = argument_named(overload, {"train", "training", "use_input_stats"});
  ir::Variable* rate = argument_named(overload, {flag != nullptr ? "p" : "dropout_p", "dropout"});
  ir::Variable* statistics = argument_named(overload, {"running_mean"});
  ir::Variable* layers = argument_named(overload, {"num_layers"});
  if ((flag == nullptr && rate == nullptr) || is_known_off(flag) || is_known_off(rate) || is_known_off(statistics))
    return;
  std::vector<std::function<ir::Variable*()>> conditions{call.in_training};
  const auto require = [&](ir::Variable* value, const char* comparison, const Value& other) {
    if (value != nullptr)
      conditions.emplace_back(
          [=, &builder] { return emit_operator(builder, comparison, {value, builder.constant(other)}); });
  };
  require(flag, "aten::ne", false);
  require(rate, "aten::ne", 0.0);
  require(statistics, "aten::__isnot__", {});
  // A recurrent layer drops out only between its layers.
  require(layers, "aten::gt", 1);
  builder.raise_if(conditions,
                   fmt::format("The module is in training mode, where {} behaves differently. Call eval() "
                               "on it first, or pass --eval{}",
                               call.name, builder.origin.is_traced ? ", after tracing it again in eval mode" : ""));
}

/// The runtime has no overloads with `out=`, so this copies the plain result there.
ir::Variable* emit_with_out(GraphBuilder& builder, OperatorCall call) {
  ir::Variable* out = call.arguments.keywords.back().second;
  call.arguments.keywords.pop_back();
  const Variables results = emit_operator(builder, call);
  MODELRUN_CHECK(results.size() == 1, "{} has no overload that takes out=", call.name);
  ir::Variable* resized = emit_operator(builder, "aten::resize_", {out, emit_operator(builder, "aten::size", results)});
  return emit_operator(builder, "aten::copy_", {resized, results[0]});
}

bool sorts_objects(const OperatorCall& call) {
  const Variables& given = call.arguments.positional;
  return (call.name == "aten::sort" || call.name == "aten::sorted") && !given.empty() &&
         given[0]->type.kind() == TypeKind::List && given[0]->type.elements()[0].kind() == TypeKind::Class;
}

Variables sort_objects(GraphBuilder& builder, OperatorCall call) {
  Definitions& definitions = builder.definitions();
  Variables& given = call.arguments.positional;
  ClassDefinition& element = definitions.use(definitions.class_of(given[0]->type.elements()[0]));
  const auto less = element.methods.find("__lt__");
  MODELRUN_CHECK(element.layout && less != element.methods.end(), "the class '{}' has no order", element.name);
  const bool copies = std::exchange(call.name, "prim::sort_with") == "aten::sorted";
  if (copies) given[0] = emit_operator(builder, "aten::copy", {given[0]});
  given.insert(given.begin() + 1, builder.emit_named(ir::kinds::kConstant, less->second.name, {}, TypeKind::Function));
  emit_operator(builder, call);
  return copies ? Variables{given[0]} : Variables{};
}

/// PyTorch writes the arguments in the order of the schema, keywords too, so a plug-in that is loaded later can link.
Variables emit_unregistered(GraphBuilder& builder, const OperatorCall& call) {
  const size_t colons = call.name.find("::");
  MODELRUN_CHECK(is_identifier(call.name.substr(0, colons)) && is_identifier(call.name.substr(colons + 2)),
                 "'{}' is not the name of an operator", call.name);
  Variables inputs = call.arguments.positional;
  for (const auto& [name, value] : call.arguments.keywords) inputs.push_back(value);
  ir::Node* node = builder.append(call.name, std::move(inputs));
  for (size_t index = 0; index < call.result_count; ++index)
    builder.add_output(node, is_nested_tensor_operator(call.name) ? TypeKind::Tensor : TypeKind::Any);
  return node->outputs;
}

/// A trace stores the number in `x * 0.5` as a tensor, which a file cannot tell from any other. So PyTorch takes a
/// constant with no dimensions for a number wherever it is the right operand of arithmetic. Null for any other call.
ir::Variable* traced_number(GraphBuilder& builder, const OperatorCall& call) {
  constexpr std::string_view kArithmetic[] = {"aten::add",  "aten::sub",  "aten::mul",  "aten::div",
                                              "aten::add_", "aten::sub_", "aten::mul_", "aten::div_"};
  const Variables& given = call.arguments.positional;
  const auto is_alpha = [](const auto& keyword) { return keyword.first == "alpha"; };
  if (given.size() != 2 || given[0]->type.kind() != TypeKind::Tensor || given[1]->producer == nullptr ||
      std::ranges::count(kArithmetic, call.name) == 0 || !std::ranges::all_of(call.arguments.keywords, is_alpha)) {
    return nullptr;
  }
  const NodeAttribute* pool = given[1]->producer->find_attribute("pool");
  const Value constant = pool != nullptr ? builder.definitions().package().constants[pool->value.to_int()] : Value();
  if (!constant.is_tensor() || constant.to_tensor().dim() != 0) return nullptr;
  return builder.constant(invoke<"aten::item">(constant));
}

void record_custom_schema(Package& package, const Schema& schema) {
  if (std::ranges::count(package.operator_schemas, schema.full_name(), &Schema::full_name) == 0)
    package.operator_schemas.push_back(schema);
}

}  // namespace

Variables emit_operator(GraphBuilder& builder, const OperatorCall& call) {
  const Arguments& arguments = call.arguments;
  if (call.name.starts_with("profiler::")) return {builder.constant(0, TypeKind::Any)};
  if (call.name == "aten::wait" || call.name.starts_with("prim::awaitable_")) return arguments.positional;
  if (sorts_objects(call)) return sort_objects(builder, call);
  if (ir::Variable* number = traced_number(builder, call)) {
    OperatorCall with_number = call;
    with_number.arguments.positional[1] = number;
    return emit_operator(builder, with_number);
  }
  if (ir::Variable* result = emit_old_meaning(builder, call)) return {result};
  for (const ir::Variable* value : arguments.positional) builder.definitions().spend(measure(value->type) / 4);
  builder.definitions().spend(std::ssize(arguments.keywords));

  Overload overload = choose_overload(call.name, arguments);
  if (overload.op == nullptr) {
    if (find_overloads(call.name).empty()) return emit_unregistered(builder, call);
    MODELRUN_CHECK(!arguments.keywords.empty() && arguments.keywords.back().first == "out" &&
                       std::ranges::count(arguments.keywords, "out", [](const auto& each) { return each.first; }) == 1,
                   "no overload of {} takes {}", call.name, describe(arguments));
    return {emit_with_out(builder, call)};
  }
  if (!overload.op->is_built_in()) record_custom_schema(builder.definitions().package(), overload.op->schema());
  refuse_training(builder, call, overload);
  return emit_overload(builder, std::move(overload))->outputs;
}

ir::Variable* emit_operator(GraphBuilder& builder, std::string name, Variables arguments) {
  const OperatorCall call{.name = std::move(name), .arguments = {std::move(arguments)}};
  const Variables results = emit_operator(builder, call);
  MODELRUN_CHECK(results.size() == 1, "{} does not give one value for {}", call.name, describe(call.arguments));
  return results[0];
}

}  // namespace modelrun::torchscript
