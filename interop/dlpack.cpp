#include <dlpack/dlpack.h>
#include <modelrun/dlpack.h>

#include <algorithm>

#include "core/base/check.h"

namespace modelrun {
namespace {

DLDataType describe(DType dtype) {
  uint8_t code = kDLInt;
  if (dtype == DType::Bool) code = kDLBool;
  if (dtype == DType::UInt8) code = kDLUInt;
  if (is_floating(dtype)) code = dtype == DType::BFloat16 ? kDLBfloat : kDLFloat;
  if (is_complex(dtype)) code = kDLComplex;
  return {.code = code, .bits = static_cast<uint8_t>(8 * element_size(dtype)), .lanes = 1};
}

DType read_dtype(DLDataType type) {
  using enum DType;
  MODELRUN_CHECK(type.lanes == 1, "a DLPack dtype must have one lane, not {}", type.lanes);
  for (const DType dtype :
       {Float32, Int64, Bool, BFloat16, Float16, Float64, Int32, Int16, Int8, UInt8, Complex64, Complex128}) {
    const DLDataType known = describe(dtype);
    if (known.code == type.code && known.bits == type.bits) return dtype;
  }
  fail("modelrun has no dtype for DLPack's type code {} with {} bits", type.code, type.bits);
}

Device read_device(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  const int code = device.device_type == kDLCUDAManaged ? kDLCUDA : device.device_type;
  const auto* kind = std::ranges::find(detail::kDeviceKinds, code, &detail::DeviceKind::dlpack_code);
  MODELRUN_CHECK(kind != std::end(detail::kDeviceKinds), "modelrun cannot read tensors on DLPack's device type {}",
                 code);
  MODELRUN_CHECK(device.device_id >= 0 && device.device_id <= INT16_MAX, "there is no GPU {}", device.device_id);
  return {static_cast<DeviceType>(kind - detail::kDeviceKinds), static_cast<int16_t>(device.device_id)};
}

Shape read_sizes(const DLTensor& source) {
  MODELRUN_CHECK(static_cast<size_t>(source.ndim) <= kMaxRank, "a tensor has from 0 to {} dimensions, not {}", kMaxRank,
                 source.ndim);
  if (source.ndim == 0) return {};
  MODELRUN_CHECK(source.shape != nullptr, "the DLPack tensor has no shape");
  return std::span<const int64_t>(source.shape, source.ndim);
}

/// It has sizes of its own, because an in-place operator may change the tensor's.
struct Export {
  explicit Export(const Tensor& tensor)
      : storage(tensor.storage()),
        sizes(tensor.sizes()),
        strides(tensor.strides()),
        managed{.version = {DLPACK_MAJOR_VERSION, 0},
                .manager_ctx = this,
                .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
                .flags = storage->refuses_writes() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
                .dl_tensor = {
                    .data = tensor.raw_data(),
                    .device = {static_cast<DLDeviceType>(tensor.device().kind().dlpack_code), tensor.device().index()},
                    .ndim = static_cast<int32_t>(tensor.dim()),
                    .dtype = describe(tensor.dtype()),
                    .shape = sizes.data(),
                    .strides = strides.data()}} {}

  Ref<Storage> storage;
  Shape sizes;
  Shape strides;
  DLManagedTensorVersioned managed;
};

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* source) {
  MODELRUN_CHECK(source != nullptr, "from_dlpack() was given a null pointer");
  if (source->deleter == nullptr) return from_dlpack(*source, nullptr);
  return from_dlpack(*source, std::shared_ptr<DLManagedTensorVersioned>(source, source->deleter));
}

Tensor from_dlpack(const DLManagedTensorVersioned& source, std::shared_ptr<const void> owner) {
  MODELRUN_CHECK(source.version.major == DLPACK_MAJOR_VERSION, "modelrun reads DLPack version {}, not {}",
                 DLPACK_MAJOR_VERSION, source.version.major);
  const DLTensor& view = source.dl_tensor;
  const DType dtype = read_dtype(view.dtype);
  const Device device = read_device(view.device);
  const Shape sizes = read_sizes(view);
  if (sizes.product() == 0) return empty(sizes, dtype, device);
  MODELRUN_CHECK(view.data != nullptr, "the DLPack tensor has no data");
  std::byte* data = static_cast<std::byte*>(view.data) + view.byte_offset;
  const int64_t alignment = element_size(dtype) / (is_complex(dtype) ? 2 : 1);
  MODELRUN_CHECK(reinterpret_cast<uintptr_t>(data) % alignment == 0,
                 "The tensor's memory is not aligned for its dtype: pass a copy");
  Tensor tensor = view.strides == nullptr ? from_blob(data, sizes, dtype, device, std::move(owner))
                                          : from_blob(data, sizes, std::span<const int64_t>(view.strides, view.ndim),
                                                      dtype, device, std::move(owner));
  if ((source.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    tensor.storage()->refuse_writes("the argument is a read-only tensor: pass a copy");
  }
  return tensor;
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  MODELRUN_CHECK(tensor.defined(), "to_dlpack() was given an undefined tensor");
  return &(new Export(tensor))->managed;
}

}  // namespace modelrun
