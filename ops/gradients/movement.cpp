// Gradients of operators that copy, convert or join. A result that is a view needs none: see autograd/views.h.

#include "core/tensor/layout.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

/// The other tensor arguments give only a dtype or a shape.
void ignore_others(Backward& b) {
  for (size_t index = 1; index < b.argument_count(); ++index) b.set(index, {});
}

void give_zeros(Backward& b) {
  for (size_t index = 0; index < b.argument_count(); ++index) b.give(index, [&] { return zeros_for(b, index); });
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

/// The pieces of unsafe_split() and its like. Their dimension is the last argument.
void join_pieces(Backward& b) {
  TensorList pieces;
  for (size_t n = 0; n < b.grad_count(); ++n) pieces.push_back(b.grad(n));
  b.set(0, aten("cat", {pieces, b[2]}));
}

void stack(Backward& b) {
  for (size_t n = 0; n < b.saved_argument(0).forms().size(); ++n)
    b.set(0, b.grad().select(b[1].to_int(), static_cast<int64_t>(n)), n);
}

/// Cuts off what was added, and puts zeros back for what was cut off.
void constant_pad(Backward& b) {
  Shape amounts = b[1].to_shape();
  for (int64_t& amount : amounts) amount = -amount;
  b.set(0, aten("constant_pad_nd", {b.grad(), amounts}));
}

void repeat(Backward& b) {
  const Shape repeats = b[1].to_shape();
  Shape own = Shape::filled(repeats.size() - b.sizes(0).size(), 1);
  own.append(b.sizes(0));
  Tensor gradient = b.grad();
  for (int64_t dim = 0; dim < std::ssize(repeats); ++dim) {
    if (repeats[dim] == 1) continue;
    gradient =
        aten("sum.dim_IntList", {aten("unflatten.int", {gradient, dim, Shape{repeats[dim], own[dim]}}), Shape{dim}});
  }
  b.set(0, gradient.reshape(b.sizes(0)));
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"detach",
          "detach_copy",
          "prim::data",
          "data",
          "view.dtype",
          "view_copy.dtype",
          "linspace",
          "logspace",
          "empty_like",
          "zeros_like",
          "ones_like",
          "full_like",
          "rand_like",
          "randn_like",
          "randint_like",
          "new_empty",
          "new_empty_strided",
          "new_zeros",
          "new_ones",
          "new_full",
          "tensor",
          "_no_grad_uniform_",
          "_no_grad_normal_",
          "_no_grad_fill_",
          "_no_grad_zero_",
          "_no_grad_embedding_renorm_"},
         Rule::Kind::Constant);
  define({"_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive", "bincount", "histc",
          "histogram", "histogramdd", "floor_divide"},
         Rule::Kind::Undefined);
  define({"detach_"}, Rule::Kind::Detaching);
  define({"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_", "as_strided_"},
         Rule::Kind::Rebinding);
  define({"requires_grad_", "grad", "backward", "prim::grad", "prim::map", "prim::reduce"}, Rule::Kind::Transparent);
  define({"unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"},
         {.kind = Rule::Kind::UnsafeViews, .saves = kSavesNothing, .formula = join_pieces});

  define(
      {"clone", "contiguous", "to", "_to_copy", "type_as", "cpu", "cuda", "as_tensor", "lift_fresh_copy", "alias_copy",
       "reshape", "reshape_as", "view.", "view_as", "_unsafe_view", "view_copy.", "flatten", "unflatten", "ravel"},
      kSavesNothing, [](Backward& b) {
        b.set(0, b.grad().sizes() == b.sizes(0) ? b.grad() : b.grad().reshape(b.sizes(0)));
        ignore_others(b);
      });
  define({"copy", "fill"}, kSavesNothing, [](Backward& b) {
    b.give(0, [&] { return zeros_for(b, 0); });
    // The source may have leading dimensions of 1 that the target lacks.
    b.give(1, [&] { return b.grad().expand(broadcast_sizes(b.grad().sizes(), b.sizes(1))); });
  });
  define({"zero", "bernoulli", "cauchy", "exponential", "geometric", "log_normal", "normal", "normal_functional",
          "random", "uniform"},
         kSavesNothing, give_zeros);
  define({"eq",
          "ne",
          "lt",
          "le",
          "gt",
          "ge",
          "not_equal",
          "less",
          "less_equal",
          "greater",
          "greater_equal",
          "isnan",
          "isinf",
          "isfinite",
          "isposinf",
          "isneginf",
          "isreal",
          "isclose",
          "isin",
          "signbit",
          "logical_and",
          "logical_or",
          "logical_xor",
          "logical_not",
          "bitwise_and",
          "bitwise_or",
          "bitwise_xor",
          "bitwise_not",
          "bitwise_left_shift",
          "bitwise_right_shift",
          "__and__",
          "__or__",
          "__xor__",
          "__iand__",
          "__ior__",
          "__ixor__",
          "__lshift__",
          "__rshift__",
          "__ilshift__",
          "__irshift__",
          "gcd",
          "lcm",
          "any",
          "all",
          "argmax",
          "argmin",
          "argsort",
          "argwhere",
          "nonzero",
          "nonzero_numpy",
          "nonzero_static",
          "where.",
          "count_nonzero",
          "linalg_matrix_rank",
          "searchsorted",
          "bucketize",
          "one_hot",
          "multinomial",
          "_shape_as_tensor",
          "torchvision::nms"},
         {.kind = Rule::Kind::Discrete, .saves = kSavesNothing, .formula = give_zeros});
  define({"cat", "concat", "concatenate"}, kSavesNothing, concatenate);
  define({"stack"}, kSavesNothing, stack);
  define({"constant_pad_nd"}, kSavesNothing, constant_pad);
  define({"repeat"}, kSavesNothing, repeat);
  define({"flip"}, kSavesNothing, [](Backward& b) { b.set(0, aten("flip", {b.grad(), b[1]})); });
  define({"tril"}, kSavesNothing, [](Backward& b) { b.set(0, aten("tril", {b.grad(), b[1]})); });
  define({"triu"}, kSavesNothing, [](Backward& b) { b.set(0, aten("triu", {b.grad(), b[1]})); });
  define_nonholomorphic({"view_as_real_copy"}, kSavesNothing,
                        [](Backward& b) { b.set(0, aten("view_as_complex", {b.grad().contiguous().clone()})); });
  define_nonholomorphic({"view_as_complex_copy"}, kSavesNothing,
                        [](Backward& b) { b.set(0, aten("view_as_real", {b.grad()})); });

  define({"dropout",
          "feature_dropout",
          "alpha_dropout",
          "feature_alpha_dropout",
          "native_dropout",
          "adjoint",
          "mH",
          "matrix_H",
          "as_strided_copy",
          "as_strided_scatter",
          "_reshape_alias_copy",
          "select_scatter",
          "slice_scatter",
          "diagonal_scatter",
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
          "unbind_copy",
          "_set_item.row",
          "atleast_1d",
          "atleast_2d",
          "atleast_3d",
          "broadcast_tensors",
          "meshgrid",
          "_pack_sequence"},
         Rule::Kind::Composite);

  define_by_tracing({"hstack",
                     "vstack",
                     "row_stack",
                     "dstack",
                     "column_stack",
                     "block_diag",
                     "tile",
                     "repeat_interleave",
                     "roll",
                     "fliplr",
                     "flipud",
                     "rot90",
                     "diag",
                     "diag_embed",
                     "diagflat",
                     "take",
                     "take_along_dim",
                     "masked_select",
                     "pixel_shuffle",
                     "pixel_unshuffle",
                     "channel_shuffle",
                     "native_channel_shuffle",
                     "im2col",
                     "reflection_pad1d",
                     "reflection_pad2d",
                     "reflection_pad3d",
                     "replication_pad1d",
                     "replication_pad2d",
                     "replication_pad3d",
                     "_pad_circular",
                     "cartesian_prod",
                     "combinations",
                     "fft_fftshift",
                     "fft_ifftshift",
                     "_pack_padded_sequence"},
                    {0});
  define_by_tracing({"masked_scatter"}, {0, 2});
  define_by_tracing({"fill_diagonal_"}, {0}, 1);
  define_by_tracing({"pad_sequence"}, {0}, 2);
  define_by_tracing({"pad", "_pad_enum", "_pad_packed_sequence"}, {0}, 3);
}

}  // namespace modelrun::autograd
