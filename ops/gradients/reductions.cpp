// Gradients of reductions, scans and softmax.

#include <cmath>
#include <numeric>

#include "core/tensor/layout.h"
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

Tensor is_zero(const Tensor& x) { return aten("eq.Scalar", {x, 0}); }

Tensor zero_where(const Tensor& x, const Tensor& condition) { return aten("masked_fill.Scalar", {x, condition, 0}); }

/// Shares the gradient among the elements that equal the result.
Tensor share_among_equals(Backward& b, const Tensor& x) {
  const Reduced reduced(b);
  const Tensor is_result = aten("isclose", {x, reduced.spread(b.result()), 0.0, 0.0, true});
  return masked(reduced.spread(b.grad()) / reduced.sum(is_result), is_result);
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

void product(Backward& b) {
  const Reduced reduced(b);
  const Tensor x = operand(b, 0);
  // The product of the others: with a zero among them it is 0, and otherwise that of the nonzero ones but this.
  const Tensor nonzero = aten("masked_fill.Scalar", {x, is_zero(x), 1});
  const Value* dim = b.find("dim");
  const Tensor all = dim != nullptr ? aten("prod.dim_int", {nonzero, *dim}) : aten("prod", {nonzero});
  const Tensor other_zeros = reduced.sum(is_zero(x)) - is_zero(x).to(DType::Int64);
  b.set(0, masked(reduced.spread(b.grad() * all) / nonzero, is_zero(other_zeros)));
}

Tensor variance_slope(Backward& b, const Reduced& reduced) {
  const Value* unbiased = b.find("unbiased");
  const Value* correction = unbiased != nullptr ? unbiased : b.find("correction");
  const Tensor x = operand(b, 0);
  return (x - reduced.sum(x) / reduced.count()) *
         (2 / (reduced.count() - (correction->is_none() ? 1 : correction->to_double())));
}

Formula spread_statistic(bool is_deviation) {
  return [is_deviation](Backward& b) {
    const Reduced reduced(b);
    const Tensor of_variance = is_deviation ? zero_where(b.grad() / (b.result() * 2), is_zero(b.result())) : b.grad();
    const Tensor gradient = reduced.spread(of_variance) * variance_slope(b, reduced);
    b.set(0, b.result_count() == 2 ? gradient + reduced.spread(b.grad(1)) / reduced.count() : gradient);
  };
}

void norm(Backward& b, double order) {
  const Tensor x = operand(b, 0);
  if (order == 0) return b.set(0, zeros_like(x));
  if (std::isinf(order)) return b.set(0, aten("sign", {x}) * share_among_equals(b, aten("abs", {x})));
  const Reduced reduced(b);
  const Tensor ratio = aten("abs", {x}) / reduced.spread(b.result());
  const Tensor slope = zero_where(aten("sign", {x}) * aten("pow.Tensor_Scalar", {ratio, order - 1}), is_zero(x));
  b.set(0, reduced.spread(b.grad()) * slope);
}

void norm_of_order(Backward& b) { norm(b, b[1].is_none() ? 2 : b[1].to_double()); }

Tensor sum_along(const Tensor& x, const Value& dim) { return aten("sum.dim_IntList", {x, dim.to_shape(), true}); }

}  // namespace

MODELRUN_GRADIENTS() {
  define({"sum"}, [](Backward& b) { b.set(0, Reduced(b).spread(b.grad())); });
  define({"sum_to_size"}, [](Backward& b) { b.set(0, b.grad().expand(b.sizes(0))); });
  define({"nansum"}, [](Backward& b) { b.set(0, zero_where(Reduced(b).spread(b.grad()), aten("isnan", {b[0]}))); });
  define({"mean"}, [](Backward& b) {
    const Reduced reduced(b);
    b.set(0, reduced.spread(b.grad() / reduced.count()));
  });
  define({"prod"}, product);
  define({"amax", "amin", "max.", "min.", "median."},
         [](Backward& b) { b.set(0, share_among_equals(b, b.tensor(0))); });
  define({"max.dim", "min.dim", "median.dim", "sort", "topk", "kthvalue", "cummax", "cummin"}, from_indices);
  define({"var", "var_mean"}, spread_statistic(false));
  define({"std", "std_mean"}, spread_statistic(true));
  define({"norm", "linalg_vector_norm"}, norm_of_order);
  define({"frobenius_norm"}, [](Backward& b) { norm(b, 2); });
  define({"linalg_norm"}, [](Backward& b) {
    // With an order, two dimensions mean a matrix norm, which is another function.
    const size_t dims = b[2].is_none() ? b.sizes(0).size() : b[2].to_shape().size();
    if (b[1].is_none() || dims == 1) norm_of_order(b);
  });
  define({"logsumexp"}, [](Backward& b) {
    const Reduced reduced(b);
    b.set(0, reduced.spread(b.grad()) * aten("exp", {operand(b, 0) - reduced.spread(b.result())}));
  });
  define({"cumsum"}, [](Backward& b) {
    const Shape dim = b[1].to_shape();
    b.set(0, aten("flip", {aten("cumsum", {aten("flip", {b.grad(), dim}), b[1]}), dim}));
  });
  define({"softmax", "_softmax", "_safe_softmax", "special_softmax"},
         [](Backward& b) { b.set(0, b.result() * (b.grad() - sum_along(b.grad() * b.result(), b[1]))); });
  define({"log_softmax", "_log_softmax"},
         [](Backward& b) { b.set(0, b.grad() - aten("exp", {b.result()}) * sum_along(b.grad(), b[1])); });
}

}  // namespace modelrun::autograd
