#include <algorithm>

#include "loader/torchscript/parser/expression_parser.h"

namespace modelrun::torchscript {
namespace {

std::unique_ptr<Expression> boxed(Expression expression) { return std::make_unique<Expression>(std::move(expression)); }

class StatementParser : ExpressionParser {
 public:
  explicit StatementParser(std::string_view text) : ExpressionParser(text) {}

  std::vector<Statement> statements_until(Token::Kind end, int depth) {
    std::vector<Statement> statements;
    while (!accept(end)) statements.push_back(statement(depth));
    return statements;
  }

 private:
  std::vector<Statement> block(int depth) {
    check_nesting(depth + 1);
    expect(":");
    end_line();
    if (!accept(Token::Kind::Indent)) fail_expected("an indented line");
    return statements_until(Token::Kind::Dedent, depth + 1);
  }

  bool at_line_end() const { return token().kind == Token::Kind::Newline || token().kind == Token::Kind::End; }

  void end_line() {
    if (!at_line_end()) fail_expected("the end of the line");
    advance();
  }

  Statement statement(int depth) {
    Statement result{.offset = token().offset};
    if (accept("if")) return branch(result.offset, depth);
    if (accept("while")) {
      result.kind = Statement::Kind::While;
      result.value = boxed(expression());
    } else if (accept("for")) {
      result.kind = Statement::Kind::For;
      result.target = boxed(primary());
      expect("in");
      result.value = boxed(expression());
    } else if (accept("with")) {
      result.kind = Statement::Kind::With;
      result.value = boxed(expression());
      if (accept("as")) result.target = boxed(primary());
    } else if (accept("def")) {
      read_function_header(result);
    } else if (accept("class")) {
      result.kind = Statement::Kind::Class;
      result.name = name();
      if (at("(")) result.value = boxed(primary());
    } else {
      read_simple_statement(result);
      end_line();
      return result;
    }
    result.body = block(depth);
    return result;
  }

  Statement branch(uint32_t offset, int depth) {
    Statement result{.kind = Statement::Kind::If, .offset = offset, .value = boxed(expression()), .body = block(depth)};
    if (at("elif")) {
      result.alternative.push_back(branch(advance().offset, depth + 1));
    } else if (accept("else")) {
      result.alternative = block(depth);
    }
    return result;
  }

  void read_function_header(Statement& function) {
    function.kind = Statement::Kind::Function;
    function.name = name();
    expect("(");
    for (bool keyword_only = false; !at(")");) {
      if (accept("*")) {
        keyword_only = true;
      } else {
        Parameter& parameter =
            function.parameters.emplace_back(Parameter{.name = name(), .keyword_only = keyword_only});
        if (accept(":")) parameter.annotation = expression();
        if (accept("=")) parameter.default_value = expression();
      }
      if (!accept(",")) break;
    }
    expect(")");
    if (accept("->")) function.annotation = boxed(expression());
  }

  void read_simple_statement(Statement& statement) {
    if (accept("pass")) return;
    // The oldest files import the classes that they go on to name in full.
    if (accept("import")) return static_cast<void>(primary());
    if (at("break") || at("continue")) {
      statement.kind = advance().text == "break" ? Statement::Kind::Break : Statement::Kind::Continue;
    } else if (accept("return")) {
      statement.kind = Statement::Kind::Return;
      statement.value = boxed(at_line_end() ? Expression{.offset = statement.offset} : expression_list());
    } else {
      statement.kind = Statement::Kind::Expression;
      statement.value = boxed(expression_list());
      if (!at(":") && !at("=")) return;
      statement.kind = Statement::Kind::Assign;
      statement.target = std::move(statement.value);
      if (accept(":")) statement.annotation = boxed(expression());
      if (accept("=")) statement.value = boxed(expression_list());
    }
  }
};

}  // namespace

bool has_exit(std::span<const Statement> statements) {
  using enum Statement::Kind;
  return std::ranges::any_of(statements, [](const Statement& each) {
    return each.kind == Return || each.kind == Break || each.kind == Continue ||
           (each.kind != Function && (has_exit(each.body) || has_exit(each.alternative)));
  });
}

std::vector<Statement> parse_source(std::string_view text) {
  return StatementParser(text).statements_until(Token::Kind::End, 0);
}

}  // namespace modelrun::torchscript
