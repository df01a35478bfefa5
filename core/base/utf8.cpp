#include "core/base/utf8.h"

#include <fmt/format.h>
#include <modelrun/error.h>
#include <utf8proc.h>

#include <algorithm>

namespace modelrun {
namespace {

/// Control characters, line and paragraph separators, and the marks that can make a line read as another.
bool drives_terminal(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_CC || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string escape_all_but(std::u32string_view kept, std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, length] = decode_utf8(text);
    if (length != 0 && (!drives_terminal(code) || kept.find(code) != std::u32string_view::npos)) {
      result += text.substr(0, length);
    } else if (length <= 1) {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    } else {
      result += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace

Utf8Character decode_utf8(std::string_view text) {
  int32_t code = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return length > 0 ? Utf8Character{static_cast<char32_t>(code), static_cast<size_t>(length)} : Utf8Character{};
}

std::string encode_utf8(char32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code), bytes)};
}

std::string printable(std::string_view text) { return escape_all_but(U"", text); }

std::string printable_lines(std::string_view text) { return escape_all_but(U"\n\t", text); }

}  // namespace modelrun
