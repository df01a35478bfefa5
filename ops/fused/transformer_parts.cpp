// Operators that stand for sequences which language models write out by hand. Each checks its operands, and when they
// are unusual runs the sequence itself.

#include "backends/backend.h"
#include "backends/normalization.h"
#include "core/dispatch/builtin.h"
#include "ops/pointwise/expression.h"

namespace modelrun {
namespace {

bool is_full_precision(const Tensor& x) { return x.dtype() == DType::Float32 || x.dtype() == DType::Float64; }

/// weight * (x * rsqrt(x.to(statistics_dtype).pow(2).mean(-1, keepdim=True) + epsilon)).to(scaled_dtype)
Tensor scale_by_root_mean_square(const Tensor& x, double epsilon, std::optional<DType> statistics_dtype,
                                 std::optional<DType> scaled_dtype, const std::optional<Tensor>& weight) {
  const DType dtype = x.dtype();
  Tensor scaled;
  if (is_full_precision(x) && statistics_dtype.value_or(dtype) == dtype && x.dim() > 0 && x.numel() > 0 &&
      x.is_contiguous()) {
    const bool takes_weight = weight && scaled_dtype.value_or(dtype) == dtype && weight->dtype() == dtype &&
                              weight->device() == x.device() && weight->sizes() == Shape{x.size(-1)};
    scaled = empty_like(x);
    backend_for(x.device())
        .normalization()
        .normalize_rows({.length = x.size(-1),
                         .centered = false,
                         .epsilon = epsilon,
                         .input = x,
                         .out = scaled,
                         .weight = takes_weight ? weight->contiguous() : Tensor()});
    if (takes_weight) return scaled;
  } else {
    const Tensor squares = op<"aten::pow.Tensor_Scalar">(x.to(statistics_dtype.value_or(dtype)), 2);
    const Tensor mean = op<"aten::mean.dim">(squares, Shape{-1}, true);
    scaled = op<"aten::mul.Tensor">(x, op<"aten::rsqrt">(op<"aten::add.Scalar">(mean, epsilon)));
  }
  if (scaled_dtype) scaled = scaled.to(*scaled_dtype);
  return weight ? op<"aten::mul.Tensor">(*weight, scaled) : scaled;
}

/// x * cosine + cat([-second, first], cat_dim) * sine, where `first` and `second` are x before and from `half` along
/// `dim`.
Tensor rotate_halves(const Tensor& x, const Tensor& cosine, const Tensor& sine, int64_t dim, int64_t half,
                     int64_t cat_dim) {
  const auto is_last = [&](int64_t given) { return given == -1 || given == x.dim() - 1; };
  const auto is_table = [&](const Tensor& table) {
    return table.dtype() == x.dtype() && table.dim() > 0 && table.size(-1) == x.size(-1);
  };
  const bool is_usual = is_full_precision(x) && x.dim() > 0 && is_last(dim) && is_last(cat_dim) && half > 0 &&
                        x.size(-1) - half == half && is_table(cosine) && is_table(sine);
  if (!is_usual) {
    const Tensor second = op<"aten::neg">(op<"aten::slice.Tensor">(x, dim, half));
    const Tensor rotated = op<"aten::cat">(TensorList{second, op<"aten::slice.Tensor">(x, dim, 0, half)}, cat_dim);
    return op<"aten::add.Tensor">(op<"aten::mul.Tensor">(x, cosine), op<"aten::mul.Tensor">(rotated, sine));
  }
  Expression whole(x.dtype());
  for (const Tensor* input : {&x, &cosine, &sine}) whole(*input);
  const Expression::Layout layout = whole.layout();
  Tensor out = empty_strided(layout.sizes, layout.strides, x.dtype(), layout.device);
  const Tensor halves[] = {x.narrow(-1, 0, half), x.narrow(-1, half, half)};
  for (const int64_t side : {0, 1}) {
    const auto part = [&](const Tensor& tensor) { return tensor.narrow(-1, side * half, half); };
    Expression e(x.dtype());
    const Term straight = e(halves[side]) * e(part(cosine));
    const Term crossed = e(halves[1 - side]) * e(part(sine));
    e.evaluate_into(side == 0 ? straight - crossed : straight + crossed, part(out));
  }
  return out;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "modelrun::scale_by_rms(Tensor self, float eps, ScalarType? statistics_dtype, ScalarType? scaled_dtype, "
      "Tensor? weight) -> Tensor",
      scale_by_root_mean_square, kAnyDevice);
  register_op("modelrun::rotate_halves(Tensor self, Tensor cos, Tensor sin, int dim, int half, int cat_dim) -> Tensor",
              rotate_halves, kAnyDevice);
}

}  // namespace modelrun
