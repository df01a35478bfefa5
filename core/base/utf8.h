#pragma once

#include <string>
#include <string_view>

namespace modelrun {

struct Utf8Character {
  char32_t code = 0;
  /// In bytes. 0 if the text does not begin with valid UTF-8.
  size_t length = 0;
};

Utf8Character decode_utf8(std::string_view text);
std::string encode_utf8(char32_t code);

/// Whether a byte is other than the first of its character.
constexpr bool is_utf8_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

}  // namespace modelrun
