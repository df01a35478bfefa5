// Operators that make a tensor of one value, or of a simple pattern.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/shape/views.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

/// The dtype that a number gives a tensor when the program names none.
DType natural_dtype(const Scalar& value) {
  const DType real = current_context().default_dtype();
  if (value.is_complex()) return promote_types(real, DType::Complex64);
  return value.is_float() ? real : value.dtype();
}

Tensor zeros_strided(const Shape& sizes, const Shape& strides, const TensorOptions& options) {
  Tensor result = empty_strided(sizes, strides, options.dtype_or_default(), options.device_or_default());
  // The gaps too, since as_strided() can reach them.
  result.as_strided({storage_extent(sizes, strides)}, {1}).fill_(0);
  return result;
}

Tensor zeros_permuted(Call call, const TensorOptions& options) {
  const Shape sizes = call[0].to_shape();
  const Shape outermost_first = call[1].to_shape();
  MODELRUN_CHECK(sizes.size() == outermost_first.size() && sizes.size() <= kMaxRank,
                 "Number of dimensions in size does not match the length of the physical_layout; i.e. len(size) = {} "
                 "is not equal to len(physical_layout) = {}",
                 sizes.size(), outermost_first.size());
  distinct_dims(outermost_first, std::ssize(sizes));
  Shape strides = sizes;
  int64_t stride = 1;
  for (size_t place = sizes.size(); place-- > 0;) {
    const int64_t dim = outermost_first[place];
    MODELRUN_CHECK(dim >= 0, "Dimension out of range (expected to be between 0 and {}, but got {})", sizes.size() - 1,
                   dim);
    strides[dim] = std::exchange(stride, checked_mul(stride, std::max<int64_t>(sizes[dim], 1)));
  }
  return zeros_strided(sizes, strides, options);
}

Tensor eye(int64_t rows, int64_t columns, const TensorOptions& options) {
  MODELRUN_CHECK(rows >= 0, "n must be greater or equal to 0, got {}", rows);
  MODELRUN_CHECK(columns >= 0, "m must be greater or equal to 0, got {}", columns);
  Tensor result = options.allocate({rows, columns}).fill_(0);
  diagonal_view(result, 0, 0, 1).fill_(1);
  return result;
}

template <int Fill>
Tensor constant(Call call, const TensorOptions& options) {
  return options.allocate(call[0].to_shape()).fill_(Fill);
}

template <int Fill>
Tensor constant_like(Call call, const TensorOptions& options) {
  return options.allocate_like(call[0].to_tensor()).fill_(Fill);
}

template <int Fill>
Tensor new_constant(Call call, const TensorOptions& options) {
  return options.or_like(call[0].to_tensor()).allocate(call[1].to_shape()).fill_(Fill);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  using Options = const TensorOptions&;
  constexpr FactoryTraits kWithFormat{.has_memory_format = true};

  register_factory("aten::zeros(SymInt[] size, *", constant<0>);
  register_factory("aten::ones(SymInt[] size, *", constant<1>);
  register_factory("aten::full(SymInt[] size, Scalar fill_value, *", [](Call call, Options options) {
    const Scalar value = call[1].to_scalar();
    return options.or_dtype(natural_dtype(value)).allocate(call[0].to_shape()).fill_(value);
  });
  register_factory("aten::scalar_tensor(Scalar s, *",
                   [](Call call, Options options) { return options.allocate({}).fill_(call[0].to_scalar()); });
  register_factory("aten::zeros_like(Tensor self, *", constant_like<0>, kWithFormat);
  register_factory("aten::ones_like(Tensor self, *", constant_like<1>, kWithFormat);
  register_factory(
      "aten::full_like(Tensor self, Scalar fill_value, *",
      [](Call call, Options options) { return options.allocate_like(call[0].to_tensor()).fill_(call[1].to_scalar()); },
      kWithFormat);
  register_factory("aten::new_zeros(Tensor self, SymInt[] size, *", new_constant<0>);
  register_factory("aten::new_ones(Tensor self, SymInt[] size, *", new_constant<1>);
  register_factory("aten::new_full(Tensor self, SymInt[] size, Scalar fill_value, *", [](Call call, Options options) {
    return options.or_like(call[0].to_tensor()).allocate(call[1].to_shape()).fill_(call[2].to_scalar());
  });

  // Memory is recycled between calls, so an uninitialised tensor would show a program other callers' data.
  register_factory("aten::empty.memory_format(SymInt[] size, *", constant<0>, kWithFormat);
  register_factory("aten::empty_like(Tensor self, *", constant_like<0>, kWithFormat);
  register_factory("aten::new_empty(Tensor self, SymInt[] size, *", new_constant<0>);
  register_factory("aten::empty_permuted(SymInt[] size, int[] physical_layout, *", zeros_permuted);
  register_factory("aten::empty_strided(SymInt[] size, SymInt[] stride, *", [](Call call, Options options) {
    return zeros_strided(call[0].to_shape(), call[1].to_shape(), options);
  });
  register_factory("aten::new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *",
                   [](Call call, Options options) {
                     return zeros_strided(call[1].to_shape(), call[2].to_shape(), options.or_like(call[0].to_tensor()));
                   });

  register_factory("aten::eye(SymInt n, *",
                   [](Call call, Options options) { return eye(call[0].to_int(), call[0].to_int(), options); });
  register_factory("aten::eye.m(SymInt n, SymInt m, *",
                   [](Call call, Options options) { return eye(call[0].to_int(), call[1].to_int(), options); });
}

}  // namespace modelrun
