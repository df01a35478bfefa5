#pragma once

#include <modelrun/containers.h>
#include <modelrun/ir.h>

#include <unordered_map>

namespace modelrun {

class Operator;

/// Which variables of a linked graph may share memory, and which may see it change. Every answer errs towards "may".
/// Describes the graph as it was when this was built.
///
/// Each variable is a vertex with an edge to whatever it may be, view or contain. A write through a variable
/// changes everything that it reaches, and is seen by everything that reaches any of that.
class Aliases {
 public:
  /// `stored` is indexed by variable, and gives the attribute or constant of the module that it is known to hold.
  /// Without it, the arguments and all that is read from the module are taken to be one piece of memory.
  explicit Aliases(const ir::Graph& graph, const std::vector<std::optional<Value>>* stored = nullptr);

  bool may_alias(const ir::Variable* a, const ir::Variable* b) const { return shares_memory(a->id, b->id); }
  /// Whether anything in the graph may change the variable's elements or items.
  bool is_written(const ir::Variable* variable) const;
  /// Whether a node strictly between `first` and `last`, which stand in one block, may change them.
  bool is_written_between(const ir::Variable* variable, const ir::Node* first, const ir::Node* last) const;
  /// Whether a node after `node`, or in a loop around it, may change them.
  bool is_written_after(const ir::Variable* variable, const ir::Node* node) const;
  /// Whether the caller or the module may be left holding the variable, or a view of it, because of this graph.
  bool escapes(const ir::Variable* variable) const;

  /// The stored storages, containers and objects that may be changed, by memory_identity().
  std::vector<const RefCounted*> written_identities() const;
  /// Whether some call was not inlined, so that the graph may do anything to what it passes.
  bool has_opaque_calls() const { return has_opaque_calls_; }

 private:
  static constexpr uint8_t kElementsWritten = 1;
  static constexpr uint8_t kItemsWritten = 2;
  static constexpr uint8_t kEscapes = 4;
  static constexpr uint8_t kWritten = kElementsWritten | kItemsWritten;

  struct Write {
    size_t position;
    size_t vertex;
  };
  struct Span {
    size_t position;
    /// Where the outermost loop around the node starts, or the node's own position.
    size_t loop_start;
  };

  size_t add_vertex();
  size_t vertex_of_stored(const Value& value);
  size_t whole(const ir::Variable* variable);
  void flow(const ir::Variable* from, const ir::Variable* into);
  void write(const ir::Variable* variable, uint8_t marks);
  void add_block(const ir::Block& block, std::optional<size_t> loop_start);
  void add_operator(const ir::Node& node, const Operator& op);
  void add_operator_writes(const ir::Node& node, const Operator& op);
  void add_attribute_access(const ir::Node& node);
  void add_opaque_call(const ir::Node& node);
  void propagate();
  bool shares_memory(size_t a, size_t b) const;
  bool is_written_in(const ir::Variable* variable, size_t after, size_t before) const;

  const std::vector<std::optional<Value>>* stored_;
  std::vector<std::vector<size_t>> edges_;
  /// What happens to each vertex's own memory, and to any memory that it reaches.
  std::vector<uint8_t> marks_;
  std::vector<uint8_t> seen_;
  /// Stands for the arguments, which may all be one tensor.
  size_t outside_;
  std::unordered_map<const RefCounted*, size_t> stored_vertices_;
  std::unordered_map<const ir::Node*, Span> spans_;
  std::vector<Write> writes_;
  bool has_opaque_calls_ = false;
};

/// Whether no value of the type can be changed in place.
bool is_immutable(const Type& type);

}  // namespace modelrun
