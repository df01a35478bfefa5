#pragma once

#include "python.h"

namespace modelrun::python {

/// Call once, before anything else here.
void import_numpy();

bool is_numpy_array(nb::handle object);
bool is_numpy_scalar(nb::handle object);

/// The dtype that a NumPy dtype or scalar type stands for. Empty for any other object.
std::optional<DType> numpy_dtype(nb::handle object);

/// Shares the memory of an array or scalar where a tensor can describe it, and otherwise copies it.
/// Writes are refused whenever they could not reach the caller's array.
Tensor from_numpy(nb::handle object);

bool numpy_can_view(const Tensor& tensor);
/// An array over the memory of a tensor for which numpy_can_view() holds. It keeps the storage alive.
nb::object numpy_view(const Tensor& tensor, bool writable);

}  // namespace modelrun::python
