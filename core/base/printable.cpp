#include "core/base/printable.h"

#include <fmt/format.h>

namespace modelrun {
namespace {

/// U+202A to U+202E and U+2066 to U+2069, which can make a line read as another.
bool changes_direction(std::string_view character) {
  return character.size() == 3 && character.starts_with("\xe2") &&
         ((character.substr(1) >= "\x80\xaa" && character.substr(1) <= "\x80\xae") ||
          (character.substr(1) >= "\x81\xa6" && character.substr(1) <= "\x81\xa9"));
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t index = 0; index < text.size(); ++index) {
    const auto code = static_cast<unsigned char>(text[index]);
    const auto next = static_cast<unsigned char>(index + 1 < text.size() ? text[index + 1] : 0);
    if ((code < 0x20 && code != '\n' && code != '\t') || code == 0x7f) {
      result += fmt::format("\\x{:02x}", code);
    } else if (code == 0xc2 && next >= 0x80 && next < 0xa0) {
      // U+0080 to U+009F in UTF-8, among which is a one-character form of "ESC [".
      result += fmt::format("\\u{:04x}", next);
      ++index;
    } else if (const std::string_view rest = text.substr(index, 3); changes_direction(rest)) {
      result +=
          fmt::format("\\u{:04x}", 0x2000U | (next & 0x3fU) << 6U | (static_cast<unsigned char>(rest[2]) & 0x3fU));
      index += 2;
    } else {
      result += text[index];
    }
  }
  return result;
}

}  // namespace modelrun
