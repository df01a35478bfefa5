// The product of a mixture of experts: each run of rows meets its own matrix.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

/// `ends[i]` is one past the last row that `weights[i]` is for. Rows after the last group give zeros.
Tensor multiply_groups(const Tensor& rows, const Tensor& weights, const Tensor& ends) {
  MODELRUN_CHECK(rows.dim() == 2 && weights.dim() == 3 && ends.dim() == 1 && ends.size(0) == weights.size(0) &&
                     rows.size(1) == weights.size(1),
                 "expected rows of [n, k], weights of [groups, k, m] and one offset for each group");
  MODELRUN_CHECK(is_integral(ends.dtype()), "offsets must be integers, not {}", ends.dtype());
  const Tensor host_ends = ends.to(Device()).to(DType::Int64).contiguous();
  Tensor result = zeros({rows.size(0), weights.size(2)}, rows.dtype(), rows.device());
  int64_t start = 0;
  for (int64_t group = 0; group < weights.size(0); ++group) {
    const int64_t end = host_ends.data<const int64_t>()[group];
    MODELRUN_CHECK(start <= end && end <= rows.size(0), "offsets must rise from 0 to at most {}, but {} follows {}",
                   rows.size(0), end, start);
    if (end == start) continue;
    result.narrow(0, start, end - start)
        .copy_(op<"aten::mm">(rows.narrow(0, start, end - start), weights.select(0, group)));
    start = end;
  }
  return result;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None) "
      "-> Tensor",
      [](const Tensor& rows, const Tensor& weights, const std::optional<Tensor>& ends,
         const std::optional<Tensor>& bias, std::optional<DType> dtype) {
        MODELRUN_CHECK(!bias, "Bias not supported yet");
        const Tensor product = ends ? multiply_groups(rows, weights, *ends) : op<"aten::bmm">(rows, weights);
        return product.to(dtype.value_or(product.dtype()));
      },
      kAnyDevice);
  // What Hugging Face's models call instead while they are being exported.
  register_op("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor", multiply_groups,
              kAnyDevice);
}

}  // namespace modelrun
