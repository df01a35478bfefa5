#pragma once

#include <torch/autograd.h>

#include "show.h"

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

inline torch::Tensor variable(double first) { return torch::tensor({first, 2.0}, torch::requires_grad()); }

inline void gradients() {
  torch::Tensor x = variable(1);
  SHOW(x.grad());
  const torch::Tensor y = (x * x).sum();
  std::cout << x.is_leaf() << y.is_leaf() << y.requires_grad() << y.detach().requires_grad() << '\n';
  y.backward({}, true);
  y.backward();
  SHOW(x.grad());
  FAILS_SAYING(50, y.backward());
  x.mutable_grad().zero_();
  SHOW(x.grad());
  x.mutable_grad() = torch::ones(2);
  torch::autograd::backward({x.exp()}, {torch::tensor({1.0, 0.0})});
  SHOW(x.grad());
  x.mutable_grad().reset();
  SHOW(x.grad().defined());
  SHOW(torch::autograd::grad({x.index({1}) * 3}, {x})[0]);
  SHOW(torch::autograd::grad({x.sum()}, {x, variable(0)}, {}, false, false, true)[1]);
  const torch::Tensor other = variable(5);
  (x * other).sum().backward({}, {}, false, variable_list{x, x});
  std::cout << x.grad() << other.grad() << '\n';
  FAILS(x.add_(1));
  FAILS_SAYING(30, torch::ones(1).backward());
  {
    torch::NoGradGuard guard;
    SHOW((x * 2).requires_grad() || torch::GradMode::is_enabled());
    torch::AutoGradMode inner(true);
    SHOW((x * 2).requires_grad());
  }
  {
    c10::InferenceMode guard;
    SHOW((x * 2).requires_grad() || !c10::InferenceMode::is_enabled());
  }
  {
    at::AutoDispatchBelowAutograd guard;
    SHOW((x * 2).requires_grad());
  }
  SHOW((x * 2).requires_grad());
}

struct Affine : torch::autograd::Function<Affine> {
  static torch::Tensor forward(AutogradContext* context, const torch::Tensor& x, int64_t times, const torch::Tensor& w,
                               const std::optional<torch::Tensor>& bias) {
    context->saved_data["times"] = times;
    context->saved_data["has_bias"] = bias.has_value();
    context->save_for_backward({x, w});
    return bias ? x * w * times + *bias : x * w * times;
  }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const torch::Tensor scaled = grads[0] * context->saved_data["times"].toInt();
    SHOW(context->needs_input_grad(1));
    // Not the true gradient of the bias, so that it shows whose backward ran.
    const torch::Tensor bias = context->saved_data["has_bias"].toBool() ? -grads[0] : torch::Tensor();
    return {scaled * saved[1], torch::Tensor(), scaled * saved[0], bias};
  }
};

struct Three : torch::autograd::Function<Three> {
  static variable_list forward(AutogradContext* context, const torch::Tensor& x, bool materializes) {
    const torch::Tensor sign = x.sign();
    const torch::Tensor grown = x.exp();
    context->mark_non_differentiable({sign});
    context->set_materialize_grads(materializes);
    context->save_for_backward({grown});
    return {x, sign, grown};
  }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    SHOW(grads[0]);
    return {grads[2] * context->get_saved_variables()[0], torch::Tensor()};
  }
};

struct DoubleInPlace : torch::autograd::Function<DoubleInPlace> {
  static torch::Tensor forward(AutogradContext* context, torch::Tensor x, int64_t gradient_count) {
    context->mark_dirty({x});
    context->saved_data["count"] = gradient_count;
    return x.mul_(2);
  }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    variable_list gradients(context->saved_data["count"].toInt());
    gradients[0] = grads[0] * 5;
    return gradients;
  }
};

inline void custom_functions() {
  const torch::Tensor x = variable(1);
  const torch::Tensor w = variable(3);
  const torch::Tensor bias = variable(0);
  Affine::apply(x, 2, w, std::optional(bias)).sum().backward();
  std::cout << x.grad() << w.grad() << bias.grad() << '\n';
  SHOW(torch::autograd::grad({Affine::apply(x, 3, w.detach(), std::optional<torch::Tensor>()).sum()}, {x})[0]);
  SHOW(Affine::apply(x.detach(), 1, w.detach(), std::optional<torch::Tensor>()).requires_grad());
  const torch::Tensor overwritten = x * 1;
  const torch::Tensor spoiled = Affine::apply(overwritten, 1, w, std::optional<torch::Tensor>());
  overwritten.add_(1);
  FAILS_SAYING(60, spoiled.sum().backward());

  for (const bool materializes : {true, false}) {
    const variable_list three = Three::apply(x, materializes);
    std::cout << three[0].is_same(x) << three[0].requires_grad() << three[1].requires_grad() << '\n';
    SHOW(torch::autograd::grad({three[2].sum()}, {x})[0]);
  }
  const torch::Tensor target = x * 1;
  SHOW(DoubleInPlace::apply(target, 2).is_same(target));
  SHOW(torch::autograd::grad({target.sum()}, {x})[0]);
}
