#include "loader/torchscript/parser/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "core/base/check.h"
#include "core/syntax/lexer.h"

namespace modelrun::torchscript {
namespace {

using Kind = Expression::Kind;

struct BinaryOperator {
  std::string_view symbol;
  int precedence;
  std::string_view name;
};

constexpr int kNotPrecedence = 3;
constexpr int kComparisonPrecedence = 4;
constexpr int kPowerPrecedence = 11;

constexpr BinaryOperator kBinaryOperators[] = {
    {"or", 1, ""},
    {"and", 2, ""},
    {"is", kComparisonPrecedence, "aten::__is__"},
    {"<", kComparisonPrecedence, "aten::lt"},
    {"<=", kComparisonPrecedence, "aten::le"},
    {">", kComparisonPrecedence, "aten::gt"},
    {">=", kComparisonPrecedence, "aten::ge"},
    {"==", kComparisonPrecedence, "aten::eq"},
    {"!=", kComparisonPrecedence, "aten::ne"},
    {"|", 5, "aten::__or__"},
    {"^", 6, "aten::__xor__"},
    {"&", 7, "aten::__and__"},
    {"<<", 8, "aten::__lshift__"},
    {">>", 8, "aten::__rshift__"},
    {"+", 9, "aten::add"},
    {"-", 9, "aten::sub"},
    {"*", 10, "aten::mul"},
    {"/", 10, "aten::div"},
    {"//", 10, "aten::floordiv"},
    {"%", 10, "aten::remainder"},
    {"@", 10, "aten::matmul"},
    {"**", kPowerPrecedence, "aten::pow"},
};

/// PyTorch writes a complex constant as a sum, whose parts must not mix as they would if one were infinite.
bool is_complex_constant(const Expression& left, std::string_view symbol, const Expression& right) {
  return (symbol == "+" || symbol == "-") && left.literal.is_double() && right.literal.is_complex() &&
         right.literal.to_complex().real() == 0;
}

}  // namespace

std::string Expression::dotted_name() const {
  if (kind == Kind::Name) return std::string(name);
  std::string owner = kind == Kind::Attribute ? parts[0].dotted_name() : "";
  if (!owner.empty()) owner.append(".").append(name);
  return owner;
}

bool ExpressionParser::at(std::string_view text) const {
  return (token_.kind == Token::Kind::Name || token_.kind == Token::Kind::Symbol) && token_.text == text;
}

bool ExpressionParser::accept(std::string_view text) { return at(text) && accept(token_.kind); }

bool ExpressionParser::accept(Token::Kind kind) {
  if (token_.kind != kind) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) fail_expected(fmt::format("'{}'", text));
}

std::string_view ExpressionParser::name() {
  // `inf` and `nan` may name an attribute.
  if (token_.kind != Token::Kind::Name && token_.text != "inf" && token_.text != "nan") fail_expected("a name");
  return advance().text;
}

void ExpressionParser::fail_expected(std::string_view what) const {
  constexpr size_t kMaxShown = 40;
  const std::string found = token_.kind == Token::Kind::End       ? "the end of the file"
                            : token_.kind == Token::Kind::Indent  ? "an indented line"
                            : token_.kind >= Token::Kind::Newline ? "the end of the line"
                                                                  : quote(token_.text.substr(0, kMaxShown));
  tokenizer_.fail_at(token_.offset, fmt::format("expected {} but found {}", what, found));
}

void ExpressionParser::check_nesting(int depth) const {
  if (depth >= kMaxNesting)
    tokenizer_.fail_at(token_.offset, fmt::format("the code is nested over {} deep", kMaxNesting));
}

Expression ExpressionParser::make(Kind kind, uint32_t offset, std::vector<Expression> parts,
                                  std::string_view name) const {
  uint16_t height = 0;
  for (const Expression& part : parts) height = std::max(height, part.height);
  check_nesting(++height);
  return {.kind = kind, .height = height, .offset = offset, .name = name, .parts = std::move(parts)};
}

template <class... Parts>
Expression ExpressionParser::combine(Kind kind, std::string_view name, Expression first, Parts... rest) const {
  const uint32_t offset = first.offset;
  std::vector<Expression> parts;
  parts.reserve(1 + sizeof...(rest));
  parts.push_back(std::move(first));
  (parts.push_back(std::move(rest)), ...);
  return make(kind, offset, std::move(parts), name);
}

Expression ExpressionParser::expression_list() {
  Expression first = expression();
  if (!at(",")) return first;
  const uint32_t offset = first.offset;
  std::vector<Expression> items;
  items.push_back(std::move(first));
  bool has_trailing_comma = false;
  while (!has_trailing_comma && accept(",")) {
    has_trailing_comma = at("=") || at(")") || at("]") || token_.kind >= Token::Kind::Newline;
    if (!has_trailing_comma) items.push_back(expression());
  }
  Expression tuple = make(Kind::Tuple, offset, std::move(items));
  tuple.has_trailing_comma = has_trailing_comma;
  return tuple;
}

Expression ExpressionParser::expression() {
  Expression value = binary(0);
  if (!accept("if")) return value;
  Expression condition = binary(0);
  expect("else");
  check_nesting(++depth_);
  Expression otherwise = expression();
  --depth_;
  return combine(Kind::Conditional, "", std::move(condition), std::move(value), std::move(otherwise));
}

Expression ExpressionParser::binary(int min_precedence) {
  check_nesting(++depth_);
  Expression left = accept("not") ? combine(Kind::Operator, "aten::__not__", binary(kNotPrecedence)) : unary();
  for (bool has_compared = false;;) {
    const auto* found = std::ranges::find_if(kBinaryOperators, [&](const auto& each) { return at(each.symbol); });
    if (found == std::end(kBinaryOperators) || found->precedence < min_precedence) break;
    if (found->precedence == kComparisonPrecedence && std::exchange(has_compared, true))
      fail_expected("one comparison at a time");
    advance();
    const std::string_view name = found->symbol == "is" && accept("not") ? "aten::__isnot__" : found->name;
    Expression right = binary(std::min(found->precedence + 1, kPowerPrecedence));
    if (is_complex_constant(left, found->symbol, right)) {
      const double imaginary = right.literal.to_complex().imag();
      left.literal = std::complex(left.literal.to_double(), found->symbol == "+" ? imaginary : -imaginary);
      continue;
    }
    const Kind kind = found->symbol == "or" ? Kind::Or : found->symbol == "and" ? Kind::And : Kind::Operator;
    left = combine(kind, name, std::move(left), std::move(right));
  }
  --depth_;
  return left;
}

Expression ExpressionParser::unary() {
  if (accept("~")) return combine(Kind::Operator, "aten::bitwise_not", binary(kPowerPrecedence));
  if (!accept("-")) return primary();
  if (token_.kind != Token::Kind::Number && token_.kind != Token::Kind::Imaginary)
    return combine(Kind::Operator, "aten::neg", binary(kPowerPrecedence));
  Expression negative = number(true);
  if (at("**")) fail_expected("brackets around a negative base or its power");
  return negative;
}

Expression ExpressionParser::number(bool is_negative) {
  // The sign is read with the digits, since the lowest int has no positive twin.
  const std::string text = (is_negative ? "-" : "") + std::string(token_.text);
  const auto read = [&](auto value) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) fail_expected("a number that fits 64 bits");
    return value;
  };
  const bool is_int = text.find_first_not_of("-0123456789") == std::string::npos;
  Value value = token_.kind == Token::Kind::Imaginary ? Value(std::complex(0.0, read(0.0)))
                : is_int                              ? Value(read(int64_t{0}))
                                                      : Value(read(0.0));
  return {.offset = advance().offset, .literal = std::move(value)};
}

Expression ExpressionParser::primary() {
  Expression value = atom();
  while (true) {
    if (accept(".")) {
      value = combine(Kind::Attribute, name(), std::move(value));
    } else if (accept("(")) {
      value = call(std::move(value));
    } else if (accept("[")) {
      value = combine(Kind::Subscript, "", std::move(value), expression_list());
      expect("]");
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::call(Expression callee) {
  const uint32_t offset = callee.offset;
  std::vector<Expression> parts;
  parts.push_back(std::move(callee));
  while (!at(")")) {
    Expression argument = expression();
    const bool is_keyword = argument.kind == Kind::Name && accept("=");
    parts.push_back(is_keyword ? combine(Kind::Keyword, argument.name, expression()) : std::move(argument));
    if (!accept(",")) break;
  }
  expect(")");
  return make(Kind::Call, offset, std::move(parts));
}

Expression ExpressionParser::display(Kind kind, uint32_t offset, std::string_view close) {
  std::vector<Expression> parts;
  while (!at(close)) {
    parts.push_back(expression());
    if (kind == Kind::Dict) {
      expect(":");
      parts.push_back(expression());
    }
    if (!accept(",")) break;
  }
  expect(close);
  return make(kind, offset, std::move(parts));
}

Expression ExpressionParser::atom() {
  const uint32_t offset = token_.offset;
  if (token_.kind == Token::Kind::Number || token_.kind == Token::Kind::Imaginary) return number(false);
  if (token_.kind == Token::Kind::String) return {.offset = offset, .literal = unescape(advance().text)};
  if (accept("None")) return {.offset = offset};
  if (at("True") || at("False")) return {.offset = offset, .literal = advance().text == "True"};
  if (token_.kind == Token::Kind::Name) return {.kind = Kind::Name, .offset = offset, .name = advance().text};
  if (accept("[")) return display(Kind::List, offset, "]");
  if (accept("{")) return display(Kind::Dict, offset, "}");
  if (!accept("(")) fail_expected("an expression");
  Expression inner = at(")") ? make(Kind::Tuple, offset, {}) : expression_list();
  expect(")");
  return inner;
}

}  // namespace modelrun::torchscript
