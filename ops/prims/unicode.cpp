// Code points, and the string methods that depend on their case and class.

#include "ops/prims/unicode.h"

#include <clocale>
#include <cwctype>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun::prims {
namespace {

constexpr char32_t kLastCodePoint = 0x10FFFF;
constexpr char32_t kSharpS = 0xDF;
constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

/// The C library's Unicode tables, whatever locale the host program has chosen.
locale_t tables_for(char32_t code) {
  static const locale_t ascii = newlocale(LC_CTYPE_MASK, "C", nullptr);
  if (code < 0x80) return ascii;
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  MODELRUN_CHECK(unicode != nullptr, "the case and class of characters outside ASCII need the C.UTF-8 locale");
  return unicode;
}

bool is_upper(char32_t code) { return iswupper_l(code, tables_for(code)) != 0; }
bool is_lower(char32_t code) { return iswlower_l(code, tables_for(code)) != 0; }
bool is_alphanumeric(char32_t code) { return iswalnum_l(code, tables_for(code)) != 0; }
bool is_printable(char32_t code) { return code == ' ' || (iswprint_l(code, tables_for(code)) != 0 && !is_space(code)); }

bool is_decimal(char32_t code) {
  // The zero of ASCII, Arabic, Persian, the scripts of India, Thai, Lao, Tibetan, Myanmar, Khmer and full width.
  constexpr char32_t kZeros[] = {0x30,  0x660, 0x6F0, 0x966, 0x9E6, 0xA66, 0xAE6,  0xB66,  0xBE6,
                                 0xC66, 0xCE6, 0xD66, 0xE50, 0xED0, 0xF20, 0x1040, 0x17E0, 0xFF10};
  return std::ranges::any_of(kZeros, [&](char32_t zero) { return code >= zero && code < zero + 10; });
}

bool is_letter(char32_t code) { return is_alphanumeric(code) && !is_decimal(code); }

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
      result += encode(kFinalSigma);
    } else {
      result += encode((wanted == Case::Lower ? towlower_l : towupper_l)(code, tables_for(code)));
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
  return text.empty() ? 0 : text.size() - std::ranges::count_if(text.substr(1), is_continuation);
}

size_t character_offset(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) {
    ++offset;
    while (offset < text.size() && is_continuation(text[offset])) ++offset;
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
  const auto lead = static_cast<unsigned char>(character.front());
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0 && character.size() == 1) return lead;
  MODELRUN_CHECK(length >= 2 && length <= 4 && length == character.size(), "the string is not valid UTF-8");
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : character.substr(1)) code = (code << 6U) | (static_cast<unsigned char>(byte) & 0x3FU);
  return code;
}

std::string encode(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const unsigned length = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  std::string bytes(length, '\0');
  for (unsigned i = length - 1; i > 0; --i, code >>= 6U) bytes[i] = static_cast<char>(0x80U | (code & 0x3FU));
  bytes[0] = static_cast<char>((0xFF00U >> length) | code);
  return bytes;
}

bool is_space(char32_t code) {
  constexpr std::u32string_view kOthers = U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || (code >= 0x2000 && code <= 0x200A) ||
         kOthers.find(code) != std::u32string_view::npos;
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
    return encode(static_cast<char32_t>(code));
  });
}

}  // namespace modelrun::prims
