#pragma once

#include "loader/torchscript/parser/syntax_tree.h"
#include "loader/torchscript/parser/tokenizer.h"

namespace modelrun::torchscript {

/// A cursor over tokens that reads expressions. The parser of statements builds on it.
class ExpressionParser {
 protected:
  explicit ExpressionParser(std::string_view text) : tokenizer_(text), token_(tokenizer_.next()) {}

  const Token& token() const { return token_; }
  Token advance() { return std::exchange(token_, tokenizer_.next()); }
  /// Whether the next token is this word or symbol.
  bool at(std::string_view text) const;
  bool accept(std::string_view text);
  bool accept(Token::Kind kind);
  void expect(std::string_view text);
  std::string_view name();
  [[noreturn]] void fail_expected(std::string_view what) const;
  void check_nesting(int depth) const;

  Expression expression();
  /// Also reads a tuple that has no brackets.
  Expression expression_list();
  /// Stops before any operator, such as the `in` of a loop.
  Expression primary();

 private:
  Expression make(Expression::Kind kind, uint32_t offset, std::vector<Expression> parts,
                  std::string_view name = {}) const;
  template <class... Parts>
  Expression combine(Expression::Kind kind, std::string_view name, Expression first, Parts... rest) const;
  Expression binary(int min_precedence);
  Expression unary();
  Expression atom();
  Expression number(bool is_negative);
  Expression call(Expression callee);
  Expression display(Expression::Kind kind, uint32_t offset, std::string_view close);

  Tokenizer tokenizer_;
  Token token_;
  int depth_ = 0;
};

}  // namespace modelrun::torchscript
