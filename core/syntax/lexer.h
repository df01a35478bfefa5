#pragma once

#include <modelrun/value.h>

namespace modelrun {

/// How deep blocks, types and literals may nest, in text and in packages.
inline constexpr int kMaxNesting = 256;

/// A cursor over the text of a type, a schema or a graph. Each read first skips white space and `#` comments.
/// Errors give a line and a column. The locale plays no part. The text must outlive the lexer and the views it returns.
class Lexer {
 public:
  /// Counts one level of nesting while it lives, and throws past kMaxNesting.
  class Nested {
   public:
    explicit Nested(Lexer& lexer);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --lexer_.depth_; }

   private:
    Lexer& lexer_;
  };

  explicit Lexer(std::string_view text);

  /// The offset of the next token, for rewind(), text_since() and fail_at().
  size_t position();
  void rewind(size_t position) { offset_ = token_end_ = position; }
  /// From `position` to the end of the last token read.
  std::string_view text_since(size_t position) const { return text_.substr(position, token_end_ - position); }

  /// The first character of the next token, or 0 at the end.
  char peek();
  /// Consumes `token` if it comes next. A word does not match the start of a longer one.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void expect_end();

  bool at_identifier();
  /// Any character outside ASCII counts as a letter.
  std::string_view identifier();
  /// An identifier, and any further parts joined to it by dots: `__torch__.Net.0`.
  std::string_view dotted_name();
  /// Letters, digits, underscores and dots that follow with no space before them. May be empty.
  std::string_view adjacent_name();

  bool at_number();
  /// An int, or a float if it has a point or an exponent or is `inf` or `nan`.
  Value number();
  int64_t integer();

  bool at_string() { return peek() == '"' || peek() == '\''; }
  /// With its escapes resolved.
  std::string string();

  /// Passes over one item of a list without reading it: up to a comma or closing bracket that it did not open,
  /// or to the end of the line.
  void skip_item();
  /// What is left of the line up to any of the characters in `stops`, without the spaces around it.
  std::string_view rest_of_line(std::string_view stops = {});
  /// The `#` comment that ends the line of the last token, if one follows it directly. Otherwise empty.
  std::string_view trailing_comment();

  /// Reads items separated by commas, up to and including `close`.
  template <class ReadItem>
  void list_until(std::string_view close, ReadItem read_item) {
    while (!accept(close)) {
      read_item();
      if (accept(",")) continue;
      expect(close);
      break;
    }
  }

  [[noreturn]] void fail_at(size_t position, std::string_view message) const;
  /// Throws "expected <what> but found <the next token>".
  [[noreturn]] void fail_expected(std::string_view what);

 private:
  char at(size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }
  std::string_view take_until(size_t end);
  size_t word_end(size_t offset) const;
  void read_escape(std::string& out);

  std::string_view text_;
  size_t offset_ = 0;
  size_t token_end_ = 0;
  int depth_ = 0;
};

/// Whether Lexer::identifier() would read all of `text`.
bool is_identifier(std::string_view text);
/// Whether Lexer::dotted_name() would read all of `text`.
bool is_dotted_name(std::string_view text);
/// Whether Lexer::adjacent_name() would read all of `text`, which is not empty.
bool is_value_name(std::string_view text);
/// In double quotes, with TorchScript's escapes for everything but printable ASCII.
std::string quote(std::string_view text);

}  // namespace modelrun
