// Code points, and the string methods that depend on their case and class.

#include "ops/prims/unicode.h"

#include <utf8proc.h>

#include "core/base/check.h"
#include "core/base/utf8.h"
#include "core/dispatch/builtin.h"

namespace modelrun::prims {
namespace {

constexpr char32_t kLastCodePoint = 0x10FFFF;
constexpr char32_t kSharpS = 0xDF;
constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;

/// Whether the character's general category, such as "Lu", begins with `prefix`.
bool is_in(char32_t code, std::string_view prefix) {
  return std::string_view(utf8proc_category_string(static_cast<int32_t>(code))).starts_with(prefix);
}

// Circled letters and Roman numerals have a case, though they are not letters.
bool is_upper(char32_t code) { return is_in(code, "Lu") || utf8proc_isupper(static_cast<int32_t>(code)) != 0; }
bool is_lower(char32_t code) { return is_in(code, "Ll") || utf8proc_islower(static_cast<int32_t>(code)) != 0; }
bool is_letter(char32_t code) { return is_in(code, "L"); }
bool is_decimal(char32_t code) { return is_in(code, "Nd"); }
bool is_alphanumeric(char32_t code) { return is_letter(code) || is_in(code, "N"); }
bool is_printable(char32_t code) { return code == ' ' || !(is_in(code, "C") || is_in(code, "Z")); }

enum class Case : uint8_t { Lower, Upper, Title };

/// What a method knows when it chooses a character's case.
struct Place {
  char32_t code;
  bool is_first;
  bool follows_cased;
};

std::string with_case(std::string_view text, Case (*choose)(Place)) {
  const CachedVector<std::string_view> all = characters(text);
  const auto is_cased_at = [&](size_t i) {
    return i < all.size() && (is_upper(code_point(all[i])) || is_lower(code_point(all[i])));
  };
  std::string result;
  for (size_t i = 0; i < all.size(); ++i) {
    const char32_t code = code_point(all[i]);
    const bool follows_cased = i > 0 && is_cased_at(i - 1);
    const Case wanted = choose({code, i == 0, follows_cased});
    if (code == kSharpS && wanted != Case::Lower) {
      result += wanted == Case::Upper ? "SS" : "Ss";
    } else if (code == kCapitalSigma && wanted == Case::Lower && follows_cased && !is_cased_at(i + 1)) {
      result += encode_utf8(kFinalSigma);
    } else {
      const auto convert = wanted == Case::Lower   ? utf8proc_tolower
                           : wanted == Case::Upper ? utf8proc_toupper
                                                   : utf8proc_totitle;
      result += encode_utf8(convert(static_cast<int32_t>(code)));
    }
  }
  return result;
}

Case title_case(Place place) { return place.follows_cased ? Case::Lower : Case::Title; }

bool any_character(std::string_view text, bool (*test)(char32_t)) {
  return std::ranges::any_of(characters(text), test, code_point);
}

bool every_character(std::string_view text, bool (*test)(char32_t)) {
  return !text.empty() && std::ranges::all_of(characters(text), test, code_point);
}

void register_case_change(std::string_view name, Case (*choose)(Place)) {
  register_op(fmt::format("aten::{}(str self) -> str", name),
              [choose](std::string_view text) { return with_case(text, choose); });
}

void register_test(std::string_view name, bool (*test)(std::string_view)) {
  register_op(fmt::format("aten::{}(str self) -> bool", name), test);
}

}  // namespace

size_t character_count(std::string_view text) {
  return text.empty() ? 0 : text.size() - std::ranges::count_if(text.substr(1), is_utf8_continuation);
}

size_t character_offset(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) {
    ++offset;
    while (offset < text.size() && is_utf8_continuation(text[offset])) ++offset;
  }
  return offset;
}

CachedVector<std::string_view> characters(std::string_view text) {
  CachedVector<std::string_view> result;
  for (; !text.empty(); text.remove_prefix(result.back().size())) {
    result.push_back(text.substr(0, character_offset(text, 1)));
  }
  return result;
}

char32_t code_point(std::string_view character) {
  const auto [code, length] = decode_utf8(character);
  MODELRUN_CHECK(length == character.size(), "the string is not valid UTF-8");
  return code;
}

bool is_space(char32_t code) {
  const auto direction = utf8proc_get_property(static_cast<int32_t>(code))->bidi_class;
  return direction == UTF8PROC_BIDI_CLASS_WS || direction == UTF8PROC_BIDI_CLASS_B ||
         direction == UTF8PROC_BIDI_CLASS_S || is_in(code, "Zs");
}

MODELRUN_BUILTIN_OPERATORS() {
  using Text = std::string_view;
  register_case_change("lower", [](Place) { return Case::Lower; });
  register_case_change("upper", [](Place) { return Case::Upper; });
  register_case_change("swapcase", [](Place place) { return is_upper(place.code) ? Case::Lower : Case::Upper; });
  register_case_change("capitalize", [](Place place) { return place.is_first ? Case::Title : Case::Lower; });
  register_case_change("title", title_case);

  register_test("isspace", [](Text text) { return every_character(text, is_space); });
  register_test("isalpha", [](Text text) { return every_character(text, is_letter); });
  register_test("isalnum", [](Text text) { return every_character(text, is_alphanumeric); });
  for (const Text name : {"isdecimal", "isdigit", "isnumeric"}) {
    register_test(name, [](Text text) { return every_character(text, is_decimal); });
  }
  register_test("isprintable", [](Text text) { return text.empty() || every_character(text, is_printable); });
  register_test("islower", [](Text text) { return any_character(text, is_lower) && !any_character(text, is_upper); });
  register_test("isupper", [](Text text) { return any_character(text, is_upper) && !any_character(text, is_lower); });
  register_test("istitle",
                [](Text text) { return any_character(text, is_upper) && with_case(text, title_case) == text; });
  register_test("isidentifier", [](Text text) {
    return every_character(text, [](char32_t code) { return code == '_' || is_alphanumeric(code); }) &&
           !is_decimal(code_point(characters(text).front()));
  });

  register_op("aten::ord(str string) -> int", [](Text text) {
    MODELRUN_CHECK(character_count(text) == 1, "TypeError: ord() expected a character, but string of length {} found",
                   character_count(text));
    return static_cast<int64_t>(code_point(text));
  });
  register_op("aten::chr(int i) -> str", [](int64_t code) {
    MODELRUN_CHECK(code >= 0 && code <= kLastCodePoint, "ValueError: chr() arg not in range(0x110000)");
    return encode_utf8(static_cast<char32_t>(code));
  });
}

}  // namespace modelrun::prims
