#include "backends/backend.h"

#include "backends/elementwise.h"
#include "core/base/check.h"

namespace modelrun {

const FourierKernels& Backend::fourier() const { fail("the device has no kernels for Fourier transforms"); }

const SamplingKernels& Backend::sampling() const { fail("the device has no kernels for sampling"); }

void Backend::copy_elements(const Tensor& source, const Tensor& out) const { elementwise().copy(source, out); }

void Backend::fill_elements(const Scalar& value, const Tensor& out) const { elementwise().fill(value, out); }

}  // namespace modelrun
