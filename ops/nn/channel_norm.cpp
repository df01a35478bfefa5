// Batch, instance and group normalisation. Each finds a scale and a shift for every channel, and applies them in one
// elementwise pass, so a channels-last input stays channels-last.

#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/nn/norm_parameters.h"
#include "ops/pointwise/expression.h"
#include "ops/reduction/reduction_plan.h"

namespace modelrun {
namespace {

struct Normalized {
  Tensor output;
  Tensor mean;
  Tensor inverse_deviation;
};

/// The input, with the optional tensors that have one number for each channel.
struct ChannelNorm {
  ChannelNorm(const Value& input, const Value& scale, const Value& shift, const Value& mean = {},
              const Value& variance = {})
      : x(input.to_tensor()),
        weight(per_channel(scale, "weight")),
        bias(per_channel(shift, "bias")),
        running_mean(per_channel(mean, "running_mean")),
        running_variance(per_channel(variance, "running_var")),
        statistics_dtype(check_norm_parameters(x, {&weight, &bias, &running_mean, &running_variance})),
        compute(compute_dtype(x.dtype())) {}

  /// Views a parameter as [1, C, 1, ...].
  Tensor per_channel(const Value& value, std::string_view name) const {
    MODELRUN_CHECK(x.dim() >= 2, "Expected at least 2 dimensions for input tensor but received {}", x.dim());
    if (value.is_none()) return {};
    const Tensor& parameter = value.to_tensor();
    MODELRUN_CHECK(parameter.numel() == x.size(1), "{} should contain {} elements not {}", name, x.size(1),
                   parameter.numel());
    Shape sizes = Shape::filled(x.dim(), 1);
    sizes[1] = x.size(1);
    return parameter.reshape(sizes);
  }

  Tensor inverse_deviation(const Tensor& variance, double epsilon) const {
    Expression e(compute);
    return e.evaluate(apply(Math::Rsqrt, e(variance) + epsilon), compute);
  }

  /// The statistics broadcast to the input.
  Tensor normalize(const Tensor& mean, const Tensor& inverse) const {
    Expression scaling(compute);
    const Tensor scale = weight.defined() ? scaling.evaluate(scaling(inverse) * scaling(weight), compute) : inverse;
    Expression shifting(compute);
    const Term offset = bias.defined() ? shifting(bias) : shifting(Scalar(0));
    const Tensor shift = shifting.evaluate(offset - shifting(mean) * shifting(scale), compute);

    const bool channels_last = x.dim() >= 4 && !x.is_contiguous() && x.stride(1) == 1;
    Tensor out =
        empty_strided(x.sizes(), channels_last ? channels_last_strides(x.sizes()) : contiguous_strides(x.sizes()),
                      x.dtype(), x.device());
    Expression e(compute);
    e.evaluate_into(apply(Math::MultiplyAdd, e(x), e(scale), e(shift)), out);
    return out;
  }

  Tensor normalize_by_running_statistics(double epsilon) const {
    MODELRUN_CHECK(running_mean.defined() && running_variance.defined(),
                   "running_mean and running_var must be defined in evaluation mode");
    return normalize(running_mean, inverse_deviation(running_variance, epsilon));
  }

  /// Takes statistics over all dimensions but the `kept` ones, and moves the running statistics towards them.
  Normalized normalize_by_own_statistics(const Shape& kept, double momentum, double epsilon) const {
    const ReductionPlan plan(x, ~listed_dimensions(kept, x.dim()));
    const auto [mean, variance] = moments(plan);
    const auto count = static_cast<double>(plan.length());
    const auto track = [&](const Tensor& running, const Tensor& observed, double factor) {
      if (!running.defined() || x.numel() == 0) return;
      Expression e(compute);
      const Term average = e(op<"aten::mean.dim">(observed, Shape{0}, true));
      running.copy_(e.evaluate(e(running) * (1 - momentum) + average * (momentum * factor), compute));
    };
    track(running_mean, mean, 1);
    track(running_variance, variance, count / (count - 1));
    const Tensor inverse = inverse_deviation(variance, epsilon);
    return {normalize(mean, inverse), mean, inverse};
  }

  Tensor x;
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_variance;
  DType statistics_dtype;
  DType compute;
};

/// Fills as many results as the overload has: the output, the saved statistics, and cuDNN's workspace.
void batch_norm(Call call, const ChannelNorm& norm, bool training, const Value& momentum, const Value& epsilon) {
  const Device device = norm.x.device();
  Normalized result;
  if (training) {
    result = norm.normalize_by_own_statistics({1}, momentum.to_double(), epsilon.to_double());
  } else {
    result.output = norm.normalize_by_running_statistics(epsilon.to_double());
  }
  call.result() = std::move(result.output);
  if (call.result_count() == 1) return;
  const auto saved = [&](const Tensor& statistic) {
    return training ? statistic.reshape({norm.x.size(1)}).to(norm.statistics_dtype)
                    : empty({0}, norm.statistics_dtype, device);
  };
  call.result(1) = saved(result.mean);
  call.result(2) = saved(result.inverse_deviation);
  if (call.result_count() > 3) call.result(3) = empty({0}, DType::UInt8, device);
}

void batch_norm_in_either_mode(Call call) {
  // PyTorch looks at nothing else when aten::batch_norm itself is given no elements.
  if (call.result_count() == 1 && call[0].to_tensor().numel() == 0) {
    call.result() = call[0].to_tensor().clone();
    return;
  }
  batch_norm(call, {call[0], call[1], call[2], call[3], call[4]}, call[5].to_bool(), call[6], call[7]);
}

void batch_norm_in_evaluation(Call call) {
  batch_norm(call, {call[0], call[1], call[2], call[3], call[4]}, false, call[5], call[6]);
}

void instance_norm(Call call) {
  const ChannelNorm norm(call[0], call[1], call[2], call[3], call[4]);
  const double epsilon = call[7].to_double();
  call.result() = call[5].to_bool() ? norm.normalize_by_own_statistics({0, 1}, call[6].to_double(), epsilon).output
                                    : norm.normalize_by_running_statistics(epsilon);
}

/// As [batch, groups, 1].
Moments group_moments(const Tensor& x, const Shape& grouped) {
  if (x.is_contiguous()) {
    const int64_t length = x.sizes().slice(2, x.dim()).product() * grouped[2];
    return moments({x.reshape({grouped[0], grouped[1], length}), listed_dimensions({2}, 3)});
  }
  // A group's variance is the mean of its channels' variances plus the variance of their means.
  const Moments channel = moments({x, ~listed_dimensions({0, 1}, x.dim())});
  const Moments between = moments({channel.mean.reshape(grouped), listed_dimensions({2}, 3)});
  const Tensor within = op<"aten::mean.dim">(channel.variance.reshape(grouped), Shape{2}, true);
  return {between.mean, op<"aten::add.Tensor">(within, between.variance)};
}

Normalized group_norm(const ChannelNorm& norm, int64_t groups, double epsilon) {
  const Tensor& x = norm.x;
  MODELRUN_CHECK(groups > 0, "Expected num groups to be greater than 0, got {}", groups);
  MODELRUN_CHECK(x.size(1) % groups == 0,
                 "Expected number of channels in input to be divisible by num_groups, but got input of shape {} and "
                 "num_groups={}",
                 x.sizes(), groups);
  const Shape grouped{x.size(0), groups, x.size(1) / groups};
  const auto [mean, variance] = group_moments(x, grouped);
  const Tensor inverse = norm.inverse_deviation(variance, epsilon);
  Shape sizes = Shape::filled(x.dim(), 1);
  std::copy_n(x.sizes().begin(), 2, sizes.begin());
  const auto per_channel = [&](const Tensor& statistic) { return statistic.expand(grouped).reshape(sizes); };
  return {norm.normalize(per_channel(mean), per_channel(inverse)), mean, inverse};
}

void native_group_norm(Call call) {
  const ChannelNorm norm(call[0], call[1], call[2]);
  const Shape declared{call[3].to_int(), call[4].to_int(), call[5].to_int()};
  MODELRUN_CHECK(declared[0] == norm.x.size(0) && declared[1] == norm.x.size(1) && declared.product() == norm.x.numel(),
                 "N, C and HxW are {}, but the input has shape {}", declared, norm.x.sizes());
  const int64_t groups = call[6].to_int();
  const Normalized result = group_norm(norm, groups, call[7].to_double());
  call.result(0) = result.output;
  call.result(1) = result.mean.reshape({declared[0], groups}).to(norm.statistics_dtype);
  call.result(2) = result.inverse_deviation.reshape({declared[0], groups}).to(norm.statistics_dtype);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  const auto define = [](std::string_view name, std::string_view rest, void (*kernel)(Call)) {
    register_op(fmt::format("aten::{}(Tensor input, Tensor? weight, Tensor? bias, {}", name, rest), kernel,
                any_device(Trait::KeepsDtype));
  };
  define("batch_norm",
         "Tensor? running_mean, Tensor? running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> "
         "Tensor",
         batch_norm_in_either_mode);
  define("native_batch_norm",
         "Tensor? running_mean, Tensor? running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, "
         "Tensor)",
         batch_norm_in_either_mode);
  define(
      "_native_batch_norm_legit",
      "Tensor(a!) running_mean, Tensor(b!) running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, "
      "Tensor)",
      batch_norm_in_either_mode);
  define("_native_batch_norm_legit.no_stats", "bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
         [](Call call) { batch_norm(call, {call[0], call[1], call[2]}, call[3].to_bool(), call[4], call[5]); });
  define("_native_batch_norm_legit_no_training",
         "Tensor running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
         batch_norm_in_evaluation);
  define("_batch_norm_no_update",
         "Tensor? running_mean, Tensor? running_var, float momentum, float eps) -> (Tensor, Tensor, Tensor, Tensor)",
         batch_norm_in_evaluation);
  define(
      "instance_norm",
      "Tensor? running_mean, Tensor? running_var, bool use_input_stats, float momentum, float eps, bool cudnn_enabled) "
      "-> Tensor",
      instance_norm);
  define("native_group_norm", "SymInt N, SymInt C, SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
         native_group_norm);
  register_op(
      "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool "
      "cudnn_enabled=True) -> Tensor",
      [](Call call) {
        call.result() = group_norm({call[0], call[2], call[3]}, call[1].to_int(), call[4].to_double()).output;
      },
      kAnyDevice);
}

}  // namespace modelrun
