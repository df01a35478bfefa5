#pragma once

#include <modelrun/ir.h>

#include <unordered_map>

namespace modelrun::torchscript {

/// Where a piece of an archive's code came from.
struct Origin {
  std::shared_ptr<const ir::Location> location;
  /// Whether torch.jit.trace() recorded it.
  bool is_traced = false;
};

/// Leads from offsets in one file of an archive's code to the lines of the Python that it was made from.
class SourceMap {
 public:
  /// `debug_pickle` is the file's `.debug_pkl` entry. Where that is empty, damaged or silent, the lines of `code`
  /// stand in, since nothing else depends on it.
  SourceMap(std::string code_name, std::string_view code, std::string_view debug_pickle);

  const Origin& find(uint32_t offset);

 private:
  struct Range {
    int64_t code_offset;
    /// The tuple (text, file name, first line). In newer files, the first two index the table of strings.
    Value source;
    int64_t source_offset;
    std::optional<Origin> origin;
  };
  /// A text that is stored as pieces, which need not be lines.
  struct Text {
    std::vector<Value> pieces;
    /// The bytes and the line breaks before each piece.
    std::vector<int64_t> offsets;
    std::vector<int64_t> lines;
    /// Set if the text is the stack of a traced call.
    std::shared_ptr<const ir::Location> traced;
  };

  void read_ranges(const Value& pickle);
  const Value& string_at(const Value& entry) const;
  const std::vector<int64_t>& breaks_in(const Value& piece);
  const Text& text_of(const Value& stored);
  Origin resolve(const Range& range);

  std::string code_name_;
  std::vector<int64_t> code_breaks_;
  std::map<int, Origin> code_lines_;
  Value strings_;
  std::vector<Range> ranges_;
  /// By identity, since ranges share their texts and texts their pieces.
  std::unordered_map<const RefCounted*, Text> texts_;
  std::unordered_map<const RefCounted*, std::vector<int64_t>> breaks_;
};

}  // namespace modelrun::torchscript
