#include "format/table_writer.h"

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "core/tensor/zero_storage.h"
#include "format/limits.h"

namespace modelrun::format {
namespace {

static_assert(static_cast<int>(fb::TypeKind::MAX) == static_cast<int>(TypeKind::Variable));

/// Fewer zeros are stored like any other bytes.
constexpr size_t kMinOmittedBytes = 4096;

template <class T>
const std::vector<T>* unless_empty(const std::vector<T>& items) {
  return items.empty() ? nullptr : &items;
}

/// The bytes of one storage that its tensors reach.
struct UsedRange {
  Ref<Storage> storage;
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  int64_t widest_element = 1;

  void include(const Tensor& tensor) {
    if (tensor.numel() == 0) return;
    const int64_t first = tensor.storage_offset() * tensor.element_size();
    begin = std::min(begin, first);
    end = std::max(end, first + storage_extent(tensor.sizes(), tensor.strides()) * tensor.element_size());
    widest_element = std::max(widest_element, tensor.element_size());
  }
  /// Rounded down, so that every tensor still starts a whole number of its elements from here.
  int64_t start() const { return end == 0 ? 0 : begin - begin % widest_element; }

  Ref<Storage> on_host() const {
    const Tensor bytes = Tensor(storage, DType::UInt8, {end - start()}, {1}, start()).to(Device());
    return make_ref<Storage>(bytes.raw_data(), bytes.nbytes(), Device(), std::make_shared<Tensor>(bytes));
  }
};

}  // namespace

TableWriter::TableWriter(flatbuffers::FlatBufferBuilder& builder,
                         const std::vector<std::shared_ptr<const Class>>& classes)
    : builder_(builder) {
  for (size_t index = 0; index < classes.size(); ++index) {
    MODELRUN_CHECK(classes[index] != nullptr, "class {} is null", index);
    class_indices_.emplace(classes[index]->name, index);
  }
  // The defaults of the fields that refer to these tables are then the commonest rows.
  string("");
  type(TypeKind::Any);
  value(Value());
}

void TableWriter::check_size(size_t more_bytes) const {
  MODELRUN_CHECK(builder_.GetSize() + text_.size() + more_bytes <= kMaxProgramBytes,
                 "the program, without its tensors, is larger than the limit of {} MiB", kMaxProgramBytes / kMebibyte);
}

uint32_t TableWriter::string(std::string_view text) {
  if (const auto known = string_indices_.find(text); known != string_indices_.end()) return known->second;
  check_size(text.size());
  text_ += text;
  string_ends_.push_back(text_.size());
  return string_indices_.emplace(text, string_ends_.size() - 1).first->second;
}

std::vector<uint32_t> TableWriter::strings(std::span<const std::string> texts) {
  std::vector<uint32_t> indices;
  indices.reserve(texts.size());
  for (const std::string& text : texts) indices.push_back(string(text));
  return indices;
}

uint32_t TableWriter::location(const ir::Location& location) {
  const uint32_t file = string(location.file);
  const uint32_t scope = string(location.scope);
  const auto [row, is_new] =
      location_indices_.emplace(Key{file, location.line, location.column, scope}, locations_.size());
  if (is_new) locations_.emplace_back(file, location.line, location.column, scope);
  return row->second;
}

flatbuffers::Offset<fb::TensorAnnotation> TableWriter::add_annotation(const TensorAnnotation& annotation) {
  std::vector<int64_t> sizes;
  if (annotation.sizes) {
    for (const std::optional<int64_t> size : *annotation.sizes) sizes.push_back(size.value_or(-1));
  }
  const auto device = annotation.device ? std::optional(string(*annotation.device)) : std::nullopt;
  return fb::CreateTensorAnnotationDirect(builder_, static_cast<uint8_t>(annotation.dtype),
                                          annotation.sizes ? &sizes : nullptr,
                                          annotation.strides ? &*annotation.strides : nullptr, annotation.requires_grad,
                                          device, annotation.strides_after_sizes);
}

uint32_t TableWriter::add_type(const Type& type, uint32_t depth) {
  MODELRUN_CHECK(depth <= kMaxNesting, "a type is nested more than {} deep", kMaxNesting);
  std::vector<uint32_t> elements;
  for (const Type& element : type.elements()) elements.push_back(add_type(element, depth + 1));
  const std::vector<uint32_t> fields = strings(type.fields());
  const uint32_t name = string(type.name());

  Key key = {static_cast<int64_t>(type.kind()), name, static_cast<int64_t>(elements.size())};
  key.insert(key.end(), elements.begin(), elements.end());
  key.insert(key.end(), fields.begin(), fields.end());
  if (type.annotation() != nullptr) {
    const std::string spelling = type.str();
    key.insert(key.end(), spelling.begin(), spelling.end());
  }
  const auto [row, is_new] = type_indices_.emplace(std::move(key), types_.size());
  if (is_new) {
    check_size();
    const auto annotation = type.annotation() != nullptr ? add_annotation(*type.annotation()) : 0;
    types_.push_back(fb::CreateTypeDirect(builder_, static_cast<fb::TypeKind>(type.kind()), unless_empty(elements),
                                          name, unless_empty(fields), annotation));
  }
  return row->second;
}

std::vector<uint32_t> TableWriter::add_values(std::span<const Value> items, uint32_t depth) {
  std::vector<uint32_t> indices;
  indices.reserve(items.size());
  for (const Value& item : items) indices.push_back(add_value(item, depth));
  return indices;
}

uint32_t TableWriter::add_value(const Value& value, uint32_t depth) {
  MODELRUN_CHECK(depth <= kMaxNesting, "a value is nested more than {} deep", kMaxNesting);
  switch (value.kind()) {
    case Value::Kind::None:
      return add_immutable(fb::ValueKind::None, 0);
    case Value::Kind::Bool:
      return add_immutable(fb::ValueKind::Bool, value.to_int());
    case Value::Kind::Int:
      return add_immutable(fb::ValueKind::Int, value.to_int());
    case Value::Kind::Float:
      return add_immutable(fb::ValueKind::Float, std::bit_cast<int64_t>(value.to_double()));
    case Value::Kind::Complex:
      return add_immutable(fb::ValueKind::Complex, std::bit_cast<int64_t>(value.to_complex().real()),
                           std::bit_cast<int64_t>(value.to_complex().imag()));
    case Value::Kind::Device:
      return add_immutable(fb::ValueKind::Device, 0, 0, string(value.to_device().str()));
    case Value::Kind::String:
      return add_immutable(fb::ValueKind::String, 0, 0, string(value.to_string()));
    default:
      break;
  }
  if (const auto [row, is_new] = shared_indices_.try_emplace(value.identity()); !is_new) {
    MODELRUN_CHECK(row->second.has_value(), "a container or object that contains itself cannot be saved");
    return *row->second;
  }
  const uint32_t index = add_shared(value, depth);
  shared_indices_[value.identity()] = index;
  return index;
}

uint32_t TableWriter::add_immutable(fb::ValueKind kind, int64_t bits, int64_t imaginary_bits, uint32_t index) {
  const auto [row, is_new] =
      immutable_indices_.emplace(Key{static_cast<int64_t>(kind), bits, imaginary_bits, index}, values_.size());
  if (is_new) {
    check_size();
    values_.push_back(fb::CreateValue(builder_, kind, bits, imaginary_bits, index));
  }
  return row->second;
}

uint32_t TableWriter::add_shared(const Value& value, uint32_t depth) {
  switch (value.kind()) {
    case Value::Kind::Tensor:
      tensors_.push_back(value.to_tensor());
      return add_row(fb::ValueKind::Tensor, tensors_.size() - 1, {});
    case Value::Kind::List:
      return add_row(fb::ValueKind::List, 0, add_values(value.items(), depth + 1));
    case Value::Kind::Tuple: {
      const uint32_t named_type = type(value.to_tuple().type);
      return add_row(fb::ValueKind::Tuple, named_type, add_values(value.items(), depth + 1));
    }
    case Value::Kind::Dict: {
      std::vector<uint32_t> items;
      for (const auto& [key, item] : value.to_dict().entries()) {
        items.push_back(add_value(key, depth + 1));
        items.push_back(add_value(item, depth + 1));
      }
      return add_row(fb::ValueKind::Dict, 0, items);
    }
    case Value::Kind::Object: {
      const Object& object = value.to_object();
      const auto listed = class_indices_.find(object.type->name);
      MODELRUN_CHECK(listed != class_indices_.end(), "the package has an object of class '{}', but not the class",
                     object.type->name);
      return add_row(fb::ValueKind::Object, listed->second, add_values(object.slots, depth + 1));
    }
    default:
      fail("{} cannot be saved", value.is_function() ? "a function value" : "an opaque C++ object");
  }
}

uint32_t TableWriter::add_row(fb::ValueKind kind, uint32_t index, const std::vector<uint32_t>& items) {
  check_size(items.size() * sizeof(uint32_t));
  values_.push_back(fb::CreateValueDirect(builder_, kind, 0, 0, index, unless_empty(items)));
  return values_.size() - 1;
}

std::vector<uint32_t> TableWriter::write_storages(const std::vector<Ref<Storage>>& storages, Tables& tables) {
  std::vector<uint32_t> indices(storages.size());
  std::vector<fb::Storage> rows;
  uint64_t weight_bytes = 0;
  const auto store = [&](size_t index) {
    const size_t size = tables.contents.emplace_back(storages[index])->size();
    indices[index] = rows.size();
    rows.emplace_back(weight_bytes, size);
    weight_bytes += size + storage_padding(size);
  };
  std::vector<size_t> zeros;
  uint64_t zero_bytes = 0;
  for (size_t index = 0; index < storages.size(); ++index) {
    const Storage& storage = *storages[index];
    if (storage.size() >= kMinOmittedBytes && is_all_zero({storage.data(), storage.size()})) {
      zeros.push_back(index);
      zero_bytes += storage.size();
    } else {
      store(index);
    }
  }
  for (; zero_bytes > max_decompressed_bytes(weight_bytes); zeros.pop_back()) {
    zero_bytes -= storages[zeros.back()]->size();
    store(zeros.back());
  }
  std::vector<uint64_t> zero_sizes;
  for (const size_t index : zeros) {
    indices[index] = rows.size() + zero_sizes.size();
    zero_sizes.push_back(storages[index]->size());
  }
  tables.storages = builder_.CreateVectorOfStructs(rows);
  tables.zero_storages = builder_.CreateVector(zero_sizes);
  return indices;
}

void TableWriter::write_tensors(Tables& tables) {
  std::vector<UsedRange> ranges;
  std::unordered_map<const Storage*, uint32_t> storage_indices;
  for (const Tensor& tensor : tensors_) {
    const auto [row, is_new] = storage_indices.emplace(tensor.storage().get(), ranges.size());
    if (is_new) ranges.push_back({tensor.storage()});
    ranges[row->second].include(tensor);
  }

  std::vector<Ref<Storage>> storages;
  storages.reserve(ranges.size());
  for (const UsedRange& range : ranges) storages.push_back(range.on_host());
  const std::vector<uint32_t> file_indices = write_storages(storages, tables);

  std::vector<flatbuffers::Offset<fb::Tensor>> tensors;
  for (const Tensor& tensor : tensors_) {
    check_size();
    const uint32_t storage = storage_indices.at(tensor.storage().get());
    const int64_t dropped = ranges[storage].start() / tensor.element_size();
    const std::vector<int64_t> sizes = tensor.sizes();
    const std::vector<int64_t> strides = tensor.strides();
    tensors.push_back(fb::CreateTensorDirect(builder_, file_indices[storage], static_cast<uint8_t>(tensor.dtype()),
                                             unless_empty(sizes), unless_empty(strides),
                                             tensor.numel() == 0 ? 0 : tensor.storage_offset() - dropped));
  }
  tables.tensors = builder_.CreateVector(tensors);
}

TableWriter::Tables TableWriter::finish() {
  Tables tables;
  write_tensors(tables);
  tables.strings = builder_.CreateVector(reinterpret_cast<const uint8_t*>(text_.data()), text_.size());
  tables.string_ends = builder_.CreateVector(string_ends_);
  tables.types = builder_.CreateVector(types_);
  tables.values = builder_.CreateVector(values_);
  tables.locations = builder_.CreateVectorOfStructs(locations_);
  return tables;
}

}  // namespace modelrun::format
