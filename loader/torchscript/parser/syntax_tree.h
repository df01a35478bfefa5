#pragma once

#include <modelrun/value.h>

/// The Python that TorchScript archives hold. Names view the source text, and offsets count its bytes.
namespace modelrun::torchscript {

struct Expression {
  enum class Kind : uint8_t {
    Literal,
    Name,
    Attribute,    ///< `parts[0].name`
    Call,         ///< `parts[0](parts[1], ...)`
    Keyword,      ///< `name=parts[0]`, among a call's arguments
    Subscript,    ///< `parts[0][parts[1]]`
    List,         ///< `[parts[0], ...]`
    Tuple,        ///< `(parts[0], ...)`
    Dict,         ///< `{parts[0]: parts[1], ...}`
    Operator,     ///< `name` is the operator that the symbol stands for, such as "aten::add".
    And,          ///< `parts[0] and parts[1]`
    Or,           ///< `parts[0] or parts[1]`
    Conditional,  ///< `parts[1] if parts[0] else parts[2]`
  };

  bool is_name(std::string_view wanted) const { return kind == Kind::Name && name == wanted; }
  /// Whether this calls a plain name.
  bool is_call_of(std::string_view function) const { return kind == Kind::Call && parts[0].is_name(function); }
  /// "a.b.c" for a name and its attributes, and otherwise empty.
  std::string dotted_name() const;

  Kind kind = Kind::Literal;
  /// In `a, b, = x`, it tells PyTorch's unpacking of one value from an operator with two results.
  bool has_trailing_comma = false;
  /// At most kMaxNesting, which bounds the stack of all that walks the tree.
  uint16_t height = 1;
  uint32_t offset = 0;
  std::string_view name;
  Value literal;
  std::vector<Expression> parts;
};

struct Parameter {
  std::string_view name;
  std::optional<Expression> annotation;
  std::optional<Expression> default_value;
  bool keyword_only = false;
};

struct Statement {
  enum class Kind : uint8_t {
    Expression,  ///< `value`
    Assign,      ///< `target : annotation = value`, where either of the last two may be absent
    If,          ///< `if value: body else: alternative`
    While,       ///< `while value: body`
    For,         ///< `for target in value: body`
    With,        ///< `with value as target: body`
    Return,      ///< `return value`
    Break,
    Continue,
    Pass,
    Function,  ///< `def name(parameters) -> annotation: body`
    Class,     ///< `class name(value): body`
  };

  Kind kind = Kind::Pass;
  uint32_t offset = 0;
  std::string_view name;
  std::unique_ptr<Expression> target;
  std::unique_ptr<Expression> annotation;
  std::unique_ptr<Expression> value;
  std::vector<Parameter> parameters;
  std::vector<Statement> body;
  std::vector<Statement> alternative;
};

/// Whether a `return`, `break` or `continue` is among the statements or in their blocks.
bool has_exit(std::span<const Statement> statements);

/// Reads one file. Errors give a line and a column. `text` must outlive the result.
std::vector<Statement> parse_source(std::string_view text);

}  // namespace modelrun::torchscript
