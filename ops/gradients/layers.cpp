// Losses and recurrent layers, whose kernels call other operators whenever a gradient is wanted.

#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

/// The kernel caps its logarithms, which would give a certain and wrong guess no gradient at all.
void binary_cross_entropy(Backward& b) {
  constexpr int64_t kMean = 1;
  constexpr double kMinVariance = 1e-12;
  const Tensor x = operand(b, 0);
  Tensor each = b[3].to_int() == kMean ? b.grad() / std::max<int64_t>(x.numel(), 1) : b.grad();
  if (!b[2].is_none()) each = each * operand(b, 2);
  b.give(0, [&] { return each * (x - operand(b, 1)) / aten("clamp_min", {(1 - x) * x, kMinVariance}); });
  b.give(1, [&] { return -each * aten("logit", {x}); });
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"binary_cross_entropy"}, kSavesArguments, binary_cross_entropy);
  define({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy_with_logits", "kl_div",
          "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "poisson_nll_loss",
          "soft_margin_loss", "triplet_margin_loss", "cross_entropy_loss", "nll_loss", "nll_loss2d", "nll_loss_nd",
          "nll_loss_forward", "nll_loss2d_forward"},
         Rule::Kind::Composite);
  define({"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"},
         Rule::Kind::Composite);
}

}  // namespace modelrun::autograd
