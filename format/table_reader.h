#pragma once

#include "format/package_generated.h"
#include "format/program.h"

namespace modelrun::format {

/// The runtime's enumerator for the file's. The FlatBuffers verifier lets any number through.
template <class To, class From>
To checked_enum(From stored, std::string_view what) {
  MODELRUN_CHECK(stored <= From::MAX, "unknown {} {}", what, static_cast<int>(stored));
  return static_cast<To>(stored);
}

/// Rebuilds the tables that the rest of a program refers to by index, and checks every such index.
///
/// Offsets and indices may be shared, so a few bytes can describe a vast tree. Every use is therefore charged at its
/// expanded size against a budget in proportion to the program's, which also bounds whatever walks the result later.
class TableReader {
 public:
  /// `program` must have passed the FlatBuffers verifier.
  TableReader(const fb::Program& program, size_t program_bytes, uint64_t weight_bytes, StorageSource storage_source);

  const std::string& string(uint32_t index);
  const Type& type(uint32_t index);
  const Value& value(uint32_t index);
  const std::shared_ptr<const ir::Location>& location(uint32_t index);
  const std::vector<std::shared_ptr<const Class>>& classes() const { return classes_; }

  std::vector<std::string> strings(const flatbuffers::Vector<uint32_t>* indices);
  std::vector<Value> values(const flatbuffers::Vector<uint32_t>* indices);

  /// The elements of a vector of numbers or structs, which is empty when absent.
  template <class T>
  auto elements(const flatbuffers::Vector<T>* vector) {
    using Element = const std::remove_pointer_t<T>;
    if (vector == nullptr || vector->empty()) return std::span<Element>();
    // The verifier checks only the alignment of the length that precedes the elements.
    MODELRUN_CHECK(reinterpret_cast<uintptr_t>(vector->Data()) % alignof(Element) == 0, "a vector is misaligned");
    claim(uint64_t{vector->size()} * sizeof(Element));
    return std::span(reinterpret_cast<Element*>(vector->Data()), vector->size());
  }

  /// Calls `read` with each table of a vector, and names the table in any error.
  template <class Row, class Read>
  void for_each(const flatbuffers::Vector<flatbuffers::Offset<Row>>* rows, std::string_view what, const Read& read) {
    if (rows == nullptr) return;
    claim(uint64_t{rows->size()} * sizeof(flatbuffers::uoffset_t));
    for_each_index(rows->size(), what, [&](uint32_t index) { read(*rows->Get(index)); });
  }

 private:
  /// A type or a value, with the size and depth that it would have if nothing in it were shared.
  template <class T>
  struct Measured {
    T item;
    uint64_t size = 1;
    uint32_t depth = 1;

    void contain(const Measured& part);
  };

  static void for_each_index(uint32_t count, std::string_view what, FunctionRef<void(uint32_t)> read);
  /// Accounts for bytes of the buffer. An honest program reaches each of them once.
  void claim(uint64_t bytes);
  void charge(uint64_t expanded_size);

  void read_strings(const fb::Program& program);
  Measured<Type> read_type(const fb::Type& row);
  TensorAnnotation read_annotation(const fb::TensorAnnotation& row);
  void read_tensors(const fb::Program& program, uint64_t weight_bytes, StorageSource storage_source);
  std::shared_ptr<const Class> read_class(const fb::Class& row);
  Measured<Value> read_value(const fb::Value& row);
  Value read_container(const fb::Value& row, ValueList items);

  uint64_t unclaimed_bytes_;
  uint64_t budget_;
  std::vector<std::string> strings_;
  std::vector<Measured<Type>> types_;
  std::vector<Tensor> tensors_;
  std::vector<std::shared_ptr<const Class>> classes_;
  std::vector<Measured<Value>> values_;
  std::vector<std::shared_ptr<const ir::Location>> locations_;
};

}  // namespace modelrun::format
