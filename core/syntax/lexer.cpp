#include "core/syntax/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/base/check.h"
#include "core/base/utf8.h"

namespace modelrun {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kEscapeLetters = "\\'\"abfnrtv";
constexpr std::string_view kEscapedCharacters = "\\'\"\a\b\f\n\r\t\v";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || static_cast<unsigned char>(c) >= 0x80;
}
bool is_word_character(char c) { return is_letter(c) || is_digit(c); }
bool is_line_end(char c) { return c == '\n' || c == '\r'; }
bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; }

}  // namespace

Lexer::Nested::Nested(Lexer& lexer) : lexer_(lexer) {
  if (lexer.depth_ >= kMaxNesting) lexer.fail_at(lexer.position(), fmt::format("nested over {} deep", kMaxNesting));
  ++lexer.depth_;
}

Lexer::Lexer(std::string_view text) : text_(text) {
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF"))
    fail_at(0, "the text is UTF-16; save it as UTF-8");
}

size_t Lexer::position() {
  while (offset_ < text_.size()) {
    const char c = text_[offset_];
    if (c == '#') {
      while (offset_ < text_.size() && !is_line_end(text_[offset_])) ++offset_;
    } else if (is_blank(c) || is_line_end(c)) {
      ++offset_;
    } else if (text_.substr(offset_).starts_with(kByteOrderMark)) {
      // Joining two files leaves one in the middle, where it would be an invisible part of the next name.
      offset_ += kByteOrderMark.size();
    } else {
      break;
    }
  }
  return offset_;
}

char Lexer::peek() { return at(position()); }

std::string_view Lexer::take_until(size_t end) {
  const std::string_view token = text_.substr(offset_, end - offset_);
  offset_ = token_end_ = end;
  return token;
}

size_t Lexer::word_end(size_t offset) const {
  while (is_word_character(at(offset))) ++offset;
  return offset;
}

bool Lexer::accept(std::string_view token) {
  if (!text_.substr(position()).starts_with(token)) return false;
  const size_t end = offset_ + token.size();
  if (is_word_character(token.back()) && is_word_character(at(end))) return false;
  take_until(end);
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) fail_expected(fmt::format("'{}'", token));
}

void Lexer::expect_end() {
  if (position() != text_.size()) fail_expected("the end of the text");
}

bool Lexer::at_identifier() { return is_letter(peek()); }

std::string_view Lexer::identifier() {
  if (!at_identifier()) fail_expected("a name");
  return take_until(word_end(offset_));
}

std::string_view Lexer::dotted_name() {
  if (!at_identifier()) fail_expected("a name");
  size_t end = word_end(offset_);
  while (at(end) == '.' && is_word_character(at(end + 1))) end = word_end(end + 1);
  return take_until(end);
}

std::string_view Lexer::adjacent_name() {
  size_t end = offset_;
  while (is_word_character(at(end)) || at(end) == '.') ++end;
  return take_until(end);
}

bool Lexer::at_number() {
  size_t start = position();
  if (at(start) == '-' || at(start) == '+') ++start;
  if (is_digit(at(start)) || (at(start) == '.' && is_digit(at(start + 1)))) return true;
  const std::string_view word = text_.substr(start, word_end(start) - start);
  return word == "inf" || word == "nan" || word == "infj" || word == "nanj";
}

Value Lexer::number() {
  if (!at_number()) fail_expected("a number");
  const char* first = text_.data() + offset_ + (at(offset_) == '+' ? 1 : 0);
  const char* last = text_.data() + text_.size();
  int64_t integer = 0;
  double real = 0;
  const auto as_integer = std::from_chars(first, last, integer);
  const auto as_real = std::from_chars(first, last, real);
  const bool is_integer = as_integer.ptr == as_real.ptr;
  if ((is_integer ? as_integer : as_real).ec != std::errc()) fail_at(offset_, "the number is out of range");
  take_until(as_real.ptr - text_.data());
  return is_integer ? Value(integer) : Value(real);
}

int64_t Lexer::integer() {
  const size_t start = position();
  const Value value = at_number() ? number() : Value();
  if (value.is_int()) return value.to_int();
  rewind(start);
  fail_expected("an integer");
}

void Lexer::read_escape(std::string& out) {
  const size_t backslash = offset_++;
  if (const size_t known = kEscapeLetters.find(at(offset_)); known != std::string_view::npos) {
    out += kEscapedCharacters[known];
    ++offset_;
    return;
  }
  const bool is_hex = at(offset_) == 'x';
  const std::string_view digits = text_.substr(offset_ + (is_hex ? 1 : 0), is_hex ? 2 : 3);
  uint8_t byte = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), byte, is_hex ? 16 : 8);
  if (error != std::errc()) fail_at(backslash, "unknown escape in a string");
  out += static_cast<char>(byte);
  offset_ = end - text_.data();
}

std::string Lexer::string() {
  if (!at_string()) fail_expected("a string");
  const size_t start = offset_++;
  std::string result;
  while (at(offset_) != text_[start]) {
    if (offset_ >= text_.size() || is_line_end(text_[offset_])) fail_at(start, "the string has no closing quote");
    if (text_[offset_] == '\\') {
      read_escape(result);
    } else {
      result += text_[offset_++];
    }
  }
  take_until(offset_ + 1);
  return result;
}

void Lexer::skip_item() {
  int64_t open = 0;
  position();
  while (offset_ < text_.size() && !is_line_end(text_[offset_])) {
    const char c = text_[offset_];
    const bool closes = c == ')' || c == ']' || c == '}';
    if (open == 0 && (closes || c == ',')) break;
    if (c == '"' || c == '\'') {
      string();
      continue;
    }
    if (c == '(' || c == '[' || c == '{') ++open;
    if (closes) --open;
    ++offset_;
  }
  token_end_ = offset_;
}

std::string_view Lexer::rest_of_line(std::string_view stops) {
  offset_ = token_end_;
  while (is_blank(at(offset_))) ++offset_;
  size_t end = offset_;
  while (end < text_.size() && !is_line_end(text_[end]) && stops.find(text_[end]) == std::string_view::npos) ++end;
  while (end > offset_ && is_blank(text_[end - 1])) --end;
  return take_until(end);
}

std::string_view Lexer::trailing_comment() {
  size_t hash = token_end_;
  while (is_blank(at(hash))) ++hash;
  if (at(hash) != '#') return {};
  rewind(hash + 1);
  return rest_of_line();
}

void Lexer::fail_at(size_t position, std::string_view message) const {
  size_t line = 1;
  size_t column = 1;
  for (size_t i = 0; i < position; ++i) {
    if (is_line_end(text_[i]) && !text_.substr(i).starts_with("\r\n")) {
      ++line;
      column = 1;
    } else if (!is_utf8_continuation(text_[i])) {
      ++column;
    }
  }
  fail("line {}, column {}: {}", line, column, message);
}

void Lexer::fail_expected(std::string_view what) {
  constexpr size_t kMaxShownLength = 40;
  const size_t start = position();
  const size_t length = std::clamp<size_t>(word_end(start) - start, 1, kMaxShownLength);
  const std::string found = start == text_.size() ? "the end of the text" : quote(text_.substr(start, length));
  fail_at(start, fmt::format("expected {} but found {}", what, found));
}

bool is_identifier(std::string_view text) {
  return !text.empty() && is_letter(text.front()) && std::ranges::all_of(text, is_word_character);
}

bool is_value_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return is_word_character(c) || c == '.'; });
}

bool is_dotted_name(std::string_view text) {
  return is_value_name(text) && is_letter(text.front()) && text.back() != '.' &&
         text.find("..") == std::string_view::npos;
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (const size_t known = kEscapedCharacters.find(c); known != std::string_view::npos) {
      result += {'\\', kEscapeLetters[known]};
    } else if (c >= ' ' && c <= '~') {
      result += c;
    } else {
      result += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return result + '"';
}

}  // namespace modelrun
