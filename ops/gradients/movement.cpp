// Gradients of operators that copy, convert, index or join. A result that is a view needs none: see autograd/views.h.

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor zeros_for(Backward& b, size_t index) { return zeros(b.sizes(index), b.grad().dtype(), b.grad().device()); }

/// The other tensor arguments give only a dtype or a shape.
void ignore_others(Backward& b) {
  for (size_t index = 1; index < b.argument_count(); ++index) b.set(index, {});
}

void concatenate(Backward& b) {
  const int64_t dim = wrap_dim(b[1].to_int(), b.grad().dim());
  const std::vector<OutputForm>& parts = b.saved_argument(0).forms();
  for (size_t n = 0, start = 0; n < parts.size(); ++n) {
    // PyTorch skips a tensor of shape [0], whatever the rank of the others.
    const bool is_skipped = parts[n].sizes == Shape{0};
    b.set(0, is_skipped ? Tensor() : b.grad().narrow(dim, static_cast<int64_t>(start), parts[n].sizes[dim]), n);
    start += is_skipped ? 0 : parts[n].sizes[dim];
  }
}

void embedding(Backward& b) {
  MODELRUN_CHECK(!b[3].to_bool(), "scale_grad_by_freq is not supported");
  const Tensor indices = b.tensor(1).reshape({-1});
  const Tensor gradient =
      aten("index_add", {zeros_for(b, 0), 0, indices, b.grad().reshape({indices.numel(), b.sizes(0)[1]})});
  if (const int64_t padding = b[2].to_int(); padding >= 0) gradient.select(0, padding).fill_(0);
  b.set(0, gradient);
}

void index_put(Backward& b) {
  b.give(0, [&] { return b[3].to_bool() ? b.grad() : aten("index_put", {b.grad(), b[1], zeros_for(b, 2)}); });
  b.give(2, [&] {
    const Tensor taken = aten("index.Tensor", {b.grad(), b[1]});
    // The values may have leading dimensions of 1 that the indexed part lacks.
    return taken.dim() < static_cast<int64_t>(b.sizes(2).size())
               ? taken.expand(broadcast_sizes(taken.sizes(), b.sizes(2)))
               : taken;
  });
}

/// The gradient of `src` in scatter_add(), which reads only as much of it as `index` covers.
Tensor gathered_source(Backward& b) {
  const Tensor taken = aten("gather", {b.grad(), b[1], b[2]});
  const Tensor gradient = zeros_for(b, 3);
  gradient.as_strided(taken.sizes(), gradient.strides()).copy_(taken);
  return gradient;
}

void scatter_add(Backward& b) {
  b.set(0, b.grad());
  b.give(3, [&] { return gathered_source(b); });
}

void scatter_reduce(Backward& b) {
  const std::string& reduce = b[4].to_string();
  MODELRUN_CHECK(reduce == "sum" || reduce == "mean", "reduce='{}' has no gradient", reduce);
  const Tensor ones = ones_like(b.tensor(3)).to(b.grad().dtype());
  const Tensor arrivals = aten("scatter_add", {zeros_for(b, 0), b[1], b[2], ones});
  const Tensor keeps_self =
      b[5].to_bool() ? ones_like(arrivals) : aten("eq.Scalar", {arrivals, 0}).to(arrivals.dtype());
  const Tensor each = reduce == "sum" ? b.grad() : b.grad() / (arrivals + keeps_self);
  b.set(0, each * keeps_self);
  b.give(3, [&] { return aten("gather", {each, b[1], b[2]}); });
}

/// In evaluation, dropout returns its argument, and so needs no formula. In training, the mask is not kept.
void dropout(Backward& b) {
  MODELRUN_CHECK(!b[2].is_none() && (!b[2].to_bool() || b[1].to_double() == 0),
                 "dropout in training mode has no gradient");
  b.set(0, b.grad());
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"detach",         "detach_copy",       "prim::data",
          "empty_like",     "zeros_like",        "ones_like",
          "full_like",      "rand_like",         "randn_like",
          "randint_like",   "new_empty",         "new_empty_strided",
          "new_zeros",      "new_ones",          "new_full",
          "tensor",         "_no_grad_uniform_", "_no_grad_normal_",
          "_no_grad_fill_", "_no_grad_zero_",    "_no_grad_embedding_renorm_"},
         Rule::Kind::Constant);
  define({"requires_grad_", "grad", "backward", "prim::grad", "prim::map", "prim::reduce"}, Rule::Kind::Transparent);

  define(
      {"clone", "contiguous", "to", "_to_copy", "type_as", "cpu", "cuda", "as_tensor", "lift_fresh_copy", "alias_copy",
       "reshape", "reshape_as", "view.", "view_as", "_unsafe_view", "view_copy.", "flatten", "unflatten", "ravel"},
      [](Backward& b) {
        b.set(0, b.grad().reshape(b.sizes(0)));
        ignore_others(b);
      });
  define({"copy", "fill"}, [](Backward& b) {
    b.set(0, zeros_like(b.grad()));
    b.set(1, b.grad());
  });
  define({"zero"}, [](Backward& b) { b.set(0, zeros_like(b.grad())); });
  define({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout"}, dropout);
  define({"cat", "concat", "concatenate"}, concatenate);
  define({"embedding"}, embedding);
  define({"index_put", "_index_put_impl_", "_unsafe_index_put"}, index_put);
  define({"scatter_add"}, scatter_add);
  define({"scatter_reduce"}, scatter_reduce);
  define({"index.Tensor", "index.Tensor_hacked_twin", "_unsafe_index"},
         [](Backward& b) { b.set(0, aten("index_put", {zeros_for(b, 0), b[1], b.grad(), true})); });
  define({"index_select"}, [](Backward& b) { b.set(0, aten("index_add", {zeros_for(b, 0), b[1], b[2], b.grad()})); });
  define({"gather"}, [](Backward& b) { b.set(0, aten("scatter_add", {zeros_for(b, 0), b[1], b[2], b.grad()})); });
  define({"index_add"}, [](Backward& b) {
    b.set(0, b.grad());
    b.give(3, [&] { return (aten("index_select", {b.grad(), b[1], b[2]}) * b[4].to_scalar()).reshape(b.sizes(3)); });
  });

  define({"stack",
          "hstack",
          "vstack",
          "dstack",
          "column_stack",
          "block_diag",
          "repeat",
          "tile",
          "repeat_interleave",
          "roll",
          "flip",
          "fliplr",
          "flipud",
          "rot90",
          "tril",
          "triu",
          "diag",
          "diag_embed",
          "diagflat",
          "take",
          "take_along_dim",
          "masked_select",
          "pixel_shuffle",
          "pixel_unshuffle",
          "channel_shuffle",
          "im2col",
          "reflection_pad1d",
          "reflection_pad2d",
          "reflection_pad3d",
          "replication_pad1d",
          "replication_pad2d",
          "replication_pad3d",
          "_pad_circular",
          "expand_copy",
          "permute_copy",
          "transpose_copy",
          "t_copy",
          "select_copy",
          "slice_copy",
          "narrow_copy",
          "squeeze_copy",
          "unsqueeze_copy",
          "diagonal_copy",
          "unfold_copy",
          "split_copy",
          "split_with_sizes_copy",
          "unbind_copy"},
         moves_elements({0}));
  define({"select_scatter", "slice_scatter", "diagonal_scatter"}, moves_elements({0, 1}));
  define({"masked_scatter"}, moves_elements({0, 2}));
  define({"index_copy", "scatter.src"}, moves_elements({0, 3}));
  define({"fill_diagonal_"}, moves_elements({0}, 1));
  define({"constant_pad_nd"}, moves_elements({0}, 2));
  define({"pad", "scatter.value", "index_fill.int_Scalar"}, moves_elements({0}, 3));
}

}  // namespace modelrun::autograd
