#include "tests/fuzz/program_builder.h"

#include <modelrun/grad_mode.h>
#include <modelrun/random.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/tensor/allocator.h"
#include "tests/fuzz/checked_call.h"
#include "tests/fuzz/harness.h"
#include "tests/runtime/text_modules.h"

namespace modelrun::fuzz {
namespace {

constexpr int kMaxCalls = 12;

bool holds_containers(const Value& value) { return value.is_list() || value.is_dict() || value.is_tuple(); }

class ProgramBuilder {
 public:
  ProgramBuilder()
      : self_(graph_.add_parameter(&graph_.body(), Type::of_class("test.M"), "self")),
        condition_(graph_.add_parameter(&graph_.body(), TypeKind::Bool, "condition")) {
    built_.arguments.emplace_back(true);
    attributes_.emplace_back("state", Value());
  }

  void add(const CallRecipe& recipe) {
    try {
      add_or_throw(recipe);
      ++built_.calls;
    } catch (const Error& error) {
      if (built_.refusal.empty()) built_.refusal = recipe.op->schema().full_name() + ": " + error.what();
    }
  }

  BuiltProgram finish() {
    // What a later node reads is not returned, so that it can be fused away.
    std::vector<ir::Variable*> results;
    for (const Known& each : known_) {
      if (!each.is_read) results.push_back(each.variable);
    }
    graph_.body().results = {emit(graph_.body(), "prim::TupleConstruct", results, TypeKind::Any)};
    Package package = testing::package_of_graphs({{"forward", "graph(%self):\n return (%self)"}}, attributes_);
    package.functions["test.M.forward"] = testing::function_of("forward", std::move(graph_));
    static const auto of_one = testing::function_of("last", ir::parse("graph(%a : Any):\n return (%a)"));
    static const auto of_two = testing::function_of("last", ir::parse("graph(%a : Any, %b : Any):\n return (%b)"));
    package.functions["last_of_one"] = of_one;
    package.functions["last_of_two"] = of_two;
    package.constants = std::move(constants_);
    built_.package = std::move(package);
    return std::move(built_);
  }

 private:
  /// A result of an earlier call.
  struct Known {
    ir::Variable* variable;
    Value value;
    bool is_read = false;
  };

  std::optional<size_t> find_known(const CallRecipe& recipe, size_t index) const {
    const uint8_t source = recipe.arguments[index].source;
    const uint8_t kind = source % ArgumentRecipe::kSourceCount;
    if (kind != ArgumentRecipe::kLatest && kind != ArgumentRecipe::kEarlier) return std::nullopt;
    // A container that came to hold itself would never be freed.
    const bool is_inserted = index > 0 && recipe.declared(0).is_written();
    std::vector<size_t> fitting;
    for (size_t place = known_.size(); place-- > 0;) {
      const Value& value = known_[place].value;
      if (recipe.declared(index).type.accepts(value) && !(is_inserted && holds_containers(value)))
        fitting.push_back(place);
    }
    if (fitting.empty()) return std::nullopt;
    return fitting[kind == ArgumentRecipe::kLatest ? 0 : (source / ArgumentRecipe::kSourceCount + 1) % fitting.size()];
  }

  void add_or_throw(const CallRecipe& recipe) {
    const MemoryLimitScope memory(4 * *limits().memory_limit);
    std::vector<std::optional<size_t>> sources;
    ValueList arguments;
    for (size_t index = 0; index < recipe.arguments.size(); ++index) {
      const std::optional<size_t> source = sources.emplace_back(find_known(recipe, index));
      arguments.push_back(source ? known_[*source].value : recipe.make_argument(index));
    }
    const ValueList results = checked_call(recipe, arguments);

    const uint8_t setting = recipe.header.setting % CallRecipe::kSettingCount;
    std::vector<ir::Variable*> inputs;
    for (size_t index = 0; index < sources.size(); ++index) {
      // The call may have changed its arguments, so the package gets new ones.
      inputs.push_back(sources[index] ? known_[*sources[index]].variable : place(recipe, index));
      if (sources[index]) known_[*sources[index]].is_read = true;
      if (setting == CallRecipe::kDifferentiated && arguments[index].is_tensor() &&
          is_floating(arguments[index].to_tensor().dtype()))
        emit(graph_.body(), "aten::requires_grad_", {inputs.back()}, TypeKind::Tensor);
    }
    const std::vector<ir::Variable*> outputs = setting == CallRecipe::kInBranch
                                                   ? emit_branch(recipe, inputs, results)
                                                   : emit_call(graph_.body(), recipe, inputs, results);
    for (size_t index = 0; index < results.size(); ++index)
      known_.push_back({disguise(outputs[index], recipe.header.lie), results[index]});
    if (results.empty() || inputs.empty()) return;
    if (setting == CallRecipe::kInLoop) emit_loop(recipe, inputs, results);
    if (setting == CallRecipe::kIntoState) emit_exchange_with_state(known_.back());
    if (setting == CallRecipe::kDifferentiated && results[0].is_tensor()) emit_backward(outputs[0]);
  }

  ir::Variable* emit(ir::Block& block, std::string_view name, std::vector<ir::Variable*> inputs, const Type& type,
                     std::vector<NodeAttribute> attributes = {}) {
    ir::Node* node = block.nodes.emplace_back(graph_.make_node(name, std::move(inputs)));
    node->attributes = std::move(attributes);
    return graph_.add_output(node, type);
  }

  ir::Variable* literal(const Value& value) {
    return graph_.body().nodes.emplace_back(graph_.make_constant(value))->outputs[0];
  }

  /// Passes the variable through a false type, which hides from the analyses what it is.
  ir::Variable* disguise(ir::Variable* variable, uint8_t lie) {
    static const Type lies[] = {TypeKind::Int, TypeKind::Tensor, TypeKind::Any, Type::list(TypeKind::Int)};
    if (lie % 8 < 4) return variable;
    const Type honest = std::exchange(variable->type, lies[lie % 4]);
    return emit(graph_.body(), "prim::unchecked_cast", {variable}, honest);
  }

  ir::Variable* place(const CallRecipe& recipe, size_t index) {
    enum Placement : uint8_t { kAttribute, kArgument, kPool, kLiteral };
    const Value value = recipe.make_argument(index);
    ir::Block& body = graph_.body();
    if (value.is_function()) {
      const char* name = recipe.op->schema().name.starts_with("prim::map") ? "last_of_one" : "last_of_two";
      return emit(body, ir::kinds::kConstant, {}, TypeKind::Function, {{"name", name}});
    }
    const bool fits = recipe.declared(index).type.accepts(value);
    const Type type = fits ? Type::of(value) : TypeKind::Any;
    const uint8_t placement = recipe.arguments[index].placement % 4;
    if (placement == kLiteral && fits) return literal(value);
    if (placement == kArgument) {
      built_.arguments.push_back(value);
      return graph_.add_parameter(&body, type, fmt::format("input{}", built_.arguments.size()));
    }
    if (placement == kPool) {
      constants_.push_back(value);
      return disguise(emit(body, ir::kinds::kConstant, {}, type, {{"pool", constants_.size() - 1}}),
                      recipe.header.lie / 8);
    }
    const std::string& name = attributes_.emplace_back(fmt::format("a{}", attributes_.size()), value).first;
    return disguise(emit(body, ir::kinds::kGetAttr, {self_}, type, {{"name", name}}), recipe.header.lie / 8);
  }

  std::vector<ir::Variable*> add_outputs(ir::Node* node, const ValueList& results) {
    for (const Value& result : results) graph_.add_output(node, Type::of(result));
    return node->outputs;
  }

  std::vector<ir::Variable*> emit_call(ir::Block& block, const CallRecipe& recipe,
                                       const std::vector<ir::Variable*>& inputs, const ValueList& results) {
    ir::Node* node = block.nodes.emplace_back(graph_.make_node(recipe.op->schema().full_name(), inputs));
    node->attributes = recipe.make_attributes();
    return add_outputs(node, results);
  }

  std::vector<ir::Variable*> emit_branch(const CallRecipe& recipe, const std::vector<ir::Variable*>& inputs,
                                         const ValueList& results) {
    ir::Node* branch = graph_.body().nodes.emplace_back(graph_.make_node(ir::kinds::kIf, {condition_}));
    branch->blocks = {graph_.make_block(), graph_.make_block()};
    for (ir::Block* block : branch->blocks) block->results = emit_call(*block, recipe, inputs, results);
    return add_outputs(branch, results);
  }

  /// Calls the operator twice more, the second time on its own first result, whatever the type of that.
  void emit_loop(const CallRecipe& recipe, std::vector<ir::Variable*> inputs, const ValueList& results) {
    ir::Node* loop = graph_.make_node(ir::kinds::kLoop, {literal(2), condition_, inputs[0]});
    graph_.body().nodes.push_back(loop);
    ir::Block* body = loop->blocks.emplace_back(graph_.make_block());
    graph_.add_parameter(body, TypeKind::Int);
    inputs[0] = graph_.add_parameter(body, inputs[0]->type);
    body->results = {condition_, emit_call(*body, recipe, inputs, results)[0]};
    known_.push_back({graph_.add_output(loop, Type::of(results[0])), results[0]});
  }

  void emit_exchange_with_state(Known& known) {
    ir::Node* assignment =
        graph_.body().nodes.emplace_back(graph_.make_node(ir::kinds::kSetAttr, {self_, known.variable}));
    assignment->set_attribute("name", "state");
    known.variable = emit(graph_.body(), ir::kinds::kGetAttr, {self_}, known.variable->type, {{"name", "state"}});
  }

  void emit_backward(ir::Variable* output) {
    ir::Variable* tensor = emit(graph_.body(), "prim::unchecked_cast", {output}, TypeKind::Tensor);
    ir::Variable* total = emit(graph_.body(), "aten::sum", {tensor}, TypeKind::Tensor);
    graph_.body().nodes.push_back(graph_.make_node("aten::backward", {total}));
  }

  ir::Graph graph_;
  ir::Variable* self_;
  ir::Variable* condition_;
  std::vector<Known> known_;
  testing::Attributes attributes_;
  std::vector<Value> constants_;
  BuiltProgram built_;
};

}  // namespace

BuiltProgram build_program(std::string_view bytes) {
  const Silence silence;
  const GradModeGuard grad_mode(true);
  manual_seed(0);
  ProgramBuilder builder;
  for (int count = 0; count < kMaxCalls && !bytes.empty(); ++count) builder.add(CallRecipe::read(bytes));
  return builder.finish();
}

}  // namespace modelrun::fuzz
