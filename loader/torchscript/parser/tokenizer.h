#pragma once

#include <modelrun/value.h>

namespace modelrun::torchscript {

struct Token {
  enum class Kind : uint8_t { Name, Number, Imaginary, String, Symbol, Newline, Indent, Dedent, End };

  Kind kind = Kind::End;
  uint32_t offset = 0;
  /// As it is written, but for a string's quotes and an imaginary number's `j`.
  std::string_view text;
};

/// Cuts Python source into tokens, one at a time. The text must outlive the tokenizer and its tokens.
class Tokenizer {
 public:
  explicit Tokenizer(std::string_view text) : text_(text) {}

  Token next();
  /// Throws `message` with the line and column of `offset`.
  [[noreturn]] void fail_at(size_t offset, std::string_view message) const;

 private:
  char at(size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }
  Token take(Token::Kind kind, size_t end);
  void skip_blanks();
  void measure_indent();
  Token read_number();
  Token read_string();
  Token read_symbol();

  std::string_view text_;
  size_t offset_ = 0;
  std::vector<size_t> indents_{0};
  /// The indentation of the line that is being read.
  size_t indent_ = 0;
  bool at_line_start_ = true;
  /// Line breaks inside brackets mean nothing.
  int64_t open_brackets_ = 0;
};

/// The text of a String token, with its escapes resolved.
std::string unescape(std::string_view text);

}  // namespace modelrun::torchscript
