// Gradients of reductions, scans and softmax.

#include <cmath>
#include <numeric>

#include "core/tensor/layout.h"
#include "ops/gradients/lazy.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

/// The dimensions of the first argument that an operator reduced, read from its `dim`, whatever the overload.
class Reduced {
 public:
  explicit Reduced(const Backward& b) : sizes_(b.sizes(0)), kept_(sizes_) {
    const Value* dim = b.find("dim");
    if (dim != nullptr && !dim->is_none() && !sizes_.empty()) dims_ = dim->to_shape();
    if (dims_.empty()) {
      dims_ = Shape::filled(sizes_.size(), 0);
      std::iota(dims_.begin(), dims_.end(), 0);
    }
    for (const int64_t each : dims_)
      count_ *= std::exchange(kept_[wrap_dim(each, static_cast<int64_t>(sizes_.size()))], 1);
  }

  /// A result or its gradient, repeated over what was reduced.
  Tensor spread(const Tensor& reduced) const { return reduced.reshape(kept_).expand(sizes_); }
  Tensor sum(const Tensor& x) const { return aten("sum.dim_IntList", {x, dims_, true}); }
  double count() const { return static_cast<double>(count_); }

 private:
  Shape sizes_;
  Shape kept_;
  Shape dims_;
  int64_t count_ = 1;
};

/// The first argument at the gradient's precision. It may be complex where the gradient is not.
Tensor input_of(Backward& b) { return b.tensor(0).to(promote_types(b.tensor(0).dtype(), b.grad().dtype())); }

Tensor zero_where(const Tensor& x, const Tensor& condition) { return aten("masked_fill.Scalar", {x, condition, 0}); }

/// Shares the gradient among the elements that equal the result.
Tensor share_among_equals(Backward& b, const Tensor& x, size_t result = 0) {
  const Reduced reduced(b);
  const Tensor is_result = aten("isclose", {x, reduced.spread(b.result(result)), 0.0, 0.0, true});
  return masked(reduced.spread(b.grad(result)) / reduced.sum(is_result), is_result);
}

/// For operators that return values and the indices that they were taken from.
void from_indices(Backward& b) {
  const Shape& sizes = b.sizes(0);
  const int64_t dim = b.find("dim")->to_int();
  const bool was_squeezed = b.result(1).sizes().size() < sizes.size();
  const auto restore = [&](const Tensor& x) { return was_squeezed ? x.unsqueeze(dim) : x; };
  b.set(0, aten("scatter_add",
                {zeros(sizes, b.grad().dtype(), b.grad().device()), dim, restore(b.result(1)), restore(b.grad())}));
}

Tensor sum_from_the_end(const Tensor& x, const Value& dim) {
  return aten("flip", {aten("cumsum", {aten("flip", {x, dim.to_shape()}), dim}), dim.to_shape()});
}

/// A running product in a logarithmic number of steps. It divides by nothing, so all its derivatives hold at zeros.
Tensor running_product(Tensor x, int64_t dim) {
  const int64_t length = x.dim() == 0 ? 1 : x.size(dim);
  for (int64_t gap = 1; gap < length; gap *= 2) {
    const Tensor later = x.narrow(dim, gap, length - gap) * x.narrow(dim, 0, length - gap);
    x = aten("cat", {TensorList{x.narrow(dim, 0, gap), later}, dim});
  }
  return x;
}

/// Whether dividing a product by one factor fails to give that of the others.
bool needs_parts(Backward& b) { return any(is_zero(b.result())); }

void product_of_elements(Backward& b) {
  if (!needs_parts(b)) {
    const Reduced reduced(b);
    return b.set(0, reduced.spread(b.grad()) * conjugate(reduced.spread(b.result()) / operand(b, 0)));
  }
  differentiate_parts(b, [](Arguments a) -> Value {
    const bool is_whole = a.size() == 2 || a[0].to_tensor().dim() == 0;
    const int64_t dim = is_whole ? 0 : a[1].to_int();
    return running_product(is_whole ? a[0].to_tensor().reshape({-1}) : a[0].to_tensor(), dim).select(dim, -1);
  });
}

void cumulative_product(Backward& b) {
  if (needs_parts(b))
    return differentiate_parts(b,
                               [](Arguments a) -> Value { return running_product(a[0].to_tensor(), a[1].to_int()); });
  b.set(0, sum_from_the_end(b.grad() * conjugate(b.result()), b[1]) / conjugate(operand(b, 0)));
}

/// Each input's share of each later output is exp(x - y). The sums over those are formed with a running scale.
void cumulative_log_sum_exp(Backward& b) {
  const Tensor y = b.result();
  const int64_t dim = b[1].to_int();
  const int64_t length = y.dim() == 0 ? 1 : y.size(dim);
  const auto ratio = [](const Tensor& earlier, const Tensor& later) {
    const Tensor is_empty = aten("isneginf", {aten("real", {earlier})});
    return zero_where(aten("exp", {zero_where(earlier - later, is_empty)}), is_empty);
  };
  Tensor total = b.grad();
  for (int64_t gap = 1; gap < length; gap *= 2) {
    const int64_t rest = length - gap;
    const Tensor carried = total.narrow(dim, gap, rest) * ratio(y.narrow(dim, 0, rest), y.narrow(dim, gap, rest));
    total = aten("cat", {TensorList{total.narrow(dim, 0, rest) + carried, total.narrow(dim, rest, gap)}, dim});
  }
  b.set(0, total * ratio(operand(b, 0), y));
}

Tensor variance_slope(Backward& b, const Reduced& reduced) {
  const Value* unbiased = b.find("unbiased");
  const Value* correction = unbiased != nullptr ? unbiased : b.find("correction");
  const Tensor x = input_of(b);
  return (x - reduced.sum(x) / reduced.count()) *
         (2 / std::max(reduced.count() - (correction->is_none() ? 1 : correction->to_double()), 0.0));
}

Formula spread_statistic(bool is_deviation) {
  return [is_deviation](Backward& b) {
    const Reduced reduced(b);
    const Tensor of_variance = is_deviation ? zero_where(b.grad() / (b.result() * 2), is_zero(b.result())) : b.grad();
    const Tensor gradient = b.has_grad(0) ? reduced.spread(of_variance) * variance_slope(b, reduced) : zeros_for(b, 0);
    b.set(0, b.result_count() == 2 ? gradient + reduced.spread(b.grad(1)) / reduced.count() : gradient);
  };
}

void norm(Backward& b, double order) {
  const Tensor x = input_of(b);
  if (order == 0) return b.set(0, zeros_like(x));
  if (std::isinf(order)) return b.set(0, aten("sgn", {x}) * share_among_equals(b, aten("abs", {x})));
  const Reduced reduced(b);
  if (order == 1) return b.set(0, reduced.spread(b.grad()) * aten("sgn", {x}));
  // What is zero is replaced before it is divided by, so that the second derivative is finite too.
  const Tensor vanishes = is_zero(b.result());
  const Tensor length = aten("masked_fill.Scalar", {b.result(), vanishes, 1});
  const Tensor incoming = zero_where(b.grad(), vanishes);
  if (order == 2) return b.set(0, x * reduced.spread(incoming / length));
  const Tensor ratio = aten("abs", {aten("masked_fill.Scalar", {x, is_zero(x), 1})}) / reduced.spread(length);
  b.set(0, reduced.spread(incoming) * aten("sgn", {x}) * aten("pow.Tensor_Scalar", {ratio, order - 1}));
}

void norm_of_order(Backward& b) { norm(b, b[1].is_none() ? 2 : b[1].to_double()); }

/// Takes (matrices, order, dims, keepdim, dtype). The result has no particular shape.
Value matrix_norm(Arguments a) {
  const Tensor x = a[4].is_none() ? a[0].to_tensor() : a[0].to_tensor().to(a[4].to_dtype());
  if (a[1].is_string() && a[1].to_string() == "fro") return aten("linalg_vector_norm", {x, 2, a[2]});
  const Tensor matrices = aten("movedim.intlist", {x, a[2], Shape{-2, -1}});
  if (a[1].is_string()) return aten("sum.dim_IntList", {aten("linalg_svdvals", {matrices}), Shape{-1}});
  const double order = a[1].to_double();
  const Tensor candidates = std::abs(order) == 2
                                ? aten("linalg_svdvals", {matrices})
                                : aten("linalg_vector_norm", {matrices, 1, Shape{std::isinf(order) ? -1 : -2}});
  return aten(order > 0 ? "amax" : "amin", {candidates, Shape{-1}});
}

Tensor sum_along(const Tensor& x, const Value& dim) { return aten("sum.dim_IntList", {x, dim.to_shape(), true}); }

}  // namespace

MODELRUN_GRADIENTS() {
  define({"sum"}, kSavesNothing, [](Backward& b) { b.set(0, Reduced(b).spread(b.grad())); });
  define({"sum_to_size"}, kSavesNothing, [](Backward& b) { b.set(0, b.grad().expand(b.sizes(0))); });
  define({"nansum"}, kSavesArguments,
         [](Backward& b) { b.set(0, zero_where(Reduced(b).spread(b.grad()), aten("isnan", {b[0]}))); });
  define({"mean"}, kSavesNothing, [](Backward& b) {
    const Reduced reduced(b);
    b.set(0, reduced.spread(b.grad() / std::max(reduced.count(), 1.0)));
  });
  define({"nanmean"}, kSavesArguments, [](Backward& b) {
    const Reduced reduced(b);
    const Tensor counts = aten("logical_not", {aten("isnan", {b[0]})});
    b.set(0, reduced.spread(b.grad()) / reduced.sum(counts) * counts);
  });
  define_nonholomorphic({"prod"}, kSavesEverything, product_of_elements);
  define({"amax", "amin", "max.", "min.", "median.", "nanmedian."}, kSavesEverything,
         [](Backward& b) { b.set(0, share_among_equals(b, b.tensor(0))); });
  define({"aminmax"}, kSavesEverything,
         [](Backward& b) { b.set(0, share_among_equals(b, b.tensor(0), 0) + share_among_equals(b, b.tensor(0), 1)); });
  define({"max.dim", "min.dim", "median.dim", "nanmedian.dim", "mode", "sort", "topk", "kthvalue", "cummax", "cummin"},
         kSavesNothing, from_indices);
  define_by_parts({"msort"}, [](Arguments a) { return call_op("aten::sort", {a[0], 0}); });
  define_nonholomorphic({"var", "var_mean"}, kSavesArguments, spread_statistic(false));
  define_nonholomorphic({"std", "std_mean"}, kSavesEverything, spread_statistic(true));
  define_nonholomorphic({"norm", "linalg_vector_norm"}, kSavesEverything, norm_of_order);
  define_nonholomorphic({"frobenius_norm"}, kSavesEverything, [](Backward& b) { norm(b, 2); });
  define_by_parts({"linalg_norm"}, [](Arguments a) {
    // With an order, two dimensions mean a matrix norm, which is another function.
    const size_t dims = a[2].is_none() ? a[0].to_tensor().sizes().size() : a[2].to_shape().size();
    if (a[1].is_none() || (dims == 1 && !a[1].is_string()))
      return call_op("aten::linalg_vector_norm", {a[0], a[1].is_none() ? Value(2) : a[1], a[2], a[3], a[4]});
    return matrix_norm(ValueList{a[0], a[1], a[2].is_none() ? Value(Shape{0, 1}) : a[2], a[3], a[4]});
  });
  define_by_parts({"linalg_matrix_norm"}, matrix_norm);
  define_by_parts({"nuclear_norm"}, [](Arguments a) {
    return matrix_norm(ValueList{a[0], "nuc", a.size() == 3 ? a[1] : Value(Shape{0, 1}), false, Value()});
  });
  define(
      {"quantile", "nanquantile", "cov", "corrcoef", "diff", "gradient", "trapezoid", "trapz", "cumulative_trapezoid"},
      Rule::Kind::Composite);
  define({"logsumexp", "special_logsumexp"}, kSavesEverything, [](Backward& b) {
    const Reduced reduced(b);
    b.set(0, reduced.spread(b.grad()) * aten("exp", {operand(b, 0) - reduced.spread(b.result())}));
  });
  define({"cumsum"}, kSavesNothing, [](Backward& b) { b.set(0, sum_from_the_end(b.grad(), b[1])); });
  define_nonholomorphic({"cumprod"}, kSavesEverything, cumulative_product);
  define({"logcumsumexp"}, kSavesEverything, cumulative_log_sum_exp);
  define({"softmax", "_softmax", "_safe_softmax", "special_softmax"}, kSavesResults, [](Backward& b) {
    b.set(0, (Lazy(b.result()) * (Lazy(b.grad()) - sum_along(b.grad() * b.result(), b[1]))).tensor());
  });
  define({"log_softmax", "_log_softmax", "special_log_softmax"}, kSavesResults, [](Backward& b) {
    b.set(0, (Lazy(b.grad()) - lazy<"aten::exp">(b.result()) * sum_along(b.grad(), b[1])).tensor());
  });
}

}  // namespace modelrun::autograd
