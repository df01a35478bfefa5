#include <modelrun/ir.h>

#include <unordered_set>

#include "core/base/check.h"
#include "core/syntax/lexer.h"
#include "ir/elided_value.h"

namespace modelrun::ir {
namespace {

void expect_count(std::string_view what, size_t count, size_t wanted) {
  MODELRUN_CHECK(count == wanted, "expected {} {} but found {}", wanted, what, count);
}

void expect_at_least(std::string_view what, size_t count, size_t least) {
  MODELRUN_CHECK(count >= least, "expected at least {} {} but found {}", least, what, count);
}

void expect_operands(const Node& node, size_t inputs, size_t outputs) {
  expect_count("input(s)", node.inputs.size(), inputs);
  expect_count("output(s)", node.outputs.size(), outputs);
}

void expect_name(const Node& node) {
  MODELRUN_CHECK(node.attribute("name").is_string(), "the attribute 'name' must be a string");
}

void check_constant(const Node& node) {
  expect_operands(node, 0, 1);
  if (node.attributes.empty()) return;
  expect_count("attribute", node.attributes.size(), 1);
  const NodeAttribute& attribute = node.attributes.front();
  if (attribute.name == "name") {
    expect_name(node);
  } else if (attribute.name == "pool") {
    MODELRUN_CHECK(attribute.value.is_int() && attribute.value.to_int() >= 0, "the attribute 'pool' must be an index");
  } else {
    MODELRUN_CHECK(constant_value(*node.outputs.front()).has_value(), "unknown attribute {}", quote(attribute.name));
  }
}

void check_if(const Node& node) {
  expect_count("input(s)", node.inputs.size(), 1);
  MODELRUN_CHECK(node.blocks.size() == 2 || (node.blocks.size() == 1 && node.outputs.empty()),
                 "expected two blocks, or one block and no outputs, but found {} block(s) and {} output(s)",
                 node.blocks.size(), node.outputs.size());
  for (const Block* block : node.blocks) {
    expect_count("block parameter(s)", block->parameters.size(), 0);
    expect_count("block result(s)", block->results.size(), node.outputs.size());
  }
}

void check_loop(const Node& node) {
  const size_t carried = node.outputs.size();
  expect_count("input(s)", node.inputs.size(), carried + 2);
  expect_count("block(s)", node.blocks.size(), 1);
  expect_count("block parameter(s)", node.blocks.front()->parameters.size(), carried + 1);
  expect_count("block result(s)", node.blocks.front()->results.size(), carried + 1);
}

void check_call(const Node& node) {
  expect_at_least("input(s)", node.inputs.size(), 1);
  expect_count("output(s)", node.outputs.size(), 1);
  if (node.kind == kinds::kCallMethod) expect_name(node);
}

void check_spelling(const Node& node) {
  const std::string_view kind = node.kind;
  const size_t colons = kind.find("::");
  MODELRUN_CHECK(colons != std::string_view::npos && is_identifier(kind.substr(0, colons)) &&
                     is_identifier(kind.substr(colons + 2)) && (node.overload.empty() || is_value_name(node.overload)),
                 "an operator's name must look like namespace::name.overload");
  std::unordered_set<std::string_view> seen;
  for (const NodeAttribute& attribute : node.attributes) {
    MODELRUN_CHECK(seen.insert(attribute.name).second, "the attribute {} is given twice", quote(attribute.name));
    MODELRUN_CHECK(ElidedValue::from(attribute.value) == nullptr,
                   "the text leaves out the elements of this constant; convert the module itself to keep them");
  }
}

void check_form(const Node& node) {
  check_spelling(node);
  if (node.kind == kinds::kIf) return check_if(node);
  if (node.kind == kinds::kLoop) return check_loop(node);
  expect_count("block(s)", node.blocks.size(), 0);
  if (node.kind == kinds::kConstant) {
    check_constant(node);
  } else if (node.kind == kinds::kGetAttr) {
    expect_operands(node, 1, 1);
    expect_name(node);
  } else if (node.kind == kinds::kSetAttr) {
    expect_operands(node, 2, 0);
    expect_name(node);
  } else if (node.kind == kinds::kCallMethod || node.kind == kinds::kCallFunction) {
    check_call(node);
  } else if (node.kind == kinds::kCreateObject) {
    expect_operands(node, 0, 1);
    MODELRUN_CHECK(node.outputs.front()->type.kind() == TypeKind::Class, "the output's type must be a class");
  }
}

std::string describe(const Variable& variable) {
  return "%" + (is_value_name(variable.name) ? variable.name : std::to_string(variable.id));
}

std::string describe(const Node& node) {
  std::string text = quote(node.kind);
  if (!node.outputs.empty()) text += " that defines " + describe(*node.outputs.front());
  if (node.location && node.location->line > 0) {
    text += fmt::format(" (from {}, line {})", quote(node.location->file), node.location->line);
  }
  return text;
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : defined_(graph.variable_count()), visible_(graph.variable_count()) {}

  void check_block(const Block* block, int depth) {
    MODELRUN_CHECK(block != nullptr && seen_.insert(block).second, "invalid graph: a block is null or is listed twice");
    MODELRUN_CHECK(depth < kMaxNesting, "invalid graph: blocks are nested over {} deep", kMaxNesting);
    define(block->parameters, nullptr);
    for (const Node* node : block->nodes) check_node(node, depth);
    use(block->results);
    hide(block->parameters);
    for (const Node* node : block->nodes) hide(node->outputs);
  }

 private:
  void check_node(const Node* node, int depth) {
    MODELRUN_CHECK(node != nullptr && seen_.insert(node).second, "invalid graph: a node is null or is listed twice");
    use(node->inputs);
    for (const Block* block : node->blocks) check_block(block, depth + 1);
    define(node->outputs, node);
    try {
      check_form(*node);
    } catch (const Error& error) {
      fail("invalid graph: {}, in the node {}", error.what(), describe(*node));
    }
  }

  void check_belongs(const Variable* variable) const {
    MODELRUN_CHECK(variable != nullptr && variable->id < defined_.size(),
                   "invalid graph: a variable is null or belongs to another graph");
  }

  void define(const std::vector<Variable*>& variables, const Node* producer) {
    for (const Variable* variable : variables) {
      check_belongs(variable);
      MODELRUN_CHECK(!defined_[variable->id] && variable->producer == producer,
                     "invalid graph: {} is defined twice, or not by its producer", describe(*variable));
      defined_[variable->id] = true;
      visible_[variable->id] = variable;
    }
  }

  void use(const std::vector<Variable*>& variables) const {
    for (const Variable* variable : variables) {
      check_belongs(variable);
      MODELRUN_CHECK(visible_[variable->id] == variable, "invalid graph: {} is used {}", describe(*variable),
                     defined_[variable->id] ? "outside the block that defines it" : "before it is defined");
    }
  }

  void hide(const std::vector<Variable*>& variables) {
    for (const Variable* variable : variables) visible_[variable->id] = nullptr;
  }

  std::vector<bool> defined_;
  std::vector<const Variable*> visible_;
  std::unordered_set<const void*> seen_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).check_block(&graph.body(), 0); }

}  // namespace modelrun::ir
