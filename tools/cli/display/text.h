#pragma once

#include <fmt/format.h>
#include <modelrun/error.h>

#include <optional>
#include <string>
#include <vector>

namespace modelrun::cli {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// "; did you mean 'x'?" for the closest of `names`, or nothing if none is close.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& names);

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
std::vector<std::string> split(std::string_view text, char separator);
/// Empty unless the whole text is one.
std::optional<int64_t> parse_integer(std::string_view text);

/// "11,689,512".
std::string format_count(int64_t count);
/// "44.6 MiB".
std::string format_bytes(uint64_t bytes);

/// Lines up rows in columns, making the cells printable. `alignments` has a '<' or a '>' for each column.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignments);

/// The whole of a file or a pipe, which may hold at most 256 MiB.
std::string read_text(const std::string& path);

}  // namespace modelrun::cli
