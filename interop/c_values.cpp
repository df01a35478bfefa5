// The C API's functions on values.

#include <dlpack/dlpack.h>
#include <modelrun/dlpack.h>

#include <algorithm>

#include "core/base/check.h"
#include "interop/c_boundary.h"

using namespace modelrun;
using namespace modelrun::c_api;

namespace {

ValueList values_of(modelrun_value* const* handles, size_t count, const char* name) {
  ValueList values;
  for (const modelrun_value* handle : required(handles, count, name)) values.push_back(value_of(handle));
  return values;
}

modelrun_kind kind_of(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::None:
      return MODELRUN_NONE;
    case Value::Kind::Bool:
      return MODELRUN_BOOL;
    case Value::Kind::Int:
      return MODELRUN_INT;
    case Value::Kind::Float:
      return MODELRUN_FLOAT;
    case Value::Kind::Complex:
      return MODELRUN_COMPLEX;
    case Value::Kind::String:
      return MODELRUN_STRING;
    case Value::Kind::Tensor:
      return MODELRUN_TENSOR;
    case Value::Kind::List:
      return MODELRUN_LIST;
    case Value::Kind::Tuple:
      return MODELRUN_TUPLE;
    case Value::Kind::Dict:
      return MODELRUN_DICT;
    default:
      return MODELRUN_OBJECT;
  }
}

Value field_of(const Value& value, const char* name) {
  // The module may hold the same object.
  if (value.is_object()) return deep_copy(value.to_object().attribute(name));
  if (!value.is_tuple()) return value.to_dict().at(name);
  const std::vector<std::string>& fields = value.to_tuple().type.fields();
  const auto found = std::ranges::find(fields, name);
  MODELRUN_CHECK(found != fields.end(), "the tuple has no field '{}'", name);
  return value.to_tuple()[found - fields.begin()];
}

/// A list of one side of a dict's entries.
Value column_of(const Value& dict, Value Dict::Entry::* side) {
  ValueList column;
  for (const Dict::Entry& entry : dict.to_dict().entries()) column.push_back(entry.*side);
  return Value::list(std::move(column));
}

}  // namespace

modelrun_status modelrun_new_none(modelrun_value** value) {
  return produce_value(value, [] { return Value(); });
}

modelrun_status modelrun_new_bool(bool flag, modelrun_value** value) {
  return produce_value(value, [&] { return Value(flag); });
}

modelrun_status modelrun_new_int(int64_t number, modelrun_value** value) {
  return produce_value(value, [&] { return Value(number); });
}

modelrun_status modelrun_new_float(double number, modelrun_value** value) {
  return produce_value(value, [&] { return Value(number); });
}

modelrun_status modelrun_new_complex(double real, double imaginary, modelrun_value** value) {
  return produce_value(value, [&] { return Value(std::complex(real, imaginary)); });
}

modelrun_status modelrun_new_string(const char* text, size_t length, modelrun_value** value) {
  return produce_value(value, [&] { return Value(std::string_view(required(text, length, "text").data(), length)); });
}

modelrun_status modelrun_new_tensor(DLManagedTensorVersioned* tensor, modelrun_value** value) {
  if (value != nullptr) *value = nullptr;
  // The tensor is taken over before the output is checked, so that every path runs its deleter.
  Tensor taken;
  const modelrun_status status = guarded([&] { taken = from_dlpack(required(tensor, "tensor")); });
  return status != MODELRUN_OK ? status : produce_value(value, [&] { return Value(taken); });
}

modelrun_status modelrun_new_tensor_copy(const DLManagedTensorVersioned* tensor, modelrun_value** value) {
  return produce_value(value, [&] { return Value(from_dlpack(*required(tensor, "tensor"), nullptr).clone()); });
}

modelrun_status modelrun_new_list(modelrun_value* const* items, size_t count, modelrun_value** value) {
  return produce_value(value, [&] { return Value::list(values_of(items, count, "items")); });
}

modelrun_status modelrun_new_tuple(modelrun_value* const* items, size_t count, modelrun_value** value) {
  return produce_value(value, [&] { return Value::tuple(values_of(items, count, "items")); });
}

modelrun_status modelrun_new_dict(modelrun_value* const* keys, modelrun_value* const* items, size_t count,
                                  modelrun_value** value) {
  return produce_value(value, [&] {
    const ValueList names = values_of(keys, count, "keys");
    const ValueList contents = values_of(items, count, "items");
    Value dict = Value::dict();
    for (size_t index = 0; index < count; ++index) dict.to_dict().set(names[index], contents[index]);
    return dict;
  });
}

void modelrun_value_free(modelrun_value* value) { delete value; }

modelrun_status modelrun_value_kind(const modelrun_value* value, modelrun_kind* kind) {
  return produce(kind, [&] { return kind_of(value_of(value)); });
}

modelrun_status modelrun_value_bool(const modelrun_value* value, bool* flag) {
  return produce(flag, [&] { return value_of(value).to_bool(); });
}

modelrun_status modelrun_value_int(const modelrun_value* value, int64_t* number) {
  return produce(number, [&] { return value_of(value).to_int(); });
}

modelrun_status modelrun_value_float(const modelrun_value* value, double* number) {
  return produce(number, [&] { return value_of(value).to_double(); });
}

modelrun_status modelrun_value_complex(const modelrun_value* value, double* real, double* imaginary) {
  if (imaginary != nullptr) *imaginary = 0;
  return produce(real, [&] {
    const std::complex<double> number = value_of(value).to_complex();
    *required(imaginary, "imaginary") = number.imag();
    return number.real();
  });
}

modelrun_status modelrun_value_string(const modelrun_value* value, const char** text, size_t* length) {
  if (length != nullptr) *length = 0;
  return produce(text, [&] {
    const std::string& held = value_of(value).to_string();
    if (length != nullptr) *length = held.size();
    return held.c_str();
  });
}

modelrun_status modelrun_value_tensor(const modelrun_value* value, const char* device,
                                      DLManagedTensorVersioned** tensor) {
  return produce(tensor, [&] {
    const Tensor& held = value_of(value).to_tensor();
    const Tensor dense = held.to(device != nullptr ? Device(device) : held.device()).contiguous();
    DLManagedTensorVersioned* managed = to_dlpack(dense);
    if (dense.storage() != held.storage()) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
    return managed;
  });
}

modelrun_status modelrun_value_length(const modelrun_value* value, size_t* length) {
  return produce(length, [&] {
    const Value& container = value_of(value);
    return container.is_dict() ? container.to_dict().size() : container.items().size();
  });
}

modelrun_status modelrun_value_item(const modelrun_value* value, size_t index, modelrun_value** item) {
  return produce_value(item, [&] {
    const std::span<const Value> items = value_of(value).items();
    MODELRUN_CHECK(index < items.size(), "index {} is out of range for {} items", index, items.size());
    return items[index];
  });
}

modelrun_status modelrun_value_field(const modelrun_value* value, const char* name, modelrun_value** item) {
  return produce_value(item, [&] { return field_of(value_of(value), required(name, "name")); });
}

modelrun_status modelrun_value_entries(const modelrun_value* value, modelrun_value** keys, modelrun_value** items) {
  if (items != nullptr) *items = nullptr;
  return produce(keys, [&] {
    auto first = std::make_unique<modelrun_value>(modelrun_value{column_of(value_of(value), &Dict::Entry::first)});
    modelrun_value*& second = *required(items, "items");
    second = new modelrun_value{column_of(value_of(value), &Dict::Entry::second)};
    return first.release();
  });
}
