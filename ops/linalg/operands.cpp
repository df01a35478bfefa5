#include "ops/linalg/operands.h"

#include "backends/linalg.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/shape/views.h"
#include "ops/support/tensor_options.h"

namespace modelrun::linalg {

Shape followed_by(Shape batch, const Shape& sizes) {
  batch.append(sizes);
  return batch;
}

void check_matrices(const Tensor& a) {
  MODELRUN_CHECK(a.dim() >= 2, "The input tensor must have at least 2 dimensions.");
  const bool was_converted = is_half(a.dtype()) && current_context().converted_dtype;
  MODELRUN_CHECK(a.dtype() == DType::Float32 || a.dtype() == DType::Float64 || is_complex(a.dtype()) || was_converted,
                 "Expected a float, double or complex tensor as input. Got {}", a.dtype());
}

void check_square(const Tensor& a) {
  check_matrices(a);
  MODELRUN_CHECK(a.size(-2) == a.size(-1), "A must be batches of square matrices, but they are {} by {} matrices",
                 a.size(-2), a.size(-1));
}

Tensor widened(const Tensor& tensor) {
  return copy_as(tensor, {promote_types(tensor.dtype(), DType::Float64), Device(), MemoryFormat::Contiguous});
}

Tensor narrowed(const Tensor& matrices, const Tensor& model) {
  return copy_as(matrices.transpose(-2, -1), {model.dtype(), Device(), MemoryFormat::Contiguous}).transpose(-2, -1);
}

Tensor adjoint(const Tensor& a) { return op<"aten::conj_physical">(op<"aten::mT">(a)); }

Tensor diagonal_of(const Tensor& a) { return diagonal_view(a, 0, -2, -1); }

Tensor identities(const Tensor& like, int64_t rows, int64_t columns) {
  Tensor result = zeros(followed_by(batch_of(like), {rows, columns}), promote_types(like.dtype(), DType::Float64));
  diagonal_of(result).fill_(1);
  return result;
}

}  // namespace modelrun::linalg
