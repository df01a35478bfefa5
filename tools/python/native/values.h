#pragma once

#include "python.h"

namespace modelrun::python {

/// `modelrun.Object`: a value with no Python equivalent, such as an instance of a script class.
struct ObjectHandle {
  Value value;
};

/// `expected` only settles what Python leaves open, such as whether a NumPy scalar is a tensor or a number.
/// Checking the value against it is left to the caller. `wants_gradients` is set if a tensor in it requires one.
Value to_value(nb::handle object, const Type& expected = {}, bool* wants_gradients = nullptr);

/// Takes a name, a NumPy dtype or a PyTorch dtype. Empty for any other object, and for a device's name.
std::optional<DType> to_dtype(nb::handle object);

/// What becomes of a tensor whose memory something besides the converted value can reach.
enum class Shared : uint8_t {
  Writable,
  ReadOnly,
  Copied,
};

/// With `keeps_gradients`, a tensor that requires a gradient stays a `modelrun.Tensor`, which can be differentiated.
nb::object to_python(const Value& value, Shared shared, bool keeps_gradients = false);

}  // namespace modelrun::python
