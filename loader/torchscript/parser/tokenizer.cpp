#include "loader/torchscript/parser/tokenizer.h"

#include <algorithm>
#include <charconv>

#include "core/base/check.h"

namespace modelrun::torchscript {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool starts_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || static_cast<unsigned char>(c) >= 0x80;
}

/// PyTorch writes a byte above 127 as three negative octal digits, each added to '0'.
std::optional<char> negative_octal(std::string_view digits) {
  if (digits.size() < 3 || digits[0] < '.') return std::nullopt;
  int value = 0;
  for (const char digit : digits.substr(0, 3)) {
    if (digit < ')' || digit > '0') return std::nullopt;
    value = 8 * value + (digit - '0');
  }
  return static_cast<char>(value);
}

}  // namespace

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  std::string result;
  for (size_t backslash = 0; (backslash = text.find('\\')) != std::string_view::npos;) {
    result += text.substr(0, backslash);
    text.remove_prefix(backslash + 1);
    const bool is_hex = text.starts_with('x');
    const std::string_view digits = text.substr(0, 3).substr(is_hex ? 1 : 0);
    unsigned code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_hex ? 16 : 8);
    if (const std::optional<char> byte = negative_octal(text)) {
      result += *byte;
      text.remove_prefix(3);
    } else if (error == std::errc()) {
      result += static_cast<char>(code);
      text.remove_prefix(end - text.data());
    } else if (const size_t letter = kLetters.find(text.front()); letter != std::string_view::npos) {
      result += kMeanings[letter];
      text.remove_prefix(1);
    } else {
      result += '\\';
    }
  }
  return result.append(text);
}

void Tokenizer::fail_at(size_t offset, std::string_view message) const {
  const std::string_view before = text_.substr(0, offset);
  fail("line {}, column {}: {}", std::ranges::count(before, '\n') + 1, offset - (before.rfind('\n') + 1) + 1, message);
}

Token Tokenizer::take(Token::Kind kind, size_t end) {
  const size_t start = std::exchange(offset_, end);
  return {kind, static_cast<uint32_t>(start), text_.substr(start, end - start)};
}

void Tokenizer::skip_blanks() {
  while (true) {
    const char c = at(offset_);
    if (c == '#') {
      offset_ = std::min(text_.find('\n', offset_), text_.size());
    } else if (c == ' ' || c == '\t' || c == '\r' || (c == '\n' && open_brackets_ > 0)) {
      ++offset_;
    } else {
      return;
    }
  }
}

void Tokenizer::measure_indent() {
  size_t line_start = offset_;
  for (skip_blanks(); at(offset_) == '\n'; skip_blanks()) line_start = ++offset_;
  indent_ = offset_ < text_.size() ? offset_ - line_start : 0;
}

Token Tokenizer::next() {
  const bool starts_line = std::exchange(at_line_start_, false);
  if (starts_line) measure_indent();
  if (indent_ > indents_.back()) {
    if (!starts_line) fail_at(offset_, "the indentation matches no enclosing block");
    indents_.push_back(indent_);
    return take(Token::Kind::Indent, offset_);
  }
  if (indent_ < indents_.back()) {
    indents_.pop_back();
    return take(Token::Kind::Dedent, offset_);
  }
  skip_blanks();
  if (offset_ == text_.size() && indent_ == 0) return take(Token::Kind::End, offset_);
  const char c = at(offset_);
  if (c == '\n' || offset_ == text_.size()) {
    at_line_start_ = true;
    return take(Token::Kind::Newline, std::min(offset_ + 1, text_.size()));
  }
  if (is_digit(c) || (c == '.' && is_digit(at(offset_ + 1)))) return read_number();
  if (c == '"' || c == '\'') return read_string();
  if (!starts_name(c)) return read_symbol();
  size_t end = offset_;
  while (starts_name(at(end)) || is_digit(at(end))) ++end;
  Token token = take(Token::Kind::Name, end);
  if (token.text == "inf" || token.text == "nan") token.kind = Token::Kind::Number;
  if (token.text == "infj" || token.text == "nanj")
    return {Token::Kind::Imaginary, token.offset, token.text.substr(0, 3)};
  return token;
}

Token Tokenizer::read_number() {
  size_t end = offset_;
  while (is_digit(at(end)) || at(end) == '.') ++end;
  if (at(end) == 'e' || at(end) == 'E') {
    end += at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1;
    while (is_digit(at(end))) ++end;
  }
  if (at(end) != 'j') return take(Token::Kind::Number, end);
  const Token token = take(Token::Kind::Imaginary, end);
  ++offset_;
  return token;
}

Token Tokenizer::read_string() {
  const char quote = at(offset_++);
  size_t end = offset_;
  for (; at(end) != quote; end += at(end) == '\\' ? 2 : 1) {
    if (end >= text_.size() || at(end) == '\n') fail_at(offset_ - 1, "the string does not end");
  }
  Token token = take(Token::Kind::String, end);
  --token.offset;
  ++offset_;
  return token;
}

Token Tokenizer::read_symbol() {
  for (const std::string_view pair : {"->", "**", "//", "<<", ">>", "<=", ">=", "==", "!="}) {
    if (text_.substr(offset_).starts_with(pair)) return take(Token::Kind::Symbol, offset_ + 2);
  }
  const char c = at(offset_);
  if (c == '(' || c == '[' || c == '{') ++open_brackets_;
  if (c == ')' || c == ']' || c == '}') --open_brackets_;
  return take(Token::Kind::Symbol, offset_ + 1);
}

}  // namespace modelrun::torchscript
