// Dropout returns its input in eval mode. A program that asks for it regardless, as Monte Carlo dropout does, gets it.

#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

struct Variant {
  const char* name;
  bool drops_channels;
  /// Dropped elements take SELU's negative limit, and the result is scaled to keep its mean and variance.
  bool is_alpha;
};

Tensor draw_kept(const Tensor& input, double p, bool drops_channels) {
  Tensor kept = empty_like(input);
  if (drops_channels) {
    MODELRUN_CHECK(input.dim() >= 2, "Feature dropout requires at least 2 dimensions in the input");
    Shape sizes = input.sizes().slice(0, 2);
    sizes.append(Shape::filled(input.dim() - 2, 1));
    kept = empty(sizes, input.dtype(), input.device());
  }
  return op<"aten::bernoulli_.float">(kept, 1 - p);
}

void check_rate(double p) {
  MODELRUN_CHECK(p >= 0 && p <= 1, "dropout probability has to be between 0 and 1, but got {}", p);
}

Tensor dropout(const Variant& variant, const Tensor& input, double p, bool train) {
  check_rate(p);
  if (!train || p == 0 || input.numel() == 0) return input;
  if (p == 1) return op<"aten::mul.Scalar">(input, false);
  const Tensor kept = draw_kept(input, p, variant.drops_channels);
  if (!variant.is_alpha) return op<"aten::mul.Tensor">(input, op<"aten::div_.Scalar">(kept, 1 - p));
  constexpr double kSeluLimit = 1.7580993408473766;
  const double scale = 1 / std::sqrt((kSeluLimit * kSeluLimit * p + 1) * (1 - p));
  const Tensor shift = op<"aten::mul.Scalar">(op<"aten::add.Scalar">(kept, p - 1), kSeluLimit * scale);
  return op<"aten::addcmul">(shift, input, kept, scale);
}

std::tuple<Tensor, Tensor> native_dropout(const Tensor& input, double p, std::optional<bool> train) {
  if (!train.value_or(true) || input.numel() == 0) return {input.clone(), empty_like(input, DType::Bool).fill_(true)};
  check_rate(p);
  const Tensor kept = op<"aten::bernoulli_.float">(empty_like(input, DType::Bool), 1 - p);
  return {op<"aten::mul_.Scalar">(op<"aten::mul.Tensor">(input, kept), p == 1 ? 0 : 1 / (1 - p)), kept};
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr OperatorOptions kMayDraw{.effects = Effects::Observable, .may_alias = true, .any_device = true};
  for (const Variant variant : {Variant{"dropout", false, false}, Variant{"feature_dropout", true, false},
                                Variant{"alpha_dropout", false, true}, Variant{"feature_alpha_dropout", true, true}}) {
    register_op(
        fmt::format("aten::{}(Tensor input, float p, bool train) -> Tensor", variant.name),
        [variant](const Tensor& input, double p, bool train) { return dropout(variant, input, p, train); }, kMayDraw);
    register_op(
        fmt::format("aten::{}_(Tensor(a!) self, float p, bool train) -> Tensor(a!)", variant.name),
        [variant](const Tensor& self, double p, bool train) {
          const Tensor result = dropout(variant, self, p, train);
          return result.is_same(self) ? self : self.copy_(result);
        },
        kMayDraw);
  }
  register_op("aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)", native_dropout,
              {.effects = Effects::Observable, .any_device = true});
}

}  // namespace modelrun
