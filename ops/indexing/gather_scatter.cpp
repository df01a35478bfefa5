// Operators that read or write a tensor through one index tensor.

#include "core/base/check.h"
#include "core/base/function_ref.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/overlap.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

void check_long_index(const Tensor& index, std::string_view operation) {
  MODELRUN_CHECK(index.dtype() == DType::Int64, "{}(): Expected a long tensor for index, but got {}", operation,
                 index.dtype());
}

void check_index_is_vector(const Tensor& index, std::string_view operation) {
  MODELRUN_CHECK(index.dim() <= 1, "{}(): Index is supposed to be a vector, but got sizes {}", operation,
                 index.sizes());
}

/// The places that torch.gather reads and torch.scatter writes. A scalar counts as a vector of one.
Picks element_picks(const Tensor& self, int64_t dim, const Tensor& index, std::string_view operation) {
  check_index_dtype(index, operation);
  const Tensor tensor = at_least(self, 1);
  const Tensor positions = at_least(index, 1);
  MODELRUN_CHECK(tensor.dim() == positions.dim(),
                 "Index tensor must have the same number of dimensions as self tensor");
  for (int64_t each = 0; each < tensor.dim(); ++each) {
    MODELRUN_CHECK(each == dim || positions.size(each) <= tensor.size(each),
                   "Size does not match at dimension {} expected index {} to be no larger than self {} apart from "
                   "dimension {}",
                   each, index.sizes(), self.sizes(), dim);
  }
  return Picks::elements(tensor, dim, positions);
}

Picks slice_picks(const Tensor& self, int64_t dim, const Tensor& index, std::string_view operation,
                  bool allows_negative = false) {
  check_index_dtype(index, operation);
  check_index_is_vector(index, operation);
  return Picks::slices(at_least(self, 1), wrap_dim(dim, self.dim()), at_least(index, 1), allows_negative);
}

Tensor gather(const Tensor& self, int64_t dim, const Tensor& index, bool /*sparse_grad*/) {
  dim = wrap_dim(dim, self.dim());
  if (index.numel() == 0) return empty(index.sizes(), self.dtype(), self.device());
  const Tensor result = element_picks(self, dim, index, "gather").read();
  return index.dim() == 0 ? result.reshape({}) : result;
}

Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  MODELRUN_CHECK(self.dim() > 0 || index.numel() == 1,
                 "index_select(): Index to scalar can have only 1 value, got {} value(s)", index.numel());
  const Tensor result = slice_picks(self, dim, index, "index_select").read();
  return self.dim() == 0 ? result.reshape({}) : result;
}

Tensor take(const Tensor& self, const Tensor& index) {
  check_long_index(index, "take");
  return Picks::slices(self.reshape({self.numel()}), 0, index, true).read();
}

Tensor take_along_dim(const Tensor& self, const Tensor& index, std::optional<int64_t> along) {
  check_long_index(index, "take_along_dim");
  if (!along) return gather(self.reshape({self.numel()}), 0, index.reshape({index.numel()}), false);
  MODELRUN_CHECK(self.dim() == index.dim(),
                 "torch.take_along_dim(): input and indices should have the same number of dimensions, but got {} "
                 "dimensions for input, and {} dimensions for indices",
                 self.dim(), index.dim());
  const int64_t dim = wrap_dim(*along, self.dim());
  if (self.dim() == 0) return gather(self, 0, index, false);
  Shape sizes = self.sizes();
  sizes[dim] = index.size(dim);
  sizes = broadcast_sizes(sizes, index.sizes());
  Shape source_sizes = sizes;
  source_sizes[dim] = self.size(dim);
  const Tensor source = self.expand(source_sizes);
  Shape strides = source.strides();
  strides[dim] = 0;
  Picks picks(source, sizes, strides);
  picks.choose(dim, index, true);
  return picks.read();
}

Tensor scalar_for(const Tensor& self, const Scalar& value) { return full({}, value, self.dtype(), self.device()); }

struct Reduction {
  Combine combine = Combine::Assign;
  bool averages = false;
  bool includes_self = true;
};

Reduction parse_reduction(std::string_view name, bool includes_self) {
  if (name == "sum" || name == "mean") return {Combine::Add, name == "mean", includes_self};
  if (name == "prod") return {Combine::Multiply, false, includes_self};
  if (name == "amin" || name == "min") return {Combine::Minimum, false, includes_self};
  MODELRUN_CHECK(name == "amax" || name == "max",
                 "reduce argument must be either sum, prod, mean, amax or amin, got {}", name);
  return {Combine::Maximum, false, includes_self};
}

Reduction parse_legacy_reduction(std::string_view name) {
  MODELRUN_CHECK(name == "add" || name == "multiply", "reduce argument must be either add or multiply.");
  return {name == "add" ? Combine::Add : Combine::Multiply};
}

/// Combines `values` into the places of `self` that `picks` names. For a mean, `counted(start)` returns how many values
/// go to each place, counting from `start`, in sizes that broadcast to self's.
void reduce_into(const Tensor& self, const Picks& picks, const Tensor& values, const Reduction& reduction,
                 FunctionRef<Tensor(int64_t)> counted) {
  check_no_internal_overlap(self);
  if (!reduction.includes_self) {
    // A minimum or maximum may start from any one of its own values.
    const bool is_arithmetic = reduction.combine == Combine::Add || reduction.combine == Combine::Multiply;
    picks.write(is_arithmetic ? scalar_for(self, reduction.combine == Combine::Add ? 0 : 1) : values);
  }
  picks.write(values, reduction.combine);
  if (!reduction.averages) return;
  const Tensor divisors = op<"aten::clamp_min">(counted(reduction.includes_self ? 1 : 0), 1);
  const Value rounding = is_integral(self.dtype()) ? Value("floor") : Value();
  self.copy_(op<"aten::div.Tensor_mode">(self, divisors, rounding));
}

Tensor scatter_with(const Tensor& self, int64_t dim, const Tensor& index, const Value& source,
                    const Reduction& reduction) {
  dim = wrap_dim(dim, self.dim());
  const Tensor given =
      source.is_tensor() ? matching_source(self, source.to_tensor(), "scatter") : scalar_for(self, source.to_scalar());
  if (index.numel() == 0) return self;
  Tensor values = given;
  if (source.is_tensor()) {
    values = at_least(given, 1);
    const Shape sizes = at_least(index, 1).sizes();
    MODELRUN_CHECK(values.sizes().size() == sizes.size(),
                   "Index tensor must have the same number of dimensions as src tensor");
    MODELRUN_CHECK(std::ranges::equal(sizes, values.sizes(), std::less_equal()),
                   "Expected index {} to be no larger than src {}", index.sizes(), given.sizes());
    values = values.as_strided(sizes, values.strides());
  }
  reduce_into(self, element_picks(self, dim, index, "scatter"), values, reduction, [&](int64_t start) {
    // An index that was expanded across a whole dimension counts the same all along it.
    Shape sizes = self.sizes();
    Tensor distinct = index;
    for (int64_t each = 0; each < std::min(self.dim(), index.dim()); ++each) {
      if (each == dim || index.stride(each) != 0 || index.size(each) != sizes[each]) continue;
      sizes[each] = 1;
      distinct = distinct.narrow(each, 0, 1);
    }
    Tensor counts = full(sizes, start, DType::Int64, self.device());
    element_picks(counts, dim, distinct, "scatter").write(scalar_for(counts, 1), Combine::Add);
    return counts;
  });
  return self;
}

Tensor scatter(const Tensor& self, int64_t dim, const Tensor& index, const Value& source) {
  return scatter_with(self, dim, index, source, {});
}

Tensor scatter_add(const Tensor& self, int64_t dim, const Tensor& index, const Value& source) {
  return scatter_with(self, dim, index, source, {Combine::Add});
}

Tensor scatter_legacy(const Tensor& self, int64_t dim, const Tensor& index, const Value& source,
                      std::string_view name) {
  return scatter_with(self, dim, index, source, parse_legacy_reduction(name));
}

Tensor scatter_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Value& source, std::string_view name,
                      bool includes_self) {
  return scatter_with(self, dim, index, source, parse_reduction(name, includes_self));
}

Tensor update_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                     const Reduction& reduction, std::string_view operation) {
  const Tensor values = at_least(source, 1);
  Shape expected = at_least(self, 1).sizes();
  expected[wrap_dim(dim, self.dim())] = index.numel();
  MODELRUN_CHECK(values.sizes() == expected,
                 "{}(): source must have self's sizes, with one slice along dimension {} for each index: expected {}, "
                 "but got {}",
                 operation, dim, expected, source.sizes());
  reduce_into(self, slice_picks(self, dim, index, operation), values, reduction, [&](int64_t start) {
    Shape sizes = Shape::filled(self.dim(), 1);
    if (self.dim() > 0) sizes[wrap_dim(dim, self.dim())] = self.size(dim);
    Tensor counts = full(sizes, start, DType::Int64, self.device());
    slice_picks(counts, dim, index, operation).write(scalar_for(counts, 1), Combine::Add);
    return counts;
  });
  return self;
}

Tensor index_copy(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  check_long_index(index, "index_copy_");
  return update_slices(self, dim, index, matching_source(self, source, "index_copy_"), {}, "index_copy_");
}

Tensor index_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  Tensor values = matching_source(self, source, "index_add_");
  if (alpha.to_complex() != 1.0) values = op<"aten::mul.Tensor">(values, scalar_for(self, alpha));
  return update_slices(self, dim, index, values, {Combine::Add}, "index_add_");
}

Tensor index_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view name,
                    bool includes_self) {
  MODELRUN_CHECK(name == "prod" || name == "mean" || name == "amax" || name == "amin",
                 "index_reduce(): Expected reduce to be one of prod, mean, amax or amin but got {}.", name);
  return update_slices(self, dim, index, matching_source(self, source, "index_reduce_"),
                       parse_reduction(name, includes_self), "index_reduce_");
}

Tensor index_fill(const Tensor& self, int64_t dim, const Tensor& index, const Value& value) {
  check_long_index(index, "index_fill_");
  MODELRUN_CHECK(!value.is_tensor() || value.to_tensor().dim() == 0,
                 "index_fill_ only supports a 0-dimensional value tensor, but got tensor with {} dimension(s).",
                 value.to_tensor().dim());
  const Scalar number = value.is_tensor() ? value.to_tensor().item() : value.to_scalar();
  slice_picks(self, dim, index, "index_fill_", true).write(scalar_for(self, number));
  return self;
}

/// Writes at flat positions, as if `self` were a vector.
void put_flat(const Tensor& self, const Tensor& positions, const Tensor& values, Combine combine) {
  check_no_internal_overlap(self);
  const Tensor dense = self.contiguous();
  Picks::slices(dense.reshape({self.numel()}), 0, positions, true).write(values, combine);
  if (!dense.is_same(self)) self.copy_(dense);
}

Tensor put(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  check_long_index(index, "put_");
  MODELRUN_CHECK(source.numel() == index.numel(),
                 "put_(): Expected source and index to have the same number of elements, but got source.numel() = {}, "
                 "index.numel() = {}",
                 source.numel(), index.numel());
  put_flat(self, index, matching_source(self, source, "put_").reshape(index.sizes()),
           accumulate ? Combine::Add : Combine::Assign);
  return self;
}

Tensor masked_select(const Tensor& self, const Tensor& mask) {
  MODELRUN_CHECK(mask.dtype() == DType::Bool, "masked_select: expected BoolTensor for mask");
  const Shape sizes = broadcast_sizes(self.sizes(), mask.sizes());
  return take(self.expand(sizes), nonzero_positions(mask.expand(sizes)));
}

Tensor masked_scatter_in_place(const Tensor& self, const Tensor& mask, const Tensor& source) {
  MODELRUN_CHECK(mask.dtype() == DType::Bool, "masked_scatter_ only supports boolean masks, but got mask with dtype {}",
                 mask.dtype());
  const Tensor values = matching_source(self, source, "masked_scatter").reshape({source.numel()});
  const Tensor positions = nonzero_positions(mask.expand(self.sizes()));
  MODELRUN_CHECK(positions.numel() <= values.numel(), "Number of elements of source < number of ones in mask");
  put_flat(self, positions, values.narrow(0, 0, positions.numel()), Combine::Assign);
  return self;
}

Tensor masked_scatter(const Tensor& self, const Tensor& mask, const Tensor& source) {
  return masked_scatter_in_place(contiguous_copy(self.expand(broadcast_sizes(self.sizes(), mask.sizes()))), mask,
                                 source);
}

/// Registers `name(self, dim, index, rest)` in both forms.
void register_indexed_update(std::string_view name, std::string_view rest, const Kernel& kernel) {
  register_update(fmt::format("aten::{}(Tensor(a!) self, int dim, Tensor index, {}) -> Tensor(a!)", name, rest),
                  kernel);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor", gather,
              kAnyDevice);
  register_op("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", index_select, kAnyDevice);
  register_op("aten::take(Tensor self, Tensor index) -> Tensor", take, kAnyDevice);
  register_op("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim, kAnyDevice);
  register_op("aten::masked_select(Tensor self, Tensor mask) -> Tensor", masked_select, kAnyDevice);

  register_indexed_update("scatter_.src", "Tensor src", scatter);
  register_indexed_update("scatter_.value", "Scalar value", scatter);
  register_indexed_update("scatter_.reduce", "Tensor src, *, str reduce", scatter_legacy);
  register_indexed_update("scatter_.value_reduce", "Scalar value, *, str reduce", scatter_legacy);
  register_indexed_update("scatter_add_", "Tensor src", scatter_add);
  register_indexed_update("scatter_reduce_.two", "Tensor src, str reduce, *, bool include_self=True", scatter_reduce);
  register_indexed_update("index_copy_", "Tensor source", index_copy);
  register_indexed_update("index_add_", "Tensor source, *, Scalar alpha=1", index_add);
  register_indexed_update("index_reduce_", "Tensor source, str reduce, *, bool include_self=True", index_reduce);
  register_indexed_update("index_fill_.int_Scalar", "Scalar value", index_fill);
  register_indexed_update("index_fill_.int_Tensor", "Tensor value", index_fill);
  register_update("aten::put_(Tensor(a!) self, Tensor index, Tensor source, bool accumulate=False) -> Tensor(a!)", put);
  register_op("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", masked_scatter, kAnyDevice);
  register_op("aten::masked_scatter_(Tensor(a!) self, Tensor mask, Tensor source) -> Tensor(a!)",
              masked_scatter_in_place, kAnyDevice);
}

}  // namespace modelrun
