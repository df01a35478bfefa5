#pragma once

#include <modelrun/tensor.h>

/// Defined in <dlpack/dlpack.h>, which is installed beside these headers.
struct DLManagedTensorVersioned;

/// Sharing tensors with other libraries, without a copy.
namespace modelrun {

/// Takes over `source`, even when it throws. Its deleter runs on whichever thread lets go of the memory last.
/// A source with no deleter is not looked at again, but its elements must outlive the tensor.
MODELRUN_API Tensor from_dlpack(DLManagedTensorVersioned* source);
/// Views the elements of `source`, which `owner` keeps alive. The deleter is not called.
MODELRUN_API Tensor from_dlpack(const DLManagedTensorVersioned& source, std::shared_ptr<const void> owner);

/// A view with the tensor's own strides, which keeps the memory alive until the caller runs its deleter.
MODELRUN_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

}  // namespace modelrun
