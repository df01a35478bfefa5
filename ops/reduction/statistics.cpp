// Variances, norms and log-sum-exp: reductions with pointwise work before or after.

#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/pointwise/expression.h"
#include "ops/reduction/reduction_plan.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

using Dims = std::optional<Shape>;
using OptionalDType = std::optional<DType>;
using OptionalScalar = std::optional<Scalar>;

Moments complex_moments(const Tensor& x, DimensionSet dims, double correction) {
  const Moments real = moments({op<"aten::real">(x), dims}, correction);
  const Moments imaginary = moments({op<"aten::imag">(x), dims}, correction);
  return {op<"aten::complex">(real.mean, imaginary.mean), op<"aten::add.Tensor">(real.variance, imaginary.variance)};
}

/// var, std, var_mean or std_mean.
struct Spread {
  bool takes_root;
  bool gives_mean;

  void run(Call call, const Value& dims, double correction, bool keepdim) const {
    const Tensor& x = call[0].to_tensor();
    MODELRUN_CHECK(is_floating(x.dtype()) || is_complex(x.dtype()),
                   "std and var only support floating point and complex dtypes");
    const DimensionSet reduced = reduced_dimensions(dims.is_none() ? Dims() : dims.to_shape(), x.dim());
    const ReductionPlan plan(x, reduced);
    const auto [mean, variance] =
        is_complex(x.dtype()) ? complex_moments(x, reduced, correction) : moments(plan, correction);
    const DType dtype = real_dtype(x.dtype());
    Tensor spread = plan.finish(takes_root ? map_elements(Math::Sqrt, variance, dtype) : variance.to(dtype), keepdim);
    if (gives_mean) call.result(1) = plan.finish(mean.to(x.dtype()), keepdim);
    call.result() = std::move(spread);
  }
};

void register_spread(std::string_view name, Spread spread) {
  const auto schema = [&](std::string_view overload) {
    return fmt::format("aten::{}{} -> {}", name, overload, spread.gives_mean ? "(Tensor, Tensor)" : "Tensor");
  };
  register_op(
      schema("(Tensor self, bool unbiased=True)"),
      [spread](Call call) { spread.run(call, {}, call[1].to_double(), false); }, kAnyDevice);
  register_op(
      schema(".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)"),
      [spread](Call call) { spread.run(call, call[1], call[2].to_double(), call[3].to_bool()); }, kAnyDevice);
  register_op(
      schema(".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)"),
      [spread](Call call) {
        spread.run(call, call[1], call[2].is_none() ? 1 : call[2].to_double(), call[3].to_bool());
      },
      kAnyDevice);
}

/// Evaluates into a tensor that is laid out as the plan's input, and reduces that.
Tensor reduce_term(const ReductionPlan& plan, Reduction reduction, Term term, DType dtype) {
  const Tensor values = empty_like(plan.input(), dtype);
  term.expression->evaluate_into(term, values);
  return plan.reduce(reduction, values, dtype);
}

Tensor norm_of_reals(const ReductionPlan& plan, double order) {
  const DType dtype = plan.input().dtype();
  const DType compute = compute_dtype(dtype);
  if (order == 2) return map_elements(Math::Sqrt, plan.reduce(Reduction::SumOfSquares, compute), dtype);

  Expression each(dtype);
  const Term size = apply(Math::Abs, each(plan.input()));
  if (std::isinf(order)) return reduce_term(plan, order > 0 ? Reduction::Maximum : Reduction::Minimum, size, dtype);
  if (order == 1) return reduce_term(plan, Reduction::Sum, size, dtype);
  if (order == 0) return reduce_term(plan, Reduction::Sum, apply(Math::NotEqual, size, Scalar(0)), dtype);
  Expression root(dtype);
  const Term total = root(reduce_term(plan, Reduction::Sum, apply(Math::Power, size, Scalar(order)), compute));
  return root.evaluate(apply(Math::Power, total, Scalar(1 / order)), dtype);
}

Tensor vector_norm(const Tensor& x, const Scalar& given_order, const Dims& dims, bool keepdim, OptionalDType given) {
  const DType dtype = given.value_or(x.dtype());
  MODELRUN_CHECK(is_floating(x.dtype()) || is_complex(x.dtype()),
                 "linalg.vector_norm: Expected a floating point or complex tensor as input. Got {}", x.dtype());
  MODELRUN_CHECK(is_complex(dtype) == is_complex(x.dtype()) && promote_types(x.dtype(), dtype) == dtype,
                 "linalg.vector_norm: the dtype of the input ({}) should be convertible without narrowing to the "
                 "specified dtype ({})",
                 x.dtype(), dtype);
  MODELRUN_CHECK(!given_order.is_complex(), "linalg.vector_norm: Expected a non-complex scalar as the order of norm.");
  const double order = given_order.to_double();
  const ReductionPlan plan(is_complex(dtype) ? map_elements(Math::Abs, x, real_dtype(dtype)) : x.to(dtype),
                           reduced_dimensions(dims, x.dim()));
  if (order < 0 || std::isinf(order)) plan.check_not_empty("linalg.vector_norm");
  return plan.finish(norm_of_reals(plan, order), keepdim);
}

Tensor norm(const Tensor& x, const OptionalScalar& order, const Dims& dims, bool keepdim, OptionalDType dtype) {
  return vector_norm(x, order.value_or(2), dims, keepdim, dtype);
}

/// The greatest of no norms is 0.
Tensor reduce_norms(const Tensor& norms, Reduction reduction, const Shape& dims, bool keepdim) {
  const ReductionPlan plan(norms, listed_dimensions(dims, norms.dim()));
  if (reduction == Reduction::Minimum) plan.check_not_empty("linalg.norm");
  return plan.finish(plan.reduce(norms.numel() == 0 ? Reduction::Sum : reduction, norms.dtype()), keepdim);
}

/// Reduces the singular values of the matrices that lie along `dims`.
Tensor spectral_norm(const Tensor& x, Reduction reduction, const Shape& dims, bool keepdim, OptionalDType dtype) {
  const Tensor matrices = op<"aten::movedim.intlist">(x.to(dtype.value_or(x.dtype())), dims, Shape{-2, -1});
  const Tensor values =
      op<"aten::movedim.intlist">(op<"aten::linalg_svdvals">(matrices).unsqueeze(-1), Shape{-2, -1}, dims);
  return reduce_norms(values, reduction, dims, keepdim);
}

Tensor matrix_norm(const Tensor& x, const Scalar& given_order, const Shape& dims, bool keepdim, OptionalDType dtype) {
  const double order = given_order.to_double();
  MODELRUN_CHECK(dims.size() == 2, "linalg.norm: a matrix norm needs 2 dimensions");
  if (std::abs(order) == 2)
    return spectral_norm(x, order > 0 ? Reduction::Maximum : Reduction::Minimum, dims, keepdim, dtype);
  MODELRUN_CHECK(std::abs(order) == 1 || std::isinf(order), "linalg.norm: the matrix norm of order {} is not supported",
                 order);
  return reduce_norms(vector_norm(x, 1, Shape{dims[std::isinf(order) ? 1 : 0]}, true, dtype),
                      order > 0 ? Reduction::Maximum : Reduction::Minimum, dims, keepdim);
}

Tensor linalg_norm(const Tensor& x, const OptionalScalar& order, const Dims& dims, bool keepdim, OptionalDType dtype) {
  const int64_t rank = dims ? static_cast<int64_t>(dims->size()) : x.dim();
  MODELRUN_CHECK(rank == 1 || rank == 2 || (!dims && !order), "linalg.norm: expected 1 or 2 dimensions, but got {}",
                 rank);
  if (order && rank == 2) return matrix_norm(x, *order, dims.value_or(Shape{0, 1}), keepdim, dtype);
  return norm(x, order, dims, keepdim, dtype);
}

Tensor named_matrix_norm(const Tensor& x, const std::string& name, const Dims& dims, bool keepdim,
                         OptionalDType dtype) {
  MODELRUN_CHECK(name == "fro" || name == "nuc", "linalg.norm: the matrix norm '{}' is not supported", name);
  MODELRUN_CHECK((dims ? dims->size() : x.sizes().size()) == 2, "linalg.norm: a matrix norm needs 2 dimensions");
  if (name == "nuc") return spectral_norm(x, Reduction::Sum, dims.value_or(Shape{0, 1}), keepdim, dtype);
  return norm(x, {}, dims, keepdim, dtype);
}

Tensor norm_except_dim(const Tensor& x, int64_t order, int64_t dim) {
  if (dim == -1) return norm(x, order, {}, false, {});
  const ReductionPlan plan(x, ~listed_dimensions({dim}, x.dim()));
  MODELRUN_CHECK(is_floating(x.dtype()), "norm(): input dtype should be floating point. Got {} instead.", x.dtype());
  return plan.finish(norm_of_reals(plan, static_cast<double>(order)), true);
}

Tensor renorm(const Tensor& x, const Scalar& order, int64_t dim, const Scalar& limit) {
  MODELRUN_CHECK(order.to_double() > 0, "renorm: non-positive-norm not supported");
  MODELRUN_CHECK(limit.to_double() >= 0, "renorm: expected maxnorm to be >= 0 but got {}", limit.to_double());
  MODELRUN_CHECK(x.dim() > 1, "renorm: input needs at least 2 dimensions, got {} dimensions", x.dim());
  Shape others;
  for (int64_t each = 0; each < x.dim(); ++each) {
    if (each != wrap_dim(dim, x.dim())) others.push_back(each);
  }
  const Tensor norms = vector_norm(x, order, others, true, {});
  Expression e(norms.dtype());
  const Term size = e(norms);
  const Term scale =
      apply(Math::Select, apply(Math::Less, e(limit), size), limit.to_double() / (size + 1e-7), Scalar(1));
  return op<"aten::mul.Tensor">(x, e.evaluate(scale, norms.dtype())).contiguous();
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double epsilon) {
  ResultType type;
  type.add(a);
  type.add(b);
  const DType dtype = type.dtype();
  MODELRUN_CHECK(is_floating(dtype), "expected common dtype to be floating point, yet common dtype is {}", dtype);
  MODELRUN_CHECK(epsilon >= 0, "eps must be non-negative, got: {}", epsilon);
  const Shape sizes = broadcast_sizes(a.sizes(), b.sizes());
  Expression e(dtype);
  const auto direction = [&](const Tensor& given) {
    const Tensor x = given.to(dtype).expand(sizes);
    return e(Tensor(x)) / apply(Math::Maximum, e(vector_norm(x, 2, Shape{dim}, true, {})), Scalar(epsilon));
  };
  return op<"aten::sum.dim_IntList">(e.evaluate(direction(a) * direction(b), dtype), Shape{dim});
}

Tensor log_sum_exp(const Tensor& x, const Shape& dims, bool keepdim) {
  MODELRUN_CHECK(!is_complex(x.dtype()), "logsumexp is not implemented for {}", x.dtype());
  const DType dtype = at_least_floating(x.dtype());
  const DType compute = compute_dtype(dtype);
  const ReductionPlan plan(x.to(compute), reduced_dimensions(dims, x.dim()));
  // Subtracting an infinite peak would give NaN.
  const Tensor peak = plan.reduce(Reduction::Maximum, compute);
  op<"aten::nan_to_num_">(peak, NAN, 0.0, 0.0);
  Expression each(compute);
  const Tensor total = reduce_term(plan, Reduction::Sum, apply(Math::Exp, each(plan.input()) - each(peak)), compute);
  Expression e(compute);
  return plan.finish(e.evaluate(apply(Math::Log, e(total)) + e(peak), dtype), keepdim);
}

void register_norms() {
  register_op(
      "aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, ScalarType? "
      "dtype=None) -> Tensor",
      vector_norm, kAnyDevice);
  register_op(
      "aten::linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? "
      "dtype=None) -> Tensor",
      linalg_norm, kAnyDevice);
  constexpr std::string_view kRest = "bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
  register_op(fmt::format("aten::linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, {}", kRest),
              named_matrix_norm, kAnyDevice);
  register_op(fmt::format("aten::linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], {}", kRest),
              matrix_norm, kAnyDevice);
  register_op(
      fmt::format("aten::linalg_matrix_norm.str_ord(Tensor self, str ord=\"fro\", int[] dim=[-2, -1], {}", kRest),
      [](const Tensor& x, const std::string& name, const Shape& dims, bool keepdim, OptionalDType dtype) {
        return named_matrix_norm(x, name, dims, keepdim, dtype);
      },
      kAnyDevice);
  register_op(
      "aten::norm.Scalar(Tensor self, Scalar p=2) -> Tensor",
      [](const Tensor& x, const Scalar& order) { return norm(x, order, {}, false, {}); }, kAnyDevice);
  register_op(
      "aten::norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype) -> Tensor",
      [](const Tensor& x, const OptionalScalar& order, DType dtype) { return norm(x.to(dtype), order, {}, false, {}); },
      kAnyDevice);
  register_op(
      "aten::norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
      [](const Tensor& x, const OptionalScalar& order, const Shape& dims, bool keepdim) {
        return norm(x, order, dims, keepdim, {});
      },
      kAnyDevice);
  register_op(
      "aten::norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, ScalarType dtype) -> Tensor",
      [](const Tensor& x, const OptionalScalar& order, const Shape& dims, bool keepdim, DType dtype) {
        return norm(x.to(dtype), order, dims, keepdim, {});
      },
      kAnyDevice);
  register_op(
      "aten::frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
      [](const Tensor& x, const Shape& dims, bool keepdim) { return norm(x, {}, dims, keepdim, {}); }, kAnyDevice);
  register_op(
      "aten::dist(Tensor self, Tensor other, Scalar p=2) -> Tensor",
      [](const Tensor& a, const Tensor& b, const Scalar& order) {
        return norm(op<"aten::sub.Tensor">(a, b), order, {}, false, {});
      },
      kAnyDevice);
  register_op("aten::norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor", norm_except_dim, kAnyDevice);
  register_op(
      "aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
      [](const Tensor& direction, const Tensor& size, int64_t dim) {
        return op<"aten::mul.Tensor">(direction, op<"aten::div.Tensor">(size, norm_except_dim(direction, 2, dim)));
      },
      kAnyDevice);
  register_op("aten::renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", renorm, kAnyDevice);
  register_op(
      "aten::renorm_(Tensor(a!) self, Scalar p, int dim, Scalar maxnorm) -> Tensor(a!)",
      [](const Tensor& x, const Scalar& order, int64_t dim, const Scalar& limit) {
        return Tensor(x.copy_(renorm(x, order, dim, limit)));
      },
      kAnyDevice);
  register_op("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor", cosine_similarity,
              kAnyDevice);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_spread("var", {.takes_root = false, .gives_mean = false});
  register_spread("std", {.takes_root = true, .gives_mean = false});
  register_spread("var_mean", {.takes_root = false, .gives_mean = true});
  register_spread("std_mean", {.takes_root = true, .gives_mean = true});
  register_norms();
  register_op("aten::special_logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", log_sum_exp,
              kAnyDevice);
  register_op("aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", log_sum_exp, kAnyDevice);
}

}  // namespace modelrun
