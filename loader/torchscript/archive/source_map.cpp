#include "loader/torchscript/archive/source_map.h"

#include <algorithm>
#include <charconv>

#include "core/base/check.h"
#include "loader/torchscript/limits.h"
#include "loader/torchscript/pickle/unpickler.h"

namespace modelrun::torchscript {
namespace {

/// A traced call's stack is searched this far for a line of the user's.
constexpr size_t kMaxStackBytes = 4096;

/// Debug entries are plain data, but for the call that gives a list of ints its type.
class DebugHost final : public PickleHost {
 public:
  void check_global(const std::string& global) override {
    if (!global.starts_with("torch.jit._pickle.")) PickleHost::check_global(global);
  }
  Value call(const std::string& global, std::span<const Value> arguments) override {
    return arguments.empty() ? PickleHost::call(global, arguments) : arguments[0];
  }
};

std::vector<int64_t> line_breaks(std::string_view text) {
  std::vector<int64_t> breaks;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1))
    breaks.push_back(static_cast<int64_t>(at));
  return breaks;
}

int64_t count_below(const std::vector<int64_t>& sorted, int64_t limit) {
  return std::ranges::lower_bound(sorted, limit) - sorted.begin();
}

/// A package should not reveal its author's folders, so this keeps what Python would import, or else the bare name.
std::string short_path(std::string_view full) {
  std::string path(full.substr(full.size() - std::min(full.size(), kMaxNameBytes)));
  std::ranges::replace(path, '\\', '/');
  constexpr std::string_view kPackages = "-packages/";
  if (const size_t at = path.rfind(kPackages); at != std::string::npos) return path.substr(at + kPackages.size());
  const bool is_absolute = path.starts_with('/') || path.find(":/") == 1;
  return printable(is_absolute ? path.substr(path.rfind('/') + 1) : path);
}

/// Reads a line of the form "file(12): function".
std::optional<ir::Location> parse_frame(std::string_view line) {
  const size_t close = line.find("): ");
  const size_t open = line.rfind('(', close);
  if (close == std::string_view::npos || open == std::string_view::npos || line.starts_with(' ')) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(line.data() + open + 1, line.data() + close, number);
  if (error != std::errc() || end != line.data() + close || number < 0) return std::nullopt;
  return ir::Location{.file = short_path(line.substr(0, open)), .line = number};
}

/// The innermost frame that is not one of PyTorch's functions, whose lines tell a user nothing. Null for source text.
std::shared_ptr<const ir::Location> traced_place(std::string_view stack) {
  std::optional<ir::Location> innermost;
  while (const std::optional<ir::Location> frame = parse_frame(stack.substr(0, stack.find('\n')))) {
    if (!frame->file.starts_with("torch/") || frame->file.starts_with("torch/nn/modules/"))
      return std::make_shared<const ir::Location>(*frame);
    if (!innermost) innermost = frame;
    stack.remove_prefix(std::min(stack.find('\n'), stack.size() - 1) + 1);
  }
  return innermost ? std::make_shared<const ir::Location>(*innermost) : nullptr;
}

}  // namespace

SourceMap::SourceMap(std::string code_name, std::string_view code, std::string_view debug_pickle)
    : code_name_(std::move(code_name)), code_breaks_(line_breaks(code)) {
  if (debug_pickle.empty()) return;
  try {
    DebugHost host;
    read_ranges(unpickle(debug_pickle, host));
  } catch (const Error&) {
    ranges_.clear();
  }
}

void SourceMap::read_ranges(const Value& pickle) {
  const Tuple& whole = pickle.to_tuple();
  const bool has_table = whole.size() == 3 && whole[0].is_string();
  if (has_table) strings_ = whole[1];
  for (const Value& entry : has_table ? whole[2].to_tuple() : whole) {
    const Tuple& range = entry.to_tuple()[1].to_tuple();
    ranges_.push_back({entry.to_tuple()[0].to_int(), range[0], range[1].to_int()});
  }
  std::ranges::stable_sort(ranges_, {}, &Range::code_offset);
}

const Value& SourceMap::string_at(const Value& entry) const {
  return entry.is_int() ? strings_.to_tuple()[entry.to_int()] : entry;  // NOLINT(bugprone-return-const-ref-*)
}

const std::vector<int64_t>& SourceMap::breaks_in(const Value& piece) {
  const std::string& text = piece.to_string();
  const auto [entry, is_new] = breaks_.try_emplace(piece.identity());
  if (is_new) entry->second = line_breaks(text);
  return entry->second;
}

const SourceMap::Text& SourceMap::text_of(const Value& stored) {
  const auto [entry, is_new] = texts_.try_emplace(stored.identity());
  Text& text = entry->second;
  if (!is_new) return text;
  std::string start;
  int64_t offset = 0;
  int64_t line = 0;
  for (const Value& part : stored.is_string() ? std::span(&stored, 1) : stored.items()) {
    const Value& piece = string_at(part);
    const int64_t breaks = std::ssize(breaks_in(piece));
    text.pieces.push_back(piece);
    text.offsets.push_back(std::exchange(offset, offset + std::ssize(piece.to_string())));
    text.lines.push_back(std::exchange(line, line + breaks));
    start.append(piece.to_string(), 0, kMaxStackBytes - start.size());
  }
  text.traced = traced_place(start);
  return text;
}

Origin SourceMap::resolve(const Range& range) {
  const Tuple& source = range.source.to_tuple();
  const Text& text = text_of(source[0]);
  if (text.traced) return {text.traced, true};
  const Value& file = string_at(source[1]);
  const int64_t piece = std::ranges::upper_bound(text.offsets, range.source_offset) - text.offsets.begin() - 1;
  if (piece < 0 || !file.is_string() || file.to_string().empty()) return {};
  const int64_t line = source[2].to_int() + text.lines[piece] +
                       count_below(breaks_in(text.pieces[piece]), range.source_offset - text.offsets[piece]);
  return {std::make_shared<const ir::Location>(ir::Location{
      .file = short_path(file.to_string()), .line = static_cast<int>(std::clamp<int64_t>(line, 0, INT32_MAX))})};
}

const Origin& SourceMap::find(uint32_t offset) {
  const auto after = std::ranges::upper_bound(ranges_, int64_t{offset}, {}, &Range::code_offset);
  if (after != ranges_.begin()) {
    Range& range = *std::prev(after);
    try {
      if (!range.origin) range.origin = resolve(range);
    } catch (const Error&) {
      range.origin.emplace();
    }
    if (range.origin->location) return *range.origin;
  }
  const int line = static_cast<int>(count_below(code_breaks_, offset)) + 1;
  Origin& own = code_lines_[line];
  if (!own.location)
    own.location = std::make_shared<const ir::Location>(ir::Location{.file = code_name_, .line = line});
  return own;
}

}  // namespace modelrun::torchscript
