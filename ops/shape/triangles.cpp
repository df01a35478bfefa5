// Operators on the diagonals and triangles of matrices.

#include <cstring>

#include "backends/backend.h"
#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

Tensor diag_embed(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  MODELRUN_CHECK(self.dim() > 0, "diag_embed expects at least a 1-dimensional tensor");
  const int64_t row_dim = wrap_dim(dim1, self.dim() + 1);
  const int64_t column_dim = wrap_dim(dim2, self.dim() + 1);
  MODELRUN_CHECK(row_dim != column_dim, "diagonal dimensions cannot be identical {}, {}", dim1, dim2);
  const int64_t side = checked_add(self.size(-1), checked_mul(offset, offset < 0 ? -1 : 1));
  Shape sizes = self.sizes();
  sizes.pop_back();
  sizes.insert_at(std::min(row_dim, column_dim), side);
  sizes.insert_at(std::max(row_dim, column_dim), side);
  Tensor result = zeros(sizes, self.dtype(), self.device());
  diagonal_view(result, offset, row_dim, column_dim).copy_(self);
  return result;
}

Tensor diagflat(const Tensor& self, int64_t offset) { return diag_embed(self.reshape({self.numel()}), offset, 0, 1); }

Tensor diag(const Tensor& self, int64_t offset) {
  MODELRUN_CHECK(self.dim() == 1 || self.dim() == 2, "diag(): Supports 1D or 2D tensors. Got {}D", self.dim());
  return self.dim() == 1 ? diagflat(self, offset) : contiguous_copy(diagonal_view(self, offset, 0, 1));
}

Tensor trace(const Tensor& self) {
  MODELRUN_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim {}", self.dim());
  return diagonal_view(self, 0, 0, 1).sum();
}

enum class Triangle : uint8_t { Lower, Upper };

/// True inside the triangle that ends at `diagonal`.
Tensor triangle_mask(Triangle side, int64_t rows, int64_t columns, int64_t diagonal, Device device) {
  const Tensor edge = empty({rows}, DType::Int64, device);
  backend_for(device).indexing().progression(edge, std::clamp(diagonal, -rows, columns), 1);
  const Tensor column = positions_up_to(columns, device);
  return side == Triangle::Lower ? op<"aten::le.Tensor">(column, edge.unsqueeze(1))
                                 : op<"aten::ge.Tensor">(column, edge.unsqueeze(1));
}

/// For contiguous matrices on the host, where each row is one copy and one fill.
Tensor triangle_by_rows(Triangle side, const Tensor& matrices, int64_t diagonal) {
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1), bytes = matrices.element_size();
  const int64_t first_edge = std::clamp(diagonal, -rows, columns) + (side == Triangle::Lower ? 1 : 0);
  Tensor result = empty(matrices.sizes(), matrices.dtype());
  const std::byte* const source = matrices.raw_data();
  std::byte* const target = result.raw_data();
  parallel_for(matrices.numel() / columns, grain_for(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = row * columns * bytes;
      const int64_t left = std::clamp<int64_t>(first_edge + row % rows, 0, columns) * bytes;
      const int64_t right = columns * bytes - left;
      if (side == Triangle::Lower) {
        std::memcpy(target + start, source + start, left);
        std::memset(target + start + left, 0, right);
      } else {
        std::memset(target + start, 0, left);
        std::memcpy(target + start + left, source + start + left, right);
      }
    }
  });
  return result;
}

template <Triangle Side>
Tensor triangle(const Tensor& self, int64_t diagonal) {
  MODELRUN_CHECK(self.dim() >= 2, "{}: input tensor must have at least 2 dimensions",
                 Side == Triangle::Lower ? "tril" : "triu");
  if (self.numel() == 0) return contiguous_copy(self);
  if (self.device().is_cpu()) return triangle_by_rows(Side, self.contiguous(), diagonal);
  const Tensor inside = triangle_mask(Side, self.size(-2), self.size(-1), diagonal, self.device());
  return op<"aten::where.self">(inside, self, zeros({}, self.dtype(), self.device())).contiguous();
}

template <Triangle Side>
Tensor triangle_in_place(const Tensor& self, int64_t diagonal) {
  return self.copy_(triangle<Side>(self, diagonal));
}

template <Triangle Side>
Tensor triangle_indices(Call call, const TensorOptions& options) {
  const int64_t rows = call[0].to_int();
  const int64_t columns = call[1].to_int();
  MODELRUN_CHECK(rows >= 0, "row must be non-negative, got {}", rows);
  MODELRUN_CHECK(columns >= 0, "col must be non-negative, got {}", columns);
  const Tensor inside = triangle_mask(Side, rows, columns, call[2].to_int(), options.device_or_default());
  return nonzero_coordinate_rows(inside).to(options.dtype.value_or(DType::Int64));
}

template <Triangle Side>
void register_triangle(std::string_view name) {
  register_op(fmt::format("aten::{}(Tensor self, SymInt diagonal=0) -> Tensor", name), triangle<Side>, kAnyDevice);
  register_op(fmt::format("aten::{}_(Tensor(a!) self, SymInt diagonal=0) -> Tensor(a!)", name), triangle_in_place<Side>,
              kAnyDevice);
  register_factory(fmt::format("aten::{}_indices(int row, int col, int offset=0, *", name), triangle_indices<Side>,
                   {.defaults_to_int64 = true});
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::diag(Tensor self, int diagonal=0) -> Tensor", diag, kAnyDevice);
  register_op("aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor", diag_embed,
              kAnyDevice);
  register_op("aten::diagflat(Tensor self, int offset=0) -> Tensor", diagflat, kAnyDevice);
  register_op("aten::trace(Tensor self) -> Tensor", trace, kAnyDevice);
  register_triangle<Triangle::Lower>("tril");
  register_triangle<Triangle::Upper>("triu");
}

}  // namespace modelrun
