#pragma once

#include <modelrun/tensor.h>

/// Arithmetic, with PyTorch's broadcasting and promotion. What is declared here is also there without the typed API.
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
/// 0, 1, ..., up to and without `end`. By default, int64 for an integer and float32 otherwise.
MODELRUN_API Tensor arange(const Scalar& end, std::optional<DType> dtype = {}, Device device = {});
/// Uniform on [0, 1), and standard normal. See manual_seed().
MODELRUN_API Tensor rand(const Shape& sizes, DType dtype = DType::Float32, Device device = {});
MODELRUN_API Tensor randn(const Shape& sizes, DType dtype = DType::Float32, Device device = {});

MODELRUN_API Tensor sum(const Tensor& a);
MODELRUN_API Tensor matmul(const Tensor& a, const Tensor& b);
/// As torch.allclose.
MODELRUN_API bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8);

}  // namespace modelrun

#ifndef MODELRUN_NO_TYPED_API
#include <modelrun/typed/functions.h>
#endif
