#include "format/table_reader.h"

#include <flatbuffers/util.h>

#include <set>

#include "core/tensor/layout.h"
#include "core/tensor/zero_storage.h"
#include "format/limits.h"
#include "format/stored_tensor.h"

namespace modelrun::format {
namespace {

template <class T>
const T& row_at(const std::vector<T>& table, uint32_t index, std::string_view what) {
  MODELRUN_CHECK(index < table.size(), "{} {} is out of range: there are {} so far", what, index, table.size());
  return table[index];
}

void check_distinct(std::set<std::string>& seen, const std::string& name, std::string_view what) {
  MODELRUN_CHECK(seen.insert(name).second, "the {} '{}' appears twice", what, name);
}

/// Reading any other byte as a C++ bool is undefined. Bytes that many tensors share are looked at once.
void check_bools(const std::vector<Tensor>& tensors) {
  std::vector<std::pair<const std::byte*, const std::byte*>> ranges;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::Bool || tensor.numel() == 0) continue;
    ranges.emplace_back(tensor.raw_data(), tensor.raw_data() + storage_extent(tensor.sizes(), tensor.strides()));
  }
  std::sort(ranges.begin(), ranges.end());
  const std::byte* checked = nullptr;
  std::byte all_bits{0};
  for (const auto& [begin, end] : ranges) {
    for (checked = std::max(checked, begin); checked < end; ++checked) all_bits |= *checked;
  }
  MODELRUN_CHECK(all_bits <= std::byte{1}, "a bool tensor holds a byte that is neither 0 nor 1");
}

Type compose_type(TypeKind kind, std::vector<Type> elements, const std::string& name, std::vector<std::string> fields) {
  const auto expect_elements = [&](size_t count) {
    MODELRUN_CHECK(elements.size() == count, "expected {} element type(s), but found {}", count, elements.size());
  };
  switch (kind) {
    case TypeKind::Optional:
      expect_elements(1);
      return Type::optional(elements[0]);
    case TypeKind::List:
      expect_elements(1);
      return Type::list(elements[0]);
    case TypeKind::Dict:
      expect_elements(2);
      return Type::dict(elements[0], elements[1]);
    case TypeKind::Union:
      MODELRUN_CHECK(!elements.empty(), "a union has no choices");
      return Type::union_of(std::move(elements));
    case TypeKind::Tuple:
      if (name.empty() && fields.empty()) return Type::tuple(std::move(elements));
      expect_elements(fields.size());
      return Type::named_tuple(name, std::move(fields), std::move(elements));
    case TypeKind::Class:
      expect_elements(0);
      return Type::of_class(name);
    case TypeKind::Variable:
      expect_elements(0);
      return Type::variable(name);
    default:
      expect_elements(0);
      return kind;
  }
}

}  // namespace

bool is_utf8(const std::string& text) {
  const char* position = text.c_str();
  while (position < text.c_str() + text.size()) {
    if (flatbuffers::FromUTF8(&position) < 0) return false;
  }
  return true;
}

template <class T>
void TableReader::Measured<T>::contain(const Measured& part) {
  size = checked_add(static_cast<int64_t>(size), static_cast<int64_t>(part.size));
  depth = std::max(depth, part.depth + 1);
  MODELRUN_CHECK(depth <= kMaxNesting, "it is nested more than {} deep", kMaxNesting);
}

TableReader::TableReader(const fb::Program& program, size_t program_bytes, uint64_t weight_bytes,
                         StorageSource storage_source)
    : unclaimed_bytes_(program_bytes), budget_(max_expanded_program(program_bytes)) {
  read_strings(program);
  for_each(program.types(), "type", [&](const fb::Type& row) { types_.push_back(read_type(row)); });
  read_tensors(program, weight_bytes, storage_source);
  std::set<std::string> class_names;
  for_each(program.classes(), "class", [&](const fb::Class& row) {
    check_distinct(class_names, classes_.emplace_back(read_class(row))->name, "class");
  });
  for_each(program.values(), "value", [&](const fb::Value& row) { values_.push_back(read_value(row)); });
  for (const fb::Location& row : elements(program.locations())) {
    locations_.push_back(std::make_shared<ir::Location>(
        ir::Location{string(row.file()), row.line(), row.column(), string(row.scope())}));
  }
}

void TableReader::for_each_index(uint32_t count, std::string_view what, FunctionRef<void(uint32_t)> read) {
  for (uint32_t index = 0; index < count; ++index) {
    try {
      read(index);
    } catch (const Error& error) {
      fail("{} {}: {}", what, index, error.what());
    }
  }
}

void TableReader::claim(uint64_t bytes) {
  MODELRUN_CHECK(bytes <= unclaimed_bytes_, "tables overlap");
  unclaimed_bytes_ -= bytes;
}

void TableReader::charge(uint64_t expanded_size) {
  MODELRUN_CHECK(expanded_size <= budget_, "shared strings, types and values expand beyond the limit");
  budget_ -= expanded_size;
}

const std::string& TableReader::string(uint32_t index) {
  const std::string& text = row_at(strings_, index, "string");
  charge(text.size());
  return text;
}

const Type& TableReader::type(uint32_t index) {
  const Measured<Type>& row = row_at(types_, index, "type");
  charge(row.size);
  return row.item;
}

const Value& TableReader::value(uint32_t index) {
  const Measured<Value>& row = row_at(values_, index, "value");
  charge(row.size);
  return row.item;
}

const std::shared_ptr<const ir::Location>& TableReader::location(uint32_t index) {
  const std::shared_ptr<const ir::Location>& row = row_at(locations_, index, "location");
  charge(row->file.size() + row->scope.size());
  return row;
}

std::vector<std::string> TableReader::strings(const flatbuffers::Vector<uint32_t>* indices) {
  std::vector<std::string> texts;
  for (const uint32_t index : elements(indices)) texts.push_back(string(index));
  return texts;
}

std::vector<Value> TableReader::values(const flatbuffers::Vector<uint32_t>* indices) {
  std::vector<Value> items;
  for (const uint32_t index : elements(indices)) items.push_back(value(index));
  return items;
}

void TableReader::read_strings(const fb::Program& program) {
  const std::span<const uint8_t> text = elements(program.strings());
  uint32_t begin = 0;
  for (const uint32_t end : elements(program.string_ends())) {
    MODELRUN_CHECK(begin <= end && end <= text.size(), "string {} lies outside the text", strings_.size());
    strings_.emplace_back(text.begin() + begin, text.begin() + end);
    MODELRUN_CHECK(is_utf8(strings_.back()), "string {} is not UTF-8", strings_.size() - 1);
    begin = end;
  }
}

TensorAnnotation TableReader::read_annotation(const fb::TensorAnnotation& row) {
  TensorAnnotation annotation;
  annotation.dtype = dtype_from_code(row.dtype());
  const std::span<const int64_t> sizes = elements(row.sizes());
  const std::span<const int64_t> strides = elements(row.strides());
  MODELRUN_CHECK(sizes.size() <= kMaxRank, "a tensor has more than {} dimensions", kMaxRank);
  if (row.sizes() != nullptr) {
    annotation.sizes.emplace();
    for (const int64_t size : sizes) annotation.sizes->push_back(size < 0 ? std::nullopt : std::optional(size));
  }
  if (row.strides() != nullptr) {
    MODELRUN_CHECK(strides.size() == sizes.size(), "{} size(s), but {} stride(s)", sizes.size(), strides.size());
    annotation.strides.emplace(strides.begin(), strides.end());
  }
  annotation.requires_grad = row.requires_grad();
  if (row.device()) annotation.device = string(*row.device());
  annotation.strides_after_sizes = row.strides_after_sizes();
  return annotation;
}

TableReader::Measured<Type> TableReader::read_type(const fb::Type& row) {
  const auto kind = checked_enum<TypeKind>(row.kind(), "kind of type");
  const std::string& name = string(row.name());
  std::vector<std::string> fields = strings(row.fields());
  Measured<Type> result;
  result.size += name.size();
  for (const std::string& field : fields) result.size += field.size();
  std::vector<Type> parts;
  for (const uint32_t index : elements(row.elements())) {
    parts.push_back(type(index));
    result.contain(types_[index]);
  }
  // Making a union compares each choice with the others.
  if (kind == TypeKind::Union) charge(parts.size() * result.size);
  if (kind == TypeKind::Tensor && row.annotation() != nullptr) {
    TensorAnnotation annotation = read_annotation(*row.annotation());
    result.size += annotation.device.value_or("").size();
    result.item = Type::tensor(std::move(annotation));
  } else {
    result.item = compose_type(kind, std::move(parts), name, std::move(fields));
  }
  return result;
}

void TableReader::read_tensors(const fb::Program& program, uint64_t weight_bytes, StorageSource storage_source) {
  std::vector<Ref<Storage>> storages;
  uint64_t previous_end = 0;
  for (const fb::Storage& row : elements(program.storages())) {
    const size_t index = storages.size();
    MODELRUN_CHECK(row.offset() <= weight_bytes && row.size() <= weight_bytes - row.offset(),
                   "storage {} lies outside the {} bytes of weights", index, weight_bytes);
    MODELRUN_CHECK(row.offset() % kStorageAlignment == 0, "storage {} is misaligned", index);
    // Overlapping storages would be aliases that the optimiser cannot see.
    MODELRUN_CHECK(row.offset() >= previous_end, "storage {} overlaps the one before it", index);
    previous_end = row.offset() + row.size();
    storages.push_back(storage_source(index, row.offset(), row.size()));
  }
  uint64_t zeros_left = max_decompressed_bytes(weight_bytes);
  for (const uint64_t size : elements(program.zero_storages())) {
    MODELRUN_CHECK(size <= zeros_left, "its storages of zeros come to more than the limit of {} bytes",
                   max_decompressed_bytes(weight_bytes));
    zeros_left -= size;
    storages.push_back(zero_storage(size));
  }
  for_each(program.tensors(), "tensor", [&](const fb::Tensor& row) {
    const std::span<const int64_t> sizes = elements(row.sizes());
    const std::span<const int64_t> strides = elements(row.strides());
    MODELRUN_CHECK(sizes.size() <= kMaxRank, "it has more than {} dimensions", kMaxRank);
    MODELRUN_CHECK(strides.size() == sizes.size(), "{} size(s), but {} stride(s)", sizes.size(), strides.size());
    tensors_.emplace_back(row_at(storages, row.storage(), "storage"), dtype_from_code(row.dtype()), sizes, strides,
                          row.offset());
    check_repeated_bytes(tensors_.back());
  });
  check_bools(tensors_);
}

std::shared_ptr<const Class> TableReader::read_class(const fb::Class& row) {
  auto result = std::make_shared<Class>();
  result->name = string(row.name());
  result->kind = checked_enum<Class::Kind>(row.kind(), "kind of class");
  std::set<std::string> attribute_names;
  for (const fb::Attribute& attribute : elements(row.attributes())) {
    result->attributes.push_back(
        {string(attribute.name()), type(attribute.type()), checked_enum<Class::Role>(attribute.role(), "role")});
    check_distinct(attribute_names, result->attributes.back().name, "attribute");
  }
  result->methods = strings(row.methods());
  std::set<std::string> method_names;
  for (const std::string& method : result->methods) check_distinct(method_names, method, "method");
  return result;
}

TableReader::Measured<Value> TableReader::read_value(const fb::Value& row) {
  switch (checked_enum<fb::ValueKind>(row.kind(), "kind of value")) {
    case fb::ValueKind::None:
      return {Value()};
    case fb::ValueKind::Bool:
      return {Value(row.bits() != 0)};
    case fb::ValueKind::Int:
      return {Value(row.bits())};
    case fb::ValueKind::Float:
      return {Value(std::bit_cast<double>(row.bits()))};
    case fb::ValueKind::Complex:
      return {Value(std::complex(std::bit_cast<double>(row.bits()), std::bit_cast<double>(row.imaginary_bits())))};
    case fb::ValueKind::Device:
      return {Value(Device(string(row.index())))};
    case fb::ValueKind::Tensor:
      return {Value(row_at(tensors_, row.index(), "tensor"))};
    case fb::ValueKind::String: {
      const std::string& text = string(row.index());
      return {Value(text), 1 + text.size()};
    }
    default:
      break;
  }
  // Items are earlier rows, so there can be no cycle.
  Measured<Value> result;
  ValueList items;
  for (const uint32_t index : elements(row.items())) {
    items.push_back(value(index));
    result.contain(values_[index]);
  }
  result.item = read_container(row, std::move(items));
  if (result.item.is_object()) {
    // Whatever lists the module tree spells out these names.
    for (const Class::Attribute& attribute : result.item.to_object().type->attributes) {
      result.size += attribute.name.size();
    }
  }
  return result;
}

Value TableReader::read_container(const fb::Value& row, ValueList items) {
  if (row.kind() == fb::ValueKind::List) return Value::list(std::move(items));
  if (row.kind() == fb::ValueKind::Tuple) {
    const Type& named = type(row.index());
    MODELRUN_CHECK(
        named.kind() == TypeKind::Any || (named.kind() == TypeKind::Tuple && named.elements().size() == items.size()),
        "a tuple of {} item(s) cannot be a {}", items.size(), named.python_str());
    return make_ref<Tuple>(std::move(items), named);
  }
  if (row.kind() == fb::ValueKind::Dict) {
    MODELRUN_CHECK(items.size() % 2 == 0, "a dict has a key without a value");
    auto dict = make_ref<Dict>();
    for (size_t index = 0; index < items.size(); index += 2) dict->set(items[index], items[index + 1]);
    return dict;
  }
  const std::shared_ptr<const Class>& of_class = row_at(classes_, row.index(), "class");
  MODELRUN_CHECK(items.size() == of_class->attributes.size(), "class '{}' has {} attribute(s), but its object has {}",
                 of_class->name, of_class->attributes.size(), items.size());
  auto object = make_ref<Object>(of_class);
  object->slots = std::move(items);
  return object;
}

}  // namespace modelrun::format
