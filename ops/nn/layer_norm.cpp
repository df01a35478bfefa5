// Normalisation over the last dimensions: layer norm and RMS norm, alone and after a residual sum.

#include <limits>

#include "backends/backend.h"
#include "backends/normalization.h"
#include "core/dispatch/builtin.h"
#include "ops/nn/norm_parameters.h"

namespace modelrun {
namespace {

Tensor row_parameter(const Value& value, const Shape& normalized, std::string_view name) {
  if (value.is_none()) return {};
  const Tensor& parameter = value.to_tensor();
  MODELRUN_CHECK(
      parameter.sizes() == normalized,
      "Expected {} to be of same shape as normalized_shape, but got {} of shape {} and normalized_shape = {}", name,
      name, parameter.sizes(), normalized);
  return parameter.contiguous();
}

/// A checked normalisation, which its caller may extend before running it.
class RowNorm {
 public:
  /// Only RMS normalisation has a default for `epsilon`.
  RowNorm(bool centered, const Tensor& x, const Value& normalized_shape, const Value& weight, const Value& bias,
          const Value& epsilon) {
    const Shape normalized = normalized_shape.to_shape();
    const size_t rank = x.sizes().size();
    MODELRUN_CHECK(!normalized.empty(), "Expected normalized_shape to be at least 1-dimensional");
    MODELRUN_CHECK(rank >= normalized.size() && x.sizes().slice(rank - normalized.size(), rank) == normalized,
                   "Given normalized_shape={}, expected input with shape [*, {}, but got input of size{}", normalized,
                   normalized.str().substr(1), x.sizes());
    const double machine_epsilon =
        x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
    problem = {.length = normalized.product(),
               .centered = centered,
               .epsilon = epsilon.is_none() ? machine_epsilon : epsilon.to_double(),
               .input = x.contiguous(),
               .weight = row_parameter(weight, normalized, "weight"),
               .bias = row_parameter(bias, normalized, "bias")};
    statistics_dtype = check_norm_parameters(x, {&problem.weight, &problem.bias});
    leading_dims_ = rank - normalized.size();
  }

  /// One number for each row.
  Tensor make_statistic(double when_empty) const {
    Shape sizes = problem.input.sizes();
    std::fill(sizes.begin() + leading_dims_, sizes.end(), 1);
    const Device device = problem.input.device();
    return problem.length == 0 ? full(sizes, when_empty, statistics_dtype, device)
                               : empty(sizes, statistics_dtype, device);
  }

  Tensor run() {
    if (!problem.out.defined()) problem.out = empty_like(problem.input);
    if (problem.input.numel() > 0) backend_for(problem.input.device()).normalization().normalize_rows(problem);
    return problem.out;
  }

  RowNormalization problem;
  DType statistics_dtype;

 private:
  size_t leading_dims_;
};

/// The argument, if a contiguous result may take its place, and otherwise an undefined tensor.
Tensor take_if_dead(Call call, size_t index) {
  if (!call.can_overwrite(index) || !call[index].to_tensor().is_contiguous()) return {};
  const Tensor& dead = call[index].to_tensor();
  dead.storage()->begin_write();
  return dead;
}

void normalize(Call call, bool centered, const Value& bias, const Value& epsilon) {
  Tensor reused = take_if_dead(call, 0);
  RowNorm norm(centered, call[0].to_tensor(), call[1], call[2], bias, epsilon);
  norm.problem.out = std::move(reused);
  call.result() = norm.run();
}

void native_layer_norm(Call call) {
  RowNorm norm(true, call[0].to_tensor(), call[1], call[2], call[3], call[4]);
  norm.problem.mean = norm.make_statistic(0);
  norm.problem.inverse_deviation = norm.make_statistic(std::numeric_limits<double>::quiet_NaN());
  call.result(0) = norm.run();
  call.result(1) = norm.problem.mean;
  call.result(2) = norm.problem.inverse_deviation;
}

/// Half types take the two steps, because their sum is rounded before it is normalised.
bool can_add_while_normalizing(const Value& first, const Value& second) {
  if (!first.is_tensor() || !second.is_tensor()) return false;
  const Tensor& a = first.to_tensor();
  const Tensor& b = second.to_tensor();
  return a.dtype() == b.dtype() && !is_half(a.dtype()) && a.device() == b.device() && a.sizes() == b.sizes() &&
         a.is_contiguous() && b.is_contiguous();
}

void add_and_normalize(Call call) {
  const auto norm_of = [&](const Tensor& x) {
    return RowNorm(call[6].to_bool(), x, call[2], call[3], call[4], call[5]);
  };
  if (!can_add_while_normalizing(call[0], call[1])) {
    Tensor sum = op<"aten::add.Tensor">(call[0], call[1]);
    call.result(0) = norm_of(sum).run();
    call.result(1) = std::move(sum);
    return;
  }
  Tensor sum = take_if_dead(call, 0);
  Tensor out = take_if_dead(call, 1);
  // Both arguments may be one register.
  if (!sum.defined() || sum.is_same(out)) sum = std::exchange(out, Tensor());
  RowNorm norm = norm_of(call[0].to_tensor());
  norm.problem.residual = call[1].to_tensor();
  norm.problem.sum = sum.defined() ? std::move(sum) : empty_like(norm.problem.input);
  norm.problem.out = std::move(out);
  call.result(0) = norm.run();
  call.result(1) = norm.problem.sum;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float "
      "eps=1e-05, bool cudnn_enable=True) -> Tensor",
      [](Call call) { normalize(call, true, call[3], call[4]); }, any_device(Trait::SetsStrides));
  register_op(
      "aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps) "
      "-> (Tensor, Tensor, Tensor)",
      native_layer_norm, kAnyDevice);
  register_op(
      "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor",
      [](Call call) { normalize(call, false, {}, call[3]); }, kAnyDevice);
  register_op(
      "modelrun::add_norm(Tensor self, Tensor other, int[] normalized_shape, Tensor? weight, Tensor? bias, float? "
      "eps, bool centered) -> (Tensor normalized, Tensor sum)",
      add_and_normalize, kAnyDevice);
}

}  // namespace modelrun
