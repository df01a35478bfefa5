#pragma once

#include <modelrun/tensor.h>

/// Arithmetic for kernels and tests, with PyTorch's broadcasting and promotion. call_op() reaches everything else.
namespace modelrun {

MODELRUN_API Tensor operator+(const Tensor& a, const Tensor& b);
MODELRUN_API Tensor operator+(const Tensor& a, const Scalar& b);
MODELRUN_API Tensor operator+(const Scalar& a, const Tensor& b);
MODELRUN_API Tensor operator-(const Tensor& a, const Tensor& b);
MODELRUN_API Tensor operator-(const Tensor& a, const Scalar& b);
MODELRUN_API Tensor operator-(const Scalar& a, const Tensor& b);
MODELRUN_API Tensor operator*(const Tensor& a, const Tensor& b);
MODELRUN_API Tensor operator*(const Tensor& a, const Scalar& b);
MODELRUN_API Tensor operator*(const Scalar& a, const Tensor& b);
MODELRUN_API Tensor operator/(const Tensor& a, const Tensor& b);
MODELRUN_API Tensor operator/(const Tensor& a, const Scalar& b);
MODELRUN_API Tensor operator/(const Scalar& a, const Tensor& b);
MODELRUN_API Tensor operator-(const Tensor& a);

MODELRUN_API Tensor zeros_like(const Tensor& like);
MODELRUN_API Tensor ones_like(const Tensor& like);
/// 0, 1, ..., end - 1.
MODELRUN_API Tensor arange(int64_t end, DType dtype = DType::Int64, Device device = {});
/// Uniform on [0, 1), and standard normal. See manual_seed().
MODELRUN_API Tensor rand(const Shape& sizes, DType dtype = DType::Float32, Device device = {});
MODELRUN_API Tensor randn(const Shape& sizes, DType dtype = DType::Float32, Device device = {});

MODELRUN_API Tensor sum(const Tensor& a);
MODELRUN_API Tensor matmul(const Tensor& a, const Tensor& b);
/// As torch.allclose.
MODELRUN_API bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8);

}  // namespace modelrun
