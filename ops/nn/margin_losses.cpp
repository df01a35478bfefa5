// The losses of ranking and metric learning, composed of other operators.

#include <modelrun/tensor_math.h>

#include "ops/nn/loss_reduction.h"

namespace modelrun {
namespace {

Tensor hinge(const Tensor& excess) { return op<"aten::clamp_min">(excess, 0); }

Tensor only_where(const Tensor& condition, const Tensor& losses) {
  return op<"aten::where.self">(condition, losses, zeros_like(losses));
}

Tensor margin_ranking(const Tensor& first, const Tensor& second, const Tensor& target, double margin,
                      int64_t reduction) {
  MODELRUN_CHECK(first.dim() == second.dim() && first.dim() == target.dim(),
                 "All input tensors should have same dimension but got sizes: input1: {}, input2: {}, target: {}",
                 first.sizes(), second.sizes(), target.sizes());
  return reduce_losses(hinge(-target * (first - second) + margin), reduction);
}

Tensor hinge_embedding(const Tensor& input, const Tensor& target, double margin, int64_t reduction) {
  return reduce_losses(only_where(op<"aten::ne.Scalar">(target, 1), hinge(margin - input)) +
                           only_where(op<"aten::ne.Scalar">(target, -1), input),
                       reduction);
}

Tensor cosine_embedding(const Tensor& first, const Tensor& second, const Tensor& target, double margin,
                        int64_t reduction) {
  MODELRUN_CHECK(target.dim() <= 1 && first.dim() == target.dim() + 1 && second.dim() == first.dim(),
                 "Expected a 0D or 1D target and inputs with one more dimension, but got sizes {}, {} and {}",
                 target.sizes(), first.sizes(), second.sizes());
  constexpr double kEpsilon = 1e-12;
  const auto dot = [](const Tensor& a, const Tensor& b) { return op<"aten::sum.dim_IntList">(a * b, Shape{-1}); };
  const Tensor cosine =
      dot(first, second) / op<"aten::sqrt">((dot(first, first) + kEpsilon) * (dot(second, second) + kEpsilon));
  return reduce_losses(only_where(op<"aten::eq.Scalar">(target, 1), 1 - cosine) +
                           only_where(op<"aten::eq.Scalar">(target, -1), hinge(cosine - margin)),
                       reduction);
}

Tensor triplet_margin(const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin, double p,
                      double eps, bool swap, int64_t reduction) {
  MODELRUN_CHECK(anchor.dim() == positive.dim() && anchor.dim() == negative.dim(),
                 "The anchor, positive, and negative tensors are expected to have the same number of dimensions, but "
                 "got {}, {} and {}",
                 anchor.dim(), positive.dim(), negative.dim());
  const auto distance = [&](const Tensor& a, const Tensor& b) { return op<"aten::pairwise_distance">(a, b, p, eps); };
  Tensor to_negative = distance(anchor, negative);
  if (swap) to_negative = op<"aten::minimum">(to_negative, distance(positive, negative));
  return reduce_losses(hinge(margin + distance(anchor, positive) - to_negative), reduction);
}

Tensor soft_margin(const Tensor& input, const Tensor& target, int64_t reduction) {
  const Tensor losses = op<"aten::log1p">(op<"aten::exp">(-input * target.expand(input.sizes())));
  return reduce_losses(losses.to(input.dtype()), reduction);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1) -> "
      "Tensor",
      margin_ranking, kAnyDevice);
  register_op("aten::hinge_embedding_loss(Tensor self, Tensor target, float margin=1., int reduction=1) -> Tensor",
              hinge_embedding, kAnyDevice);
  register_op(
      "aten::cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1) -> "
      "Tensor",
      cosine_embedding, kAnyDevice);
  register_op(
      "aten::triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1., float p=2., "
      "float eps=1e-06, bool swap=False, int reduction=1) -> Tensor",
      triplet_margin, kAnyDevice);
  register_op("aten::soft_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", soft_margin, kAnyDevice);
}

}  // namespace modelrun
