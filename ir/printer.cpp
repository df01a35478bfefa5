#include <modelrun/containers.h>
#include <modelrun/ir.h>

#include <algorithm>
#include <unordered_set>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "core/syntax/type_syntax.h"
#include "ir/elided_value.h"
#include "ir/scoped_names.h"

namespace modelrun::ir {
namespace {

/// Keeps every name that will read back as the same variable, and invents the others.
class Namer {
 public:
  explicit Namer(const Graph& graph) {
    visit(graph.body(), 0);
    for (const Variable* variable : order_) {
      const bool is_named = is_value_name(variable->name);
      if ((is_named && !hidden_.contains(variable)) || invented_.contains(variable)) continue;
      const std::string stem = is_named ? variable->name + "." : "";
      size_t& suffix = next_suffix_[stem];
      std::string name;
      do {
        name = stem + std::to_string(suffix++);
      } while (scope_.was_ever_defined(name) || !taken_.insert(name).second);
      invented_[variable] = std::move(name);
    }
  }

  const std::string& operator()(const Variable* variable) const {
    const auto found = invented_.find(variable);
    return found == invented_.end() ? variable->name : found->second;
  }

 private:
  void visit(const Block& block, int depth) {
    MODELRUN_CHECK(depth < kMaxNesting, "blocks are nested over {} deep", kMaxNesting);
    const size_t mark = scope_.open_block();
    define(block.parameters);
    for (const Node* node : block.nodes) {
      use(node->inputs);
      for (const Block* inner : node->blocks) visit(*inner, depth + 1);
      define(node->outputs);
    }
    use(block.results);
    scope_.close_block(mark);
  }

  void define(const std::vector<Variable*>& variables) {
    for (Variable* variable : variables) scope_.define(order_.emplace_back(variable));
  }

  void use(const std::vector<Variable*>& variables) {
    for (Variable* variable : variables) {
      MODELRUN_CHECK(variable != nullptr, "the graph uses a null variable");
      if (scope_.find(variable->name) != variable && hidden_.insert(variable).second) order_.push_back(variable);
    }
  }

  ScopedNames scope_;
  std::vector<Variable*> order_;
  std::unordered_set<const Variable*> hidden_;
  std::unordered_map<std::string, size_t> next_suffix_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<const Variable*, std::string> invented_;
};

/// As it stands if it would read back unchanged and is safe on a terminal, and otherwise quoted.
std::string plain_or_quoted(std::string_view text, std::string_view forbidden = {}) {
  const bool has_special = std::ranges::any_of(text, [&](char c) {
    return static_cast<unsigned char>(c) < ' ' || c == '\x7f' || forbidden.find(c) != std::string_view::npos;
  });
  const bool is_plain = !has_special && text.find_first_of(" \"'") != 0 && !text.ends_with(' ');
  return is_plain ? std::string(text) : quote(text);
}

std::string format_single_element(const Tensor& tensor, bool dtype_is_declared) {
  const Scalar element = tensor.item();
  if (element.is_complex()) return format_literal(element);
  if (!element.is_float()) return std::to_string(element.to_int());
  std::string text =
      tensor.dtype() == DType::Float64 ? fmt::to_string(element.to_double()) : fmt::to_string(element.to<float>());
  if (!dtype_is_declared && text.find_first_of(".en") == std::string::npos) text += '.';
  return text;
}

/// `declared` is the type of a constant's output, and Any for other nodes.
std::string format_attribute(const NodeAttribute& attribute, const Type& declared) {
  const Value& value = attribute.value;
  if (attribute.name == "types" && value.is_none()) {
    std::string text;
    for (const Type& type : attribute.types) text += (text.empty() ? "" : ", ") + type.str();
    return "[" + text + "]";
  }
  if (const ElidedValue* elided = ElidedValue::from(value)) return elided->text;
  if (value.is_tensor() && value.to_tensor().numel() == 1) {
    return "{" + format_single_element(value.to_tensor(), declared.annotation() != nullptr) + "}";
  }
  if (value.is_bool() && declared.kind() == TypeKind::Bool) return value.to_bool() ? "1" : "0";
  if (value.is_device() && declared.kind() == TypeKind::Device) return quote(value.to_device().str());
  const bool is_empty_list = declared.kind() == TypeKind::List && value.is_list() && value.items().empty();
  const bool is_empty_dict = declared.kind() == TypeKind::Dict && value.is_dict() && value.to_dict().size() == 0;
  if (is_empty_list || is_empty_dict) {
    return fmt::format("annotate({}, {})", plain_or_quoted(declared.python_str()), format_literal(value));
  }
  return format_literal(value);
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : name_of_(graph) {
    out_ = "graph(";
    declarations(graph.body().parameters, ",\n      ");
    out_ += "):\n";
    block_contents(graph.body(), "return", 2);
  }

  std::string take() { return std::move(out_); }

 private:
  void block_contents(const Block& block, std::string_view terminator, size_t indent) {
    for (const Node* each : block.nodes) node(*each, indent);
    out_.append(indent, ' ').append(terminator).append(" ");
    uses(block.results);
    out_ += '\n';
  }

  void node(const Node& node, size_t indent) {
    out_.append(indent, ' ');
    declarations(node.outputs, ", ");
    out_ += " = " + plain_or_quoted(node.overload.empty() ? node.kind : node.kind + "." + node.overload);
    attributes(node);
    uses(node.inputs);
    if (node.location) location(*node.location);
    out_ += '\n';
    for (size_t i = 0; i < node.blocks.size(); ++i) {
      out_.append(indent + 2, ' ').append(fmt::format("block{}(", i));
      declarations(node.blocks[i]->parameters, ", ");
      out_ += "):\n";
      block_contents(*node.blocks[i], "->", indent + 4);
    }
  }

  void attributes(const Node& node) {
    if (node.attributes.empty()) return;
    const Type declared = node.kind == kinds::kConstant && !node.outputs.empty() ? node.outputs[0]->type : Type();
    std::string_view separator = "[";
    for (const NodeAttribute& attribute : node.attributes) {
      out_.append(std::exchange(separator, ", ")).append(format_name(attribute.name));
      out_.append("=").append(format_attribute(attribute, declared));
    }
    out_ += ']';
  }

  void location(const Location& location) {
    if (!location.scope.empty()) out_ += ", scope: " + plain_or_quoted(location.scope, "#");
    if (location.file.empty() && location.line == 0) return;
    out_ += fmt::format(" # {}:{}:{}", plain_or_quoted(location.file), location.line, location.column);
  }

  void declarations(const std::vector<Variable*>& variables, std::string_view separator) {
    for (size_t i = 0; i < variables.size(); ++i) {
      if (i > 0) out_ += separator;
      out_.append("%").append(name_of_(variables[i])).append(" : ").append(variables[i]->type.str());
    }
  }

  void uses(const std::vector<Variable*>& variables) {
    out_ += '(';
    for (size_t i = 0; i < variables.size(); ++i) out_.append(i > 0 ? ", %" : "%").append(name_of_(variables[i]));
    out_ += ')';
  }

  Namer name_of_;
  std::string out_;
};

}  // namespace

std::string print(const Graph& graph) { return Printer(graph).take(); }

}  // namespace modelrun::ir
