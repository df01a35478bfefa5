// The common losses, composed of other operators so that they run on any device and can be differentiated.
#include <modelrun/tensor_math.h>

#include <numbers>

#include "core/base/check.h"
#include "ops/nn/loss_reduction.h"

namespace modelrun {
namespace {

using MaybeTensor = std::optional<Tensor>;

Tensor weighted(const Tensor& losses, const MaybeTensor& weight) {
  return weight ? (losses * weight->expand(losses.sizes())).to(losses.dtype()) : losses;
}

/// Quadratic where the gap is below `threshold`, and linear with a slope of 1 beyond it.
Tensor smooth_gap(const Tensor& input, const Tensor& target, double threshold) {
  Tensor gap = op<"aten::abs">(input - target);
  if (threshold == 0) return gap;
  return op<"aten::where.self">(op<"aten::lt.Scalar">(gap, threshold), 0.5 * gap * gap / threshold,
                                gap - 0.5 * threshold);
}

void check_same_sizes(const Tensor& input, const Tensor& target) {
  MODELRUN_CHECK(input.sizes() == target.sizes(), "Target size ({}) must be the same as input size ({})",
                 target.sizes(), input.sizes());
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const MaybeTensor& weight, int64_t reduction) {
  check_same_sizes(input, target);
  for (const Tensor* probabilities : {&input, &target}) {
    const Tensor in_range = op<"aten::eq.Tensor">(op<"aten::clamp">(*probabilities, 0, 1), *probabilities);
    MODELRUN_CHECK(op<"aten::all">(in_range).item<bool>(), "all elements of {} should be between 0 and 1",
                   probabilities == &input ? "input" : "target");
  }
  constexpr int kMinLogarithm = -100;
  const Tensor of_false = op<"aten::clamp_min">(op<"aten::log1p">(-input), kMinLogarithm);
  const Tensor of_true = op<"aten::clamp_min">(op<"aten::log">(input), kMinLogarithm);
  return reduce_losses(weighted((target - 1) * of_false - target * of_true, weight), reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const MaybeTensor& weight,
                                        const MaybeTensor& positive_weight, int64_t reduction) {
  Tensor of_true = op<"aten::log_sigmoid">(input);
  if (positive_weight) of_true = of_true * ((*positive_weight - 1) * target + 1);
  return reduce_losses(weighted(((1 - target) * input - of_true).to(target.dtype()), weight), reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, int64_t reduction, bool log_target) {
  MODELRUN_CHECK(is_floating(input.dtype()) && is_floating(target.dtype()), "kl_div: inputs must be floating-point");
  return reduce_losses(log_target ? op<"aten::exp">(target) * (target - input)
                                  : op<"aten::xlogy.Tensor">(target, target) - target * input,
                       reduction);
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full, double eps,
                        int64_t reduction) {
  const Tensor losses =
      log_input ? op<"aten::exp">(input) - target * input : input - target * op<"aten::log">(input + eps);
  if (!full) return reduce_losses(losses, reduction);
  const Tensor stirling =
      target * op<"aten::log">(target) - target + 0.5 * op<"aten::log">(2 * std::numbers::pi * target);
  return reduce_losses(losses + op<"aten::masked_fill.Scalar">(stirling, op<"aten::le.Scalar">(target, 1), 0),
                       reduction);
}

int64_t class_dim(const Tensor& scores) {
  MODELRUN_CHECK(scores.dim() > 0 && is_floating(scores.dtype()),
                 "Expected floating-point scores with 1 or more dimensions, got {} of sizes {}", scores.dtype(),
                 scores.sizes());
  return scores.dim() == 1 ? 0 : 1;
}

/// The weights of the classes, shaped to broadcast against `scores`.
Tensor class_weights(const Tensor& scores, const Tensor& weight) {
  const int64_t dim = class_dim(scores);
  MODELRUN_CHECK(
      weight.sizes() == Shape{scores.size(dim)},
      "weight tensor should be defined either for all {} classes or no classes but got weight tensor of shape: {}",
      scores.size(dim), weight.sizes());
  Shape sizes = Shape::filled(scores.dim(), 1);
  sizes[dim] = scores.size(dim);
  return weight.reshape(sizes);
}

/// The loss, and the total weight of the targets that count. `smoothing` moves part of each target to all classes.
std::tuple<Tensor, Tensor> negative_log_likelihood(const Tensor& input, const Tensor& target, const MaybeTensor& weight,
                                                   int64_t reduction, int64_t ignore_index, double smoothing = 0) {
  const int64_t dim = class_dim(input);
  Shape sizes = input.sizes();
  sizes.erase_at(dim);
  MODELRUN_CHECK(target.sizes() == sizes || (sizes.empty() && target.sizes() == Shape{1}),
                 "Expected target size {}, got {}", sizes, target.sizes());
  MODELRUN_CHECK(target.dtype() == DType::Int64 || target.dtype() == DType::UInt8,
                 "expected an int64 target but found {}", target.dtype());
  const Tensor labels = target.to(DType::Int64).reshape(sizes);
  const Tensor ignored = op<"aten::eq.Scalar">(labels, ignore_index);
  const auto without_ignored = [&](const Tensor& values) { return op<"aten::masked_fill.Scalar">(values, ignored, 0); };
  const Tensor index = without_ignored(labels).unsqueeze(dim);
  // Sums in a half type would overflow long before the mean does.
  const DType compute = promote_types(input.dtype(), DType::Float32);
  const auto picked = [&](const Tensor& values) {
    return op<"aten::gather">(values, dim, index).squeeze(dim).to(compute);
  };

  const Tensor weights = weight ? class_weights(input, *weight) : Tensor();
  const Tensor own_weights = weight ? picked(weights.expand(input.sizes())) : Tensor();
  Tensor likelihood = weight ? picked(input) * own_weights : picked(input);
  if (smoothing > 0) {
    const Tensor spread = op<"aten::mean.dim">(weight ? input.to(compute) * weights : input.to(compute), Shape{dim});
    likelihood = (1 - smoothing) * likelihood + smoothing * spread;
  }
  const Tensor losses = without_ignored(-likelihood);
  const bool is_totalled = reduction != kNoReduction || input.dim() == 1;
  const Tensor total = is_totalled ? without_ignored(weight ? own_weights : ones(sizes, compute, input.device())).sum()
                                   : zeros({}, compute, input.device());
  const Tensor loss = reduction == kMean ? losses.sum() / total : reduce_losses(losses, reduction);
  return {loss.to(input.dtype()), total.to(input.dtype())};
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const MaybeTensor& weight, int64_t reduction,
                     int64_t ignore_index, double smoothing) {
  MODELRUN_CHECK(smoothing <= 1, "label_smoothing must be between 0.0 and 1.0. Got: {}", smoothing);
  const int64_t dim = class_dim(input);
  const Tensor logarithms = op<"aten::log_softmax.int">(input, dim);
  if (input.sizes() != target.sizes())
    return std::get<0>(negative_log_likelihood(logarithms, target, weight, reduction, ignore_index, smoothing));

  MODELRUN_CHECK(is_floating(target.dtype()),
                 "Expected floating point type for target with class probabilities, got {}", target.dtype());
  MODELRUN_CHECK(ignore_index < 0, "ignore_index is not supported for floating point target");
  const auto classes = static_cast<double>(input.size(dim));
  Tensor terms = logarithms * (smoothing > 0 ? target * (1 - smoothing) + smoothing / classes : target);
  if (weight) terms = terms * class_weights(input, *weight);
  return reduce_losses(-op<"aten::sum.dim_IntList">(terms, Shape{dim}), reduction);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
      [](const Tensor& input, const Tensor& target, int64_t reduction) {
        const Tensor gap = input - target;
        return reduce_losses(gap * gap, reduction);
      },
      kAnyDevice);
  register_op(
      "aten::l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
      [](const Tensor& input, const Tensor& target, int64_t reduction) {
        return reduce_losses(smooth_gap(input, target, 0), reduction);
      },
      kAnyDevice);
  register_op(
      "aten::smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.) -> Tensor",
      [](const Tensor& input, const Tensor& target, int64_t reduction, double beta) {
        MODELRUN_CHECK(beta >= 0, "smooth_l1_loss does not support negative values for beta.");
        return reduce_losses(smooth_gap(input, target, beta), reduction);
      },
      kAnyDevice);
  register_op(
      "aten::huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.) -> Tensor",
      [](const Tensor& input, const Tensor& target, int64_t reduction, double delta) {
        MODELRUN_CHECK(delta > 0, "huber_loss does not support non-positive values for delta.");
        return reduce_losses(smooth_gap(input, target, delta) * delta, reduction);
      },
      kAnyDevice);
  register_op("aten::binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1) -> Tensor",
              binary_cross_entropy, kAnyDevice);
  register_op(
      "aten::binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
      "Tensor? pos_weight=None, int reduction=1) -> Tensor",
      binary_cross_entropy_with_logits, kAnyDevice);
  register_op(
      "aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction) -> "
      "Tensor",
      poisson_nll_loss, kAnyDevice);
  register_op("aten::kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> Tensor", kl_div,
              kAnyDevice);
  register_op(
      "aten::cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, "
      "SymInt ignore_index=-100, float label_smoothing=0.) -> Tensor",
      cross_entropy, kAnyDevice);

  const auto with_total = [](const Tensor& input, const Tensor& target, const MaybeTensor& weight, int64_t reduction,
                             int64_t ignore_index) {
    return negative_log_likelihood(input, target, weight, reduction, ignore_index);
  };
  for (const std::string_view suffix : {"", "2d"}) {
    register_op(fmt::format("aten::nll_loss{}_forward(Tensor self, Tensor target, Tensor? weight, int reduction, "
                            "SymInt ignore_index) -> (Tensor output, Tensor total_weight)",
                            suffix),
                with_total, kAnyDevice);
  }
  for (const std::string_view suffix : {"", "2d", "_nd"}) {
    register_op(
        fmt::format("aten::nll_loss{}(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, "
                    "SymInt ignore_index=-100) -> Tensor",
                    suffix),
        [](const Tensor& input, const Tensor& target, const MaybeTensor& weight, int64_t reduction,
           int64_t ignore_index) {
          return std::get<0>(negative_log_likelihood(input, target, weight, reduction, ignore_index));
        },
        kAnyDevice);
  }
}

}  // namespace modelrun
