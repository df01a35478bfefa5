#pragma once

#include <modelrun/call.h>

#include <deque>
#include <map>

/// The program as a graph: typed, single-assignment and block-structured, with TorchScript's text syntax.
///
/// The runtime itself gives meaning to the kinds in `kinds` below. Every other node calls a registered operator.
namespace modelrun::ir {

namespace kinds {
/// `[value=...]` as its type reads it, None with no attribute, `[pool=N]` for one of the package's constants,
/// or `[name="f"]` for a function.
inline constexpr std::string_view kConstant = "prim::Constant";
/// (condition), with one or two blocks that take nothing and give the node's outputs.
inline constexpr std::string_view kIf = "prim::If";
/// (most turns, condition, carried...), with one block: (turn, carried...) -> (condition, carried...).
inline constexpr std::string_view kLoop = "prim::Loop";
/// `[name=...]` (object).
inline constexpr std::string_view kGetAttr = "prim::GetAttr";
/// `[name=...]` (object, value).
inline constexpr std::string_view kSetAttr = "prim::SetAttr";
/// `[name=...]` (object, arguments...), with one output.
inline constexpr std::string_view kCallMethod = "prim::CallMethod";
/// (function, arguments...), with one output.
inline constexpr std::string_view kCallFunction = "prim::CallFunction";
/// A new object of the output's class, with every attribute None.
inline constexpr std::string_view kCreateObject = "prim::CreateObject";
}  // namespace kinds

/// Where in the Python source a node came from. Nodes share these.
struct Location {
  std::string file;
  int line = 0;
  int column = 0;
  /// The submodule's path below the method's own module, such as "layer1.0.conv1".
  std::string scope;
  /// The call that an inlined node replaced. Never saved.
  std::shared_ptr<const Location> caller;
};

struct Block;
struct Node;

struct Variable {
  /// Below Graph::variable_count(), for side tables.
  size_t id = 0;
  /// Without the "%". May be empty, or repeat an earlier one.
  std::string name;
  Type type;
  /// Null for a block's parameter.
  Node* producer = nullptr;
};

struct MODELRUN_API Node {
  /// "aten::add".
  std::string kind;
  /// "Tensor", written `aten::add.Tensor`. When empty, or not registered, the types of the inputs choose one.
  std::string overload;
  std::vector<NodeAttribute> attributes;
  std::vector<Variable*> inputs;
  std::vector<Variable*> outputs;
  std::vector<Block*> blocks;
  /// May be null.
  std::shared_ptr<const Location> location;

  /// Null if absent.
  const NodeAttribute* find_attribute(std::string_view name) const;
  /// Throws if absent.
  const Value& attribute(std::string_view name) const;
  void set_attribute(std::string_view name, Value value);
};

struct Block {
  std::vector<Variable*> parameters;
  std::vector<Node*> nodes;
  std::vector<Variable*> results;
};

/// Owns its blocks, nodes and variables until it is destroyed, also those that no block lists any more.
class MODELRUN_API Graph {
 public:
  Graph();
  Graph(Graph&&) = default;  // NOLINT(performance-noexcept-move-constructor): moving a deque allocates.
  Graph& operator=(Graph&&) = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  Block& body() { return blocks_.front(); }
  const Block& body() const { return blocks_.front(); }
  size_t variable_count() const { return variables_.size(); }

  Block* make_block();
  /// The caller lists the node in a block. `name` may end in an overload: "aten::add.Tensor".
  Node* make_node(std::string_view name, std::vector<Variable*> inputs = {});
  Variable* add_output(Node* node, Type type, std::string name = {});
  Variable* add_parameter(Block* block, Type type, std::string name = {});
  /// A prim::Constant with one output. In memory, it may hold any value.
  Node* make_constant(Value value);

  /// Appends copies of the nodes in `source`, a block of any graph, to `nodes`. `copies` is indexed by the ids of
  /// the source's variables: it must name a stand-in for each that the nodes use but do not define, and gains the rest.
  void copy_nodes(const Block& source, std::vector<Variable*>& copies, std::vector<Node*>& nodes);
  Graph clone() const;

 private:
  std::deque<Block> blocks_;
  std::deque<Node> nodes_;
  std::deque<Variable> variables_;
};

/// The literal that a prim::Constant holds, converted to its output's type (1 to True, "cpu" to a Device).
/// Empty for any other variable, and for constants that name a function or an entry of the pool.
MODELRUN_API std::optional<Value> constant_value(const Variable& variable);

/// Reads one graph. Errors give a line and a column. The registry is not consulted.
/// `names` receives each name's latest definition.
MODELRUN_API Graph parse(std::string_view text, std::map<std::string, Variable*>* names = nullptr);
MODELRUN_API std::string print(const Graph& graph);
/// Throws unless every variable is defined once, before and around its uses, and the nodes in `kinds` are well formed.
MODELRUN_API void verify(const Graph& graph);

}  // namespace modelrun::ir
