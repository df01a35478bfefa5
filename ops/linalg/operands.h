#pragma once

#include <modelrun/tensor.h>

/// Between an operator's matrices and the factorisations, which work in double precision.
namespace modelrun::linalg {

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

void check_matrices(const Tensor& a);
void check_square(const Tensor& a);

/// A copy that the factorisations may work on.
Tensor widened(const Tensor& tensor);
/// With the dtype of `model`, and in column-major order, as PyTorch has it from LAPACK.
Tensor narrowed(const Tensor& matrices, const Tensor& model);
/// Wide, with the batch of `like`.
Tensor identities(const Tensor& like, int64_t rows, int64_t columns);

Shape followed_by(Shape batch, const Shape& sizes);
Tensor adjoint(const Tensor& a);
Tensor diagonal_of(const Tensor& a);

}  // namespace modelrun::linalg
