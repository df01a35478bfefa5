// Indexing, searching, splitting and padding strings.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/allocator.h"
#include "ops/prims/python_semantics.h"
#include "ops/prims/unicode.h"

namespace modelrun::prims {
namespace {

using Text = std::string_view;

/// The default of strip() in TorchScript's schema, which stands for Python's None.
constexpr Text kAnySpace = " \n\t\f\v";

Text first_character(Text text) { return text.substr(0, character_offset(text, 1)); }

Text character_at(Text text, int64_t index) {
  return first_character(text.substr(character_offset(text, wrap_index(index, character_count(text), "string"))));
}

std::string slice(Text text, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
  const CachedVector<Text> all = characters(text);
  const Slice picked(all.size(), start, end, step);
  std::string result;
  for (int64_t i = 0; i < picked.count; ++i) result += all[picked[i]];
  return result;
}

void check_length(size_t bytes) {
  MODELRUN_CHECK(bytes <= static_cast<size_t>(kMaxSequenceLength), "MemoryError: the string is too long");
  check_memory(bytes);
}

std::string repeated(Text text, int64_t times) {
  std::string result;
  if (text.empty() || times <= 0) return result;
  check_length(times);
  check_length(text.size() * times);
  for (; times > 0; --times) result += text;
  return result;
}

void append(std::string& text, Text more) {
  check_length(text.size() + more.size());
  text += more;
}

/// The part of `text` that a search looks at. Empty if it starts after its end.
std::optional<Text> window(Text text, int64_t start, int64_t end) {
  const auto length = static_cast<int64_t>(character_count(text));
  // The schemas' default of -1 stands for Python's None.
  end = end == -1 ? length : std::clamp<int64_t>(end < 0 ? end + length : end, 0, length);
  start = start < 0 ? std::max<int64_t>(start + length, 0) : start;
  if (start > end) return std::nullopt;
  return text.substr(0, character_offset(text, end)).substr(character_offset(text, start));
}

template <bool kFromRight>
int64_t find(Text text, Text wanted, int64_t start, int64_t end) {
  const std::optional<Text> part = window(text, start, end);
  const size_t found = !part ? Text::npos : kFromRight ? part->rfind(wanted) : part->find(wanted);
  if (found == Text::npos) return -1;
  return static_cast<int64_t>(character_count(text.substr(0, part->data() - text.data() + found)));
}

template <bool kFromRight>
int64_t index_of(Text text, Text wanted, int64_t start, int64_t end) {
  const int64_t found = find<kFromRight>(text, wanted, start, end);
  MODELRUN_CHECK(found >= 0, "ValueError: substring not found");
  return found;
}

/// Splits at the first or last `most` separators, or at all of them if `most` is negative.
CachedVector<Text> split(Text text, Text separator, int64_t most, bool from_right = false) {
  MODELRUN_CHECK(!separator.empty(), "ValueError: empty separator");
  CachedVector<Text> parts;
  for (; most != 0; most -= most > 0 ? 1 : 0) {
    const size_t found = from_right ? text.rfind(separator) : text.find(separator);
    if (found == Text::npos) break;
    const Text before = text.substr(0, found);
    const Text after = text.substr(found + separator.size());
    parts.push_back(from_right ? after : before);
    text = from_right ? before : after;
  }
  parts.push_back(text);
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

Text strip(Text text, Text unwanted, bool left, bool right) {
  const auto goes = [&](Text character) {
    return unwanted == kAnySpace ? is_space(code_point(character)) : unwanted.find(character) != Text::npos;
  };
  while (left && !text.empty() && goes(first_character(text))) text.remove_prefix(first_character(text).size());
  if (!right) return text;
  CachedVector<Text> all = characters(text);
  for (; !all.empty() && goes(all.back()); all.pop_back()) text.remove_suffix(all.back().size());
  return text;
}

CachedVector<Text> split_at_spaces(Text text, int64_t most) {
  CachedVector<Text> words;
  while (!(text = strip(text, kAnySpace, true, false)).empty()) {
    size_t end = std::ssize(words) == most ? text.size() : 0;
    while (end < text.size() && !is_space(code_point(first_character(text.substr(end))))) {
      end += first_character(text.substr(end)).size();
    }
    words.push_back(text.substr(0, end));
    text.remove_prefix(end);
  }
  return words;
}

CachedVector<Text> split_lines(Text text, bool keep_ends) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\x2028\x2029";
  CachedVector<Text> lines;
  size_t end = 0;
  while (end < text.size()) {
    const Text rest = text.substr(end);
    const size_t step = rest.starts_with("\r\n") ? 2 : first_character(rest).size();
    if (kLineEnds.find(code_point(first_character(rest))) == std::u32string_view::npos) {
      end += step;
      continue;
    }
    lines.push_back(text.substr(0, keep_ends ? end + step : end));
    text.remove_prefix(std::exchange(end, 0) + step);
  }
  if (!text.empty()) lines.push_back(text);
  return lines;
}

std::string join(Text separator, const CachedVector<Text>& parts) {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) append(result, separator);
    append(result, parts[i]);
  }
  return result;
}

std::string replace(Text text, Text old_part, Text new_part, int64_t most) {
  if (!old_part.empty()) return join(new_part, split(text, old_part, most));
  // The empty string is found before each character, and at the end.
  CachedVector<Text> parts = characters(text);
  parts.insert(parts.begin(), Text());
  if (most >= 0 && most < std::ssize(parts)) parts.resize(most);
  parts.push_back(text.substr(character_offset(text, parts.empty() ? 0 : parts.size() - 1)));
  return join(new_part, parts);
}

int64_t count(Text text, Text wanted, int64_t start, int64_t end) {
  const std::optional<Text> part = window(text, start, end);
  if (!part) return 0;
  return wanted.empty() ? static_cast<int64_t>(character_count(*part)) + 1 : std::ssize(split(*part, wanted, -1)) - 1;
}

template <bool kFromRight>
std::tuple<Text, Text, Text> partition(Text text, Text separator) {
  const CachedVector<Text> parts = split(text, separator, 1, kFromRight);
  if (parts.size() == 2) return {parts[0], separator, parts[1]};
  return {kFromRight ? "" : text, "", kFromRight ? text : ""};
}

int64_t shortfall(Text text, int64_t width) {
  return std::max<int64_t>(std::max<int64_t>(width, 0) - static_cast<int64_t>(character_count(text)), 0);
}

std::string pad(Text text, int64_t width, Text fill, int64_t on_left) {
  MODELRUN_CHECK(character_count(fill) == 1, "TypeError: The fill character must be exactly one character long");
  return repeated(fill, on_left).append(text).append(repeated(fill, shortfall(text, width) - on_left));
}

std::string expand_tabs(Text text, int64_t tab_size) {
  std::string result;
  int64_t column = 0;
  for (const Text character : characters(text)) {
    const int64_t width = character != "\t" ? 1 : tab_size > 0 ? tab_size - column % tab_size : 0;
    append(result, repeated(character == "\t" ? " " : character, width));
    column = character == "\n" || character == "\r" ? 0 : column + width;
  }
  return result;
}

void register_searches() {
  const auto register_search = [](Text name, Text result, const Kernel& kernel) {
    register_op(fmt::format("aten::{}(str self, str substr, int start=0, int end=-1) -> {}", name, result), kernel);
  };
  register_search("find", "int", &find<false>);
  register_search("rfind", "int", &find<true>);
  register_search("index.str", "int", &index_of<false>);
  register_search("rindex", "int", &index_of<true>);
  register_search("count", "int", &count);
  register_search("startswith", "bool", [](Text text, Text prefix, int64_t start, int64_t end) {
    const std::optional<Text> part = window(text, start, end);
    return part && part->starts_with(prefix);
  });
  register_search("endswith", "bool", [](Text text, Text suffix, int64_t start, int64_t end) {
    const std::optional<Text> part = window(text, start, end);
    return part && part->ends_with(suffix);
  });
}

void register_splits() {
  register_op("aten::split.str(str self, str? separator=None, int max=-1) -> str[]",
              [](Text text, const Value& separator, int64_t most) {
                return separator.is_none() ? split_at_spaces(text, most) : split(text, separator.to_string(), most);
              });
  register_op(R"(aten::rsplit(str self, str separator=" ", int max=-1) -> str[])",
              [](Text text, Text separator, int64_t most) { return split(text, separator, most, true); });
  register_op("aten::splitlines(str self, bool keepends=False) -> str[]", &split_lines);
  register_op("aten::partition(str self, str separator) -> (str, str, str)", &partition<false>);
  register_op("aten::rpartition(str self, str separator) -> (str, str, str)", &partition<true>);
  register_op("aten::join(str self, str[] values) -> str", &join);
  register_op("aten::replace(str self, str old, str new, int max=-1) -> str", &replace);
  for (const Text name : {"strip", "lstrip", "rstrip"}) {
    register_op(fmt::format(R"(aten::{}(str self, str chars=" \n\t\f\v") -> str)", name),
                [name](Text text, Text unwanted) { return strip(text, unwanted, name != "rstrip", name != "lstrip"); });
  }
}

void register_padding() {
  register_op(R"(aten::ljust(str self, int width, str fillchar=" ") -> str)",
              [](Text text, int64_t width, Text fill) { return pad(text, width, fill, 0); });
  register_op(R"(aten::rjust(str self, int width, str fillchar=" ") -> str)",
              [](Text text, int64_t width, Text fill) { return pad(text, width, fill, shortfall(text, width)); });
  register_op(R"(aten::center(str self, int width, str fillchar=" ") -> str)", [](Text text, int64_t width, Text fill) {
    const int64_t missing = shortfall(text, width);
    return pad(text, width, fill, missing / 2 + (missing & width & 1));
  });
  register_op("aten::zfill(str self, int width) -> str", [](Text text, int64_t width) {
    const bool has_sign = text.starts_with('+') || text.starts_with('-');
    return std::string(text).insert(has_sign ? 1 : 0, repeated("0", shortfall(text, width)));
  });
  register_op("aten::expandtabs(str self, int tabsize=8) -> str", &expand_tabs);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::len.str(str s) -> int", [](Text text) { return static_cast<int64_t>(character_count(text)); });
  register_op("aten::__getitem__.str(str s, int index) -> str", &character_at);
  register_op("aten::slice.str(str string, int? start=None, int? end=None, int step=1) -> str", &slice);
  register_op("aten::list(str t) -> str[]", &characters);
  register_op("aten::add.str(str a, str b) -> str", [](Text a, Text b) { return join("", {a, b}); });
  register_searches();
  register_splits();
  register_padding();
}

}  // namespace modelrun::prims
