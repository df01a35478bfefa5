#include "loader/torchscript/pickle/tensors.h"

#include <modelrun/tensor_math.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "format/stored_tensor.h"
#include "loader/torchscript/limits.h"
#include "loader/torchscript/pickle/unpickler.h"

namespace modelrun::torchscript {
namespace {

constexpr std::pair<std::string_view, DType> kStorageClasses[] = {
    {"torch.FloatStorage", DType::Float32},
    {"torch.DoubleStorage", DType::Float64},
    {"torch.HalfStorage", DType::Float16},
    {"torch.BFloat16Storage", DType::BFloat16},
    {"torch.LongStorage", DType::Int64},
    {"torch.IntStorage", DType::Int32},
    {"torch.ShortStorage", DType::Int16},
    {"torch.CharStorage", DType::Int8},
    {"torch.QInt8Storage", DType::Int8},
    {"torch.ByteStorage", DType::UInt8},
    {"torch.BoolStorage", DType::Bool},
    {"torch.ComplexFloatStorage", DType::Complex64},
    {"torch.ComplexDoubleStorage", DType::Complex128},
};

struct TypedStorage final : RefCounted {
  TypedStorage(Ref<Storage> bytes, DType element) : storage(std::move(bytes)), dtype(element) {}
  Ref<Storage> storage;
  DType dtype;
};

/// PyTorch takes any byte but zero as true, where the kernels expect 1.
void normalize_bools(Storage& storage) {
  for (std::byte& element : std::span(storage.data(), storage.size())) {
    if (element > std::byte{1}) element = std::byte{1};
  }
}

}  // namespace

std::optional<DType> storage_dtype(std::string_view global) {
  const auto* found = std::ranges::find(kStorageClasses, global, [](const auto& entry) { return entry.first; });
  return found == std::end(kStorageClasses) ? std::nullopt : std::optional(found->second);
}

Value TensorReader::storage(std::span<const Value> id) {
  MODELRUN_CHECK(id.size() >= 5 && values_equal(id[0], "storage") && id[2].to_string().size() <= kMaxNameBytes,
                 "the pickle refers to something other than a storage");
  const std::optional<DType> dtype = storage_dtype(id[1].to_opaque<PickleGlobal>().name);
  MODELRUN_CHECK(dtype, "a storage has no dtype");
  const std::string name = folder_ + id[2].to_string();
  Value& known = storages_[name];
  if (known.is_none()) {
    MODELRUN_CHECK(archive_.size_of(name), "the TorchScript archive has no entry '{}'", name);
    Ref<Storage> storage = archive_.storage(name);
    if (*dtype == DType::Bool) normalize_bools(*storage);
    known = Value::opaque(make_ref<TypedStorage>(std::move(storage), *dtype));
  }
  MODELRUN_CHECK(known.to_opaque<TypedStorage>().dtype == *dtype, "its entry '{}' is used with two dtypes", name);
  return known;
}

Tensor TensorReader::tensor(std::span<const Value> arguments) {
  MODELRUN_CHECK(
      arguments.size() >= 4 && arguments[2].items().size() <= kMaxRank && arguments[3].items().size() <= kMaxRank,
      "a tensor's description is incomplete, or has more than {} dimensions", kMaxRank);
  const TypedStorage& typed = arguments[0].to_opaque<TypedStorage>();
  Tensor tensor(typed.storage, typed.dtype, arguments[2].to_shape(), arguments[3].to_shape(), arguments[1].to_int());
  format::check_repeated_bytes(tensor);
  // A lazy conjugate or negation is recorded beside the elements, and has not been applied to them.
  const bool has_flags = arguments.size() > 6 && arguments[6].is_dict();
  const auto is_set = [&](const char* flag) { return has_flags && arguments[6].to_dict().find(flag) != nullptr; };
  MODELRUN_CHECK(!is_set("conj") && !is_set("neg"),
                 "it holds a lazily conjugated or negated tensor: call resolve_conj() and resolve_neg() before saving");
  return tensor;
}

Tensor TensorReader::quantized_tensor(std::span<const Value> arguments) {
  const Tensor values = tensor(arguments.first(std::min<size_t>(arguments.size(), 4)));
  const std::span<const Value> scheme = arguments.size() > 4 ? arguments[4].items() : std::span<const Value>();
  MODELRUN_CHECK(values.dim() == 2 && (scheme.size() == 3 || (scheme.size() == 4 && scheme[3].to_int() == 0)), "{}",
                 kOtherQuantization);
  // Each is four times its storage, which many may share.
  dequantized_ += values.numel();
  MODELRUN_CHECK(dequantized_ <= max_setstate_bytes(archive_.size()) / sizeof(float),
                 "its quantized tensors have more elements than the file could hold");
  const auto by_row = [&](const Value& given) {
    const Tensor column = given.is_tensor() ? given.to_tensor().reshape({-1, 1}) : full({1, 1}, given.to_double());
    return column.to(DType::Float32).expand({values.size(0), 1}).contiguous();
  };
  const Tensor scales = by_row(scheme[1]);
  const Tensor zero_points = by_row(scheme[2]);
  const Value floats = (values - zero_points) * scales;
  if (values.dtype() == DType::Int8 && !op<"aten::any">(zero_points).item<bool>())
    int8_matrices_[floats.identity()] = {values, scales, floats};
  return floats.to_tensor();
}

std::pair<Value, Value> TensorReader::as_stored(const Value& weight) const {
  const auto found = int8_matrices_.find(weight.identity());
  return found == int8_matrices_.end() ? std::pair(weight, Value()) : std::pair(found->second[0], found->second[1]);
}

}  // namespace modelrun::torchscript
