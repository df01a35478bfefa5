#pragma once

#include <modelrun/package.h>

#include <unordered_map>

#include "format/package_generated.h"

namespace modelrun::format {

/// Collects the tables that the rest of a program refers to by index. Equal strings, types, numbers and locations get
/// one index, as do the uses of one tensor, container or object. Indices depend only on the order of the calls.
class TableWriter {
 public:
  /// The builder and the classes must outlive the writer.
  TableWriter(flatbuffers::FlatBufferBuilder& builder, const std::vector<std::shared_ptr<const Class>>& classes);

  uint32_t string(std::string_view text);
  uint32_t type(const Type& type) { return add_type(type, 1); }
  uint32_t value(const Value& value) { return add_value(value, 1); }
  uint32_t location(const ir::Location& location);

  std::vector<uint32_t> strings(std::span<const std::string> texts);
  std::vector<uint32_t> values(std::span<const Value> items) { return add_values(items, 1); }

  /// Throws once the program has outgrown its limit, which is long before the builder would abort.
  void check_size(size_t more_bytes = 0) const;

  /// The finished tables.
  struct Tables {
    flatbuffers::Offset<flatbuffers::Vector<uint8_t>> strings;
    flatbuffers::Offset<flatbuffers::Vector<uint32_t>> string_ends;
    flatbuffers::Offset<flatbuffers::Vector<flatbuffers::Offset<fb::Type>>> types;
    flatbuffers::Offset<flatbuffers::Vector<const fb::Storage*>> storages;
    flatbuffers::Offset<flatbuffers::Vector<uint64_t>> zero_storages;
    flatbuffers::Offset<flatbuffers::Vector<flatbuffers::Offset<fb::Tensor>>> tensors;
    flatbuffers::Offset<flatbuffers::Vector<flatbuffers::Offset<fb::Value>>> values;
    flatbuffers::Offset<flatbuffers::Vector<const fb::Location*>> locations;
    /// What `storages` describes.
    std::vector<Ref<Storage>> contents;
  };
  Tables finish();

 private:
  /// All the fields of a row, for finding an equal one.
  using Key = std::vector<int64_t>;

  uint32_t add_type(const Type& type, uint32_t depth);
  flatbuffers::Offset<fb::TensorAnnotation> add_annotation(const TensorAnnotation& annotation);
  uint32_t add_value(const Value& value, uint32_t depth);
  std::vector<uint32_t> add_values(std::span<const Value> items, uint32_t depth);
  uint32_t add_immutable(fb::ValueKind kind, int64_t bits, int64_t imaginary_bits = 0, uint32_t index = 0);
  uint32_t add_shared(const Value& value, uint32_t depth);
  uint32_t add_row(fb::ValueKind kind, uint32_t index, const std::vector<uint32_t>& items);
  /// Returns each storage's index in the file.
  std::vector<uint32_t> write_storages(const std::vector<Ref<Storage>>& storages, Tables& tables);
  void write_tensors(Tables& tables);

  flatbuffers::FlatBufferBuilder& builder_;
  std::unordered_map<std::string_view, uint32_t> class_indices_;

  std::string text_;
  std::vector<uint32_t> string_ends_;
  std::map<std::string, uint32_t, std::less<>> string_indices_;

  std::vector<flatbuffers::Offset<fb::Type>> types_;
  std::map<Key, uint32_t> type_indices_;

  std::vector<flatbuffers::Offset<fb::Value>> values_;
  std::map<Key, uint32_t> immutable_indices_;
  /// Empty while the value's own items are being written.
  std::unordered_map<const RefCounted*, std::optional<uint32_t>> shared_indices_;
  std::vector<Tensor> tensors_;

  std::vector<fb::Location> locations_;
  std::map<Key, uint32_t> location_indices_;
};

}  // namespace modelrun::format
