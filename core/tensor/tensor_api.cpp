// The parts of the public tensor API that compute. They find their operators by name, in the registry.

#include <modelrun/tensor_math.h>

#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"

namespace modelrun {

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : empty(sizes(), dtype(), device()).copy_(*this); }

Tensor Tensor::to(DType dtype) const { return dtype == this->dtype() ? *this : empty_like(*this, dtype).copy_(*this); }

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  return empty_strided(sizes(), dense_strides_like(sizes(), strides()), dtype(), device).copy_(*this);
}

Tensor Tensor::clone() const { return empty_like(*this).copy_(*this); }

Tensor Tensor::sum() const { return op<"aten::sum">(*this); }

Tensor full(const Shape& sizes, const Scalar& value, DType dtype, Device device) {
  return empty(sizes, dtype, device).fill_(value);
}

Tensor zeros(const Shape& sizes, DType dtype, Device device) { return full(sizes, 0, dtype, device); }

Tensor ones(const Shape& sizes, DType dtype, Device device) { return full(sizes, 1, dtype, device); }

Tensor operator+(const Tensor& a, const Tensor& b) { return op<"aten::add.Tensor">(a, b); }
Tensor operator+(const Tensor& a, const Scalar& b) { return op<"aten::add.Scalar">(a, b); }
Tensor operator+(const Scalar& a, const Tensor& b) { return b + a; }
Tensor operator-(const Tensor& a, const Tensor& b) { return op<"aten::sub.Tensor">(a, b); }
Tensor operator-(const Tensor& a, const Scalar& b) { return op<"aten::sub.Scalar">(a, b); }
Tensor operator-(const Scalar& a, const Tensor& b) { return op<"aten::rsub.Scalar">(b, a); }
Tensor operator*(const Tensor& a, const Tensor& b) { return op<"aten::mul.Tensor">(a, b); }
Tensor operator*(const Tensor& a, const Scalar& b) { return op<"aten::mul.Scalar">(a, b); }
Tensor operator*(const Scalar& a, const Tensor& b) { return b * a; }
Tensor operator/(const Tensor& a, const Tensor& b) { return op<"aten::div.Tensor">(a, b); }
Tensor operator/(const Tensor& a, const Scalar& b) { return op<"aten::div.Scalar">(a, b); }
Tensor operator/(const Scalar& a, const Tensor& b) { return op<"aten::reciprocal">(b) * a; }
Tensor operator-(const Tensor& a) { return op<"aten::neg">(a); }

Tensor zeros_like(const Tensor& like) { return empty_like(like).fill_(0); }

Tensor ones_like(const Tensor& like) { return empty_like(like).fill_(1); }

Tensor arange(const Scalar& end, std::optional<DType> dtype, Device device) {
  return op<"aten::arange">(end, dtype, Value(), device);
}

Tensor rand(const Shape& sizes, DType dtype, Device device) { return op<"aten::rand">(sizes, dtype, Value(), device); }

Tensor randn(const Shape& sizes, DType dtype, Device device) {
  return op<"aten::randn">(sizes, dtype, Value(), device);
}

Tensor sum(const Tensor& a) { return a.sum(); }

Tensor matmul(const Tensor& a, const Tensor& b) { return op<"aten::matmul">(a, b); }

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol) {
  return invoke<"aten::allclose">(a, b, rtol, atol).to_bool();
}

}  // namespace modelrun
