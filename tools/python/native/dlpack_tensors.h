#pragma once

#include "python.h"

namespace modelrun::python {

/// `modelrun.Tensor`: how Python holds a tensor that NumPy cannot.
struct TensorHandle {
  Tensor tensor;
  bool writable = true;
};

/// Shares the memory of an object that has `__dlpack__`.
Tensor from_dlpack(nb::handle object);

}  // namespace modelrun::python
