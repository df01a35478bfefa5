#include "display/text.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <memory>
#include <numeric>

namespace modelrun::cli {
namespace {

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

/// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& names) {
  constexpr size_t kMaxTypedLength = 200;
  if (typed.size() > kMaxTypedLength) return "";
  const std::string* closest = nullptr;
  size_t least = std::max<size_t>(1, typed.size() / 3) + 1;
  for (const std::string& name : names) {
    if (name.size() > 2 * typed.size() + 16) continue;
    const bool is_abbreviated = typed.size() >= 4 && name.find(typed) != std::string::npos;
    const size_t distance = is_abbreviated ? 1 : edit_distance(typed, name);
    if (distance < least && distance < typed.size()) {
      least = distance;
      closest = &name;
    }
  }
  return closest != nullptr ? fmt::format("; did you mean '{}'?", *closest) : "";
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char character : text) {
    if (character == separator) {
      parts.emplace_back();
    } else {
      parts.back() += character;
    }
  }
  return parts;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::string format_count(int64_t count) { return fmt::to_string(fmt::group_digits(count)); }

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  const int power = (std::bit_width(bytes) - 1) / 10;
  const double scaled = static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << (10 * power));
  return fmt::format("{:.1f} {}iB", scaled, " KMGTPE"[power]);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignments) {
  // One very long cell overflows its column instead of widening every row.
  constexpr size_t kMaxWidth = 64;
  std::vector<size_t> widths(alignments.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], std::min(count_characters(printable(row[column])), kMaxWidth));
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      const std::string padding(widths[column] - std::min(widths[column], count_characters(cell)), ' ');
      line += "  " + (alignments[column] == '<' ? cell + padding : padding + cell);
    }
    table.append(line, 0, line.find_last_not_of(' ') + 1) += '\n';
  }
  return table;
}

std::string read_text(const std::string& path) {
  constexpr size_t kMaxBytes = size_t{256} << 20U;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string text;
  char chunk[1 << 16];
  while (file != nullptr) {
    const size_t count = std::fread(chunk, 1, sizeof(chunk), file.get());
    if (count == 0) break;
    if (text.size() >= kMaxBytes) fail("cannot read '{}': it is larger than {}", path, format_bytes(kMaxBytes));
    text.append(chunk, count);
  }
  if (file == nullptr || std::ferror(file.get()) != 0) fail("cannot read '{}': {}", path, std::strerror(errno));
  return text;
}

}  // namespace modelrun::cli
