#include <modelrun/ir.h>

#include <charconv>
#include <set>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "core/syntax/type_syntax.h"
#include "ir/elided_value.h"
#include "ir/scoped_names.h"

namespace modelrun::ir {
namespace {

struct Declaration {
  std::string name;
  Type type;
};

/// Removes ":123" from the end of `text` and returns the number, if it is there.
std::optional<int> pop_number(std::string_view& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  text = text.substr(0, colon);
  return number;
}

/// Fills in the source position if `comment` is `file:line:column`.
bool read_position(std::string_view comment, Location& location) {
  const std::optional<int> column = pop_number(comment);
  const std::optional<int> line = pop_number(comment);
  if (!line || !column) return false;
  try {
    location.file = comment.starts_with('"') ? Lexer(comment).string() : std::string(comment);
  } catch (const Error&) {
    return false;
  }
  location.line = *line;
  location.column = *column;
  return true;
}

/// TorchScript prints large tensors as `<Tensor>`, and small ones rounded: ` 1  2 [ CPUFloatType{2} ]`.
/// It names objects and enum members without saying what they hold.
bool is_elided(std::string_view text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  return !has("\"") && !has("'") && !text.starts_with("annotate(") &&
         (has("<") || has("Type{") || has("object(") || has("__torch__."));
}

class Parser {
 public:
  Parser(std::string_view text, std::map<std::string, Variable*>* names) : lexer_(text), names_(names) {}

  Graph parse() {
    lexer_.expect("graph");
    block_contents(graph_.body(), "return");
    if (lexer_.accept("with")) lexer_.fail_at(lexer_.position(), "subgraphs (fork, fusion groups) are not supported");
    lexer_.expect_end();
    return std::move(graph_);
  }

 private:
  void block_contents(Block& block, std::string_view terminator) {
    const Lexer::Nested nested(lexer_);
    const size_t mark = scope_.open_block();
    lexer_.expect("(");
    lexer_.list_until(")", [&] {
      Declaration parameter = declaration();
      define(graph_.add_parameter(&block, std::move(parameter.type), std::move(parameter.name)));
    });
    lexer_.expect(":");
    while (!lexer_.accept(terminator)) {
      if (lexer_.peek() != '%' && lexer_.peek() != '=') lexer_.fail_expected(fmt::format("a node or '{}'", terminator));
      block.nodes.push_back(node());
    }
    block.results = uses();
    scope_.close_block(mark);
  }

  Node* node() {
    std::vector<Declaration> outputs;
    lexer_.list_until("=", [&] { outputs.push_back(declaration()); });
    Node* node = graph_.make_node(operator_name());
    if (lexer_.accept("[")) attributes(*node, outputs.empty() ? nullptr : outputs.front().type.annotation());
    node->inputs = uses();
    node->location = location();
    while (lexer_.accept(fmt::format("block{}", node->blocks.size()))) {
      block_contents(*node->blocks.emplace_back(graph_.make_block()), "->");
    }
    for (Declaration& output : outputs) define(graph_.add_output(node, std::move(output.type), std::move(output.name)));
    return node;
  }

  std::string operator_name() {
    if (!lexer_.at_identifier()) lexer_.fail_expected("an operator");
    std::string name(lexer_.identifier());
    lexer_.expect("::");
    return name.append("::").append(lexer_.dotted_name());
  }

  std::string_view value_name() {
    lexer_.expect("%");
    const std::string_view name = lexer_.adjacent_name();
    if (name.empty()) lexer_.fail_expected("a name right after '%'");
    return name;
  }

  Declaration declaration() {
    std::string name(value_name());
    return {std::move(name), lexer_.accept(":") ? parse_type(lexer_) : TypeKind::Tensor};
  }

  void define(Variable* variable) {
    scope_.define(variable);
    if (names_ != nullptr) (*names_)[variable->name] = variable;
  }

  std::vector<Variable*> uses() {
    std::vector<Variable*> variables;
    lexer_.expect("(");
    lexer_.list_until(")", [&] {
      const size_t start = lexer_.position();
      const std::string_view name = value_name();
      if (variables.emplace_back(scope_.find(name)) != nullptr) return;
      const char* problem = scope_.was_ever_defined(name) ? "is defined in a block that has ended" : "is not defined";
      lexer_.fail_at(start, fmt::format("%{} {}", name, problem));
    });
    return variables;
  }

  void attributes(Node& node, const TensorAnnotation* output) {
    std::set<std::string> seen;
    lexer_.list_until("]", [&] {
      const size_t start = lexer_.position();
      NodeAttribute attribute{parse_name(lexer_)};
      if (!seen.insert(attribute.name).second) lexer_.fail_at(start, "the attribute is given twice");
      const size_t value_start = lexer_.position() + 1;
      lexer_.expect("=");
      if (attribute.name != "types" || !type_list(attribute.types)) attribute.value = value(value_start, output);
      node.attributes.push_back(std::move(attribute));
    });
  }

  bool type_list(std::vector<Type>& types) {
    const size_t start = lexer_.position();
    if (!lexer_.accept("[") || lexer_.at_number()) {
      lexer_.rewind(start);
      return false;
    }
    lexer_.list_until("]", [&] { types.push_back(parse_type(lexer_)); });
    return true;
  }

  Value value(size_t start, const TensorAnnotation* output) {
    lexer_.skip_item();
    const std::string_view text = lexer_.text_since(start);
    if (is_elided(text)) return Value::opaque(make_ref<ElidedValue>(text));
    lexer_.rewind(start);
    if (lexer_.accept("{") && lexer_.at_number()) {
      const Value element = parse_literal(lexer_);
      if (lexer_.accept("}")) return single_element(element.to_scalar(), output, start);
    }
    lexer_.rewind(start);
    return parse_literal(lexer_);
  }

  /// `{2}` is a tensor of one element, whose dtype and rank only the output's annotation tells.
  Tensor single_element(const Scalar& element, const TensorAnnotation* output, size_t start) const {
    const DType inferred = element.is_int() ? DType::Int64 : element.is_float() ? DType::Float32 : DType::Complex64;
    const size_t rank = output != nullptr && output->sizes ? output->sizes->size() : 0;
    try {
      return full(Shape::filled(rank, 1), element, output != nullptr ? output->dtype : inferred);
    } catch (const Error& error) {
      lexer_.fail_at(start, error.what());
    }
  }

  std::shared_ptr<const Location> location() {
    Location location;
    const bool has_scope = lexer_.accept(",");
    if (has_scope) {
      lexer_.expect("scope");
      lexer_.expect(":");
      location.scope = lexer_.at_string() ? lexer_.string() : std::string(lexer_.rest_of_line("#"));
    }
    const std::string_view comment = lexer_.trailing_comment();
    if (!read_position(comment, location) && !has_scope) return nullptr;
    std::shared_ptr<const Location>& shared = locations_[{comment, location.scope}];
    if (!shared) shared = std::make_shared<const Location>(std::move(location));
    return shared;
  }

  Lexer lexer_;
  Graph graph_;
  ScopedNames scope_;
  std::map<std::string, Variable*>* names_;
  std::map<std::pair<std::string_view, std::string>, std::shared_ptr<const Location>> locations_;
};

}  // namespace

Graph parse(std::string_view text, std::map<std::string, Variable*>* names) {
  // A failure must not leave the caller's map pointing into a graph that is gone.
  std::map<std::string, Variable*> defined;
  Graph graph = Parser(text, names != nullptr ? &defined : nullptr).parse();
  if (names != nullptr) *names = std::move(defined);
  return graph;
}

}  // namespace modelrun::ir
