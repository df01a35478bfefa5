// Cross products of vectors of three.
#include <modelrun/tensor_math.h>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

/// For contiguous operands of the same sizes and dtype, on the host.
Tensor cross_in_one_pass(const Tensor& left, const Tensor& right, int64_t dim) {
  Tensor result = empty(left.sizes(), left.dtype());
  const int64_t apart = result.stride(dim);
  dispatch<float, double>(left.dtype(), [&]<class T>() {
    const T *const a = left.data<const T>(), *const b = right.data<const T>();
    T* const out = result.data<T>();
    parallel_for(result.numel() / (3 * apart), grain_for(3 * apart), [&](int64_t begin, int64_t end) {
      for (int64_t first = 3 * apart * begin; first < 3 * apart * end; first += 3 * apart) {
        for (int64_t x = first, y = x + apart, z = y + apart; x < first + apart; ++x, ++y, ++z) {
          out[x] = a[y] * b[z] - a[z] * b[y];
          out[y] = a[z] * b[x] - a[x] * b[z];
          out[z] = a[x] * b[y] - a[y] * b[x];
        }
      }
    });
  });
  return result;
}

Tensor cross(const Tensor& left, const Tensor& right, int64_t dim) {
  MODELRUN_CHECK(left.dim() == right.dim(), "linalg.cross: inputs must have the same number of dimensions.");
  MODELRUN_CHECK(left.size(dim) == 3 && right.size(dim) == 3,
                 "linalg.cross: inputs dimension {} must have length 3. Got {} and {}", dim, left.size(dim),
                 right.size(dim));
  const auto is_plain = [&](const Tensor& x) {
    return x.device().is_cpu() && x.is_contiguous() && x.dtype() == left.dtype() && x.sizes() == left.sizes();
  };
  const bool is_float = left.dtype() == DType::Float32 || left.dtype() == DType::Float64;
  if (is_float && left.numel() > 0 && is_plain(left) && is_plain(right)) return cross_in_one_pass(left, right, dim);
  const auto component = [&](int64_t i, int64_t j) {
    return left.select(dim, i) * right.select(dim, j) - left.select(dim, j) * right.select(dim, i);
  };
  return op<"aten::stack">(TensorList{component(1, 2), component(2, 0), component(0, 1)}, dim);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", cross, kAnyDevice);
  register_op(
      "aten::cross(Tensor self, Tensor other, int? dim=None) -> Tensor",
      [](const Tensor& left, const Tensor& right, std::optional<int64_t> dim) {
        const int64_t first_of_three = std::ranges::find(left.sizes(), 3) - left.sizes().begin();
        MODELRUN_CHECK(dim || first_of_three < left.dim(), "no dimension of size 3 in input");
        return op<"aten::linalg_cross">(left, right, dim.value_or(first_of_three));
      },
      kAnyDevice);
}

}  // namespace modelrun
