#include "backends/segments.h"

#include <modelrun/tensor_math.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/indexing/indexing.h"
#include "ops/support/host_numbers.h"

namespace modelrun {
namespace {

using OptionalTensor = std::optional<Tensor>;

/// How to combine, and what an empty segment gives.
std::pair<Combine, double> parse_reduction(std::string_view name) {
  if (name == "sum" || name == "mean") return {Combine::Add, 0};
  if (name == "prod") return {Combine::Multiply, 1};
  if (name == "min" || name == "amin") return {Combine::Minimum, INFINITY};
  MODELRUN_CHECK(name == "max" || name == "amax",
                 "reduce argument must be either sum, prod, mean, amax or amin, got {}", name);
  return {Combine::Maximum, -INFINITY};
}

/// A row of bounds for each list of segments.
Tensor segment_bounds(const Tensor& given, bool are_lengths, int64_t lists) {
  check_index_dtype(given, "segment_reduce");
  const Tensor rows = given.to(DType::Int64).reshape({lists, given.size(-1)});
  if (!are_lengths) return rows.contiguous();
  return op<"aten::constant_pad_nd">(op<"aten::cumsum">(rows, 1), Shape{1, 0}).contiguous();
}

Tensor segment_reduce(const Tensor& data, std::string_view reduction, const OptionalTensor& lengths,
                      const OptionalTensor& indices, const OptionalTensor& offsets, int64_t axis, bool is_unsafe,
                      const std::optional<Scalar>& initial) {
  MODELRUN_CHECK(!indices, "segment_reduce(): indices based reduction is not supported yet.");
  MODELRUN_CHECK(lengths || offsets, "segment_reduce(): Either lengths or offsets must be defined.");
  MODELRUN_CHECK(is_floating(data.dtype()), "segment_reduce() is not implemented for {}", data.dtype());
  const auto [combine, identity] = parse_reduction(reduction);
  const Tensor& given = offsets ? *offsets : *lengths;
  axis = wrap_dim(axis, data.dim());
  MODELRUN_CHECK(
      data.dim() >= given.dim() && axis == given.dim() - 1 &&
          given.sizes().slice(0, axis) == data.sizes().slice(0, axis),
      "segment_reduce(): Expected axis to be the last dimension of lengths or offsets, whose other sizes are "
      "the data's, but got axis {}, and sizes {} for data of sizes {}",
      axis, given.sizes(), data.sizes());
  const int64_t lists = data.sizes().slice(0, axis).product();
  const int64_t length = data.size(axis);
  const int64_t width = data.sizes().slice(axis + 1, data.dim()).product();
  const Tensor bounds = segment_bounds(given, !offsets, lists);
  const int64_t count = bounds.size(1) - 1;
  MODELRUN_CHECK(count >= 0, "segment_reduce(): offsets must not be empty");

  const Tensor tables = data.contiguous().reshape({lists, length, width});
  const Tensor out =
      full({lists, count, width}, initial.value_or(identity), promote_types(data.dtype(), DType::Float32));
  for (int64_t list = 0; list < lists; ++list) {
    const std::span<const int64_t> ends = elements_of<const int64_t>(bounds.select(0, list));
    MODELRUN_CHECK(ends.front() >= 0 && std::ranges::is_sorted(ends) && ends.back() <= length,
                   "segment_reduce(): each segment must have a length of at least 0, and lie within the data");
    MODELRUN_CHECK(
        offsets || is_unsafe || ends.back() == length,
        "segment_reduce(): Expected all rows of lengths along axis to sum to data.size(lengths.dim()-1) when "
        "!unsafe.");
    reduce_segments({.table = tables.select(0, list), .bounds = bounds.select(0, list), .combine = combine},
                    out.select(0, list));
  }
  if (reduction == "mean") {
    // The mean of nothing is the initial value, or else 0 / 0.
    const Tensor counts = (bounds.narrow(1, 1, count) - bounds.narrow(1, 0, count)).unsqueeze(2);
    op<"aten::div_.Tensor">(out, initial ? op<"aten::clamp_min">(counts, 1) : counts);
  }
  Shape sizes = data.sizes();
  sizes[axis] = count;
  return out.reshape(sizes).to(data.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? "
      "offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
      segment_reduce);
}

}  // namespace modelrun
