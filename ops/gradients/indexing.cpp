// Gradients of operators that read or write through indices.

#include <modelrun/grad_mode.h>

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor set_where(const Tensor& x, const Tensor& condition, double value) {
  return aten("masked_fill.Scalar", {x, condition, value});
}

void embedding(Backward& b) {
  const Tensor indices = b.tensor(1).reshape({b.tensor(1).numel()});
  Tensor rows = b.grad().reshape({indices.numel(), b.sizes(0)[1]});
  if (b[3].to_bool()) rows = rows / aten("index_select", {aten("bincount", {indices}), 0, indices}).unsqueeze(1);
  if (b[2].to_int() >= 0) rows = set_where(rows, aten("eq.Scalar", {indices, b[2]}).unsqueeze(1), 0);
  b.set(0, aten("index_add_", {zeros_for(b, 0), 0, indices, rows}));
}

/// A negative padding index either counts from the end or means none.
template <bool WrapsPadding>
Value embedding_bag(Arguments a) {
  constexpr int64_t kMean = 1;
  constexpr int64_t kMax = 2;
  const Tensor& weight = a[0].to_tensor();
  const Tensor indices = a[1].to_tensor().reshape({a[1].to_tensor().numel()}).to(DType::Int64);
  const Tensor offsets = a[2].to_tensor().to(DType::Int64);
  const int64_t bags = offsets.numel() - (a[7].to_bool() ? 1 : 0);
  const int64_t padding = a.size() > 8 && !a[8].is_none() ? a[8].to_int() : -1;
  const bool is_from_the_end = WrapsPadding && padding < 0 && a.size() > 8 && !a[8].is_none();
  // What is left out goes to a further bag, which is dropped.
  Tensor bag =
      aten("bucketize.Tensor", {arange(indices.numel(), DType::Int64, weight.device()), offsets, false, true}) - 1;
  bag = aten("masked_fill.Scalar",
             {bag, aten("eq.Scalar", {indices, is_from_the_end ? padding + weight.size(0) : padding}), bags});
  Tensor rows = aten("embedding", {weight, indices, -1, a[3]});
  if (!a[6].is_none()) rows = rows * a[6].to_tensor().reshape({indices.numel(), 1});
  const Tensor start = zeros({bags + 1, weight.size(1)}, rows.dtype(), rows.device());
  const Tensor places = bag.unsqueeze(1).expand(rows.sizes());
  if (a[4].to_int() != kMax) {
    const char* how = a[4].to_int() == kMean ? "mean" : "sum";
    return aten("scatter_reduce.two", {start, 0, places, rows, how, false}).narrow(0, 0, bags);
  }
  // Of equal rows, the first takes the whole gradient.
  const Tensor peaks = aten("scatter_reduce.two", {start, 0, places, rows.detach(), "amax", false});
  const Tensor numbers = arange(indices.numel(), DType::Int64, rows.device()).unsqueeze(1).expand(rows.sizes());
  const Tensor is_lower = aten("lt.Tensor", {rows, aten("gather", {peaks, 0, places})});
  const Tensor first =
      aten("scatter_reduce.two", {full(start.sizes(), indices.numel(), DType::Int64, rows.device()), 0, places,
                                  aten("masked_fill.Scalar", {numbers, is_lower, indices.numel()}), "amin", true});
  return aten("gather", {aten("constant_pad_nd", {rows, Shape{0, 0, 0, 1}}), 0, first.narrow(0, 0, bags)});
}

void index_put(Backward& b) {
  b.give(0, [&] {
    const Tensor zero = zeros({}, b.grad().dtype(), b.grad().device());
    return b[3].to_bool() ? b.grad() : aten("index_put", {b.grad(), b[1], zero});
  });
  b.give(2, [&] {
    const Tensor taken = aten("index.Tensor", {b.grad(), b[1]});
    // The values may have leading dimensions of 1 that the indexed part lacks.
    return taken.expand(broadcast_sizes(taken.sizes(), b.sizes(2)));
  });
}

/// The part of a scatter's source that its index covers.
Tensor covered(const Tensor& source, const Tensor& index) {
  Tensor part = source;
  for (int64_t dim = 0; dim < std::min(source.dim(), index.dim()); ++dim) part = part.narrow(dim, 0, index.size(dim));
  return part.reshape(index.sizes());
}

/// The gradient of a scatter's source, from that of the part which the index covers.
Tensor uncovered(Backward& b, const Tensor& part) {
  if (part.numel() == b.sizes(3).product()) return part.reshape(b.sizes(3));
  const Tensor gradient = zeros_for(b, 3);
  if (part.numel() > 0) covered(gradient, part).copy_(part);
  return gradient;
}

/// The gradients of the target and the source of scatter_reduce(). The source has the sizes of the index.
std::pair<Tensor, Tensor> scatter_reduce_gradients(Backward& b, const Tensor& index, const Tensor& source) {
  const std::string& how = b[4].to_string();
  const bool includes_self = b[5].to_bool();
  const auto picked = [&](const Tensor& x) { return aten("gather", {x, b[1], index}); };
  const auto totals = [&](const Tensor& start, const Tensor& x) {
    return aten("scatter_add", {start.to(b.grad().dtype()), b[1], index, x.to(b.grad().dtype())});
  };
  const Tensor one_each = ones(index.sizes(), b.grad().dtype(), index.device());
  const Tensor has_self =
      includes_self ? ones(b.sizes(0), DType::Bool, index.device()) : is_zero(totals(zeros_for(b, 0), one_each));
  if (how == "sum" || how == "mean") {
    const Tensor each = how == "sum" ? b.grad() : b.grad() / totals(has_self, one_each);
    return {masked(each, has_self), picked(each)};
  }
  if (how == "prod") {
    // The product of the others: with a zero among them it is 0, and otherwise that of the nonzero ones but this.
    const Tensor self = set_where(b.tensor(0), aten("logical_not", {has_self}), 1);
    const Tensor zero_count = totals(is_zero(self), is_zero(source));
    MODELRUN_CHECK(!is_grad_enabled() || !any(zero_count), "a scattered product has no second derivative at zero");
    const Tensor own = set_where(self, is_zero(self), 1);
    const Tensor theirs = set_where(source, is_zero(source), 1);
    const Tensor all = b.grad() * aten("scatter_reduce.two", {own, b[1], index, theirs, "prod"});
    return {masked(masked(all / own, aten("eq.Tensor", {zero_count, is_zero(self)})), has_self),
            masked(picked(all) / theirs, aten("eq.Tensor", {picked(zero_count), is_zero(source)}))};
  }
  // As in PyTorch, a target that equals the result takes a share even if it was left out.
  const Tensor is_self = aten("eq.Tensor", {b[0], b.result()});
  const Tensor is_source = aten("eq.Tensor", {source, picked(b.result())});
  const Tensor each = b.grad() / totals(is_self, is_source);
  return {masked(each * is_self, has_self), picked(each) * is_source};
}

/// Sums and means read no values.
uint64_t saves_for_reduction(Call call, uint64_t /*wanted*/) {
  return call[4].to_string() == "sum" || call[4].to_string() == "mean" ? 0 : ~uint64_t{0};
}

Tensor source_if_saved(Backward& b) {
  return b[4].to_string() == "sum" || b[4].to_string() == "mean" ? zeros_for(b, 3) : b.tensor(3);
}

void scatter_reduce(Backward& b) {
  if (b.tensor(2).numel() == 0) {
    b.set(0, b.grad());
    return b.set(3, zeros_for(b, 3));
  }
  const auto [of_target, of_source] =
      scatter_reduce_gradients(b, b.tensor(2), covered(source_if_saved(b), b.tensor(2)));
  b.set(0, of_target);
  b.set(3, uncovered(b, of_source));
}

void index_reduce(Backward& b) {
  Shape line = Shape::filled(b.sizes(3).size(), 1);
  if (!line.empty()) line[wrap_dim(b[1].to_int(), std::ssize(line))] = b.tensor(2).numel();
  const Tensor index = b.tensor(2).to(DType::Int64).reshape(line).expand(b.sizes(3));
  const auto [of_target, of_source] = scatter_reduce_gradients(b, index, source_if_saved(b));
  b.set(0, of_target);
  b.set(3, of_source);
}

Tensor selected_source(Backward& b) { return aten("index_select", {b.grad(), b[1], b[2]}).reshape(b.sizes(3)); }

Tensor without_slices(Backward& b) { return aten("index_fill.int_Scalar", {b.grad(), b[1], b[2], 0}); }

}  // namespace

MODELRUN_GRADIENTS() {
  const auto linear = [](Names names, const Formula& formula) { define(names, kSavesNothing, formula); };
  linear({"embedding"}, embedding);
  define_by_parts({"embedding_bag"}, embedding_bag<true>);
  define_by_parts({"_embedding_bag"}, embedding_bag<false>);
  linear({"index.Tensor", "index.Tensor_hacked_twin", "_unsafe_index"},
         [](Backward& b) { b.set(0, aten("index_put_", {zeros_for(b, 0), b[1], b.grad(), true})); });
  linear({"index_select"}, [](Backward& b) { b.set(0, aten("index_add_", {zeros_for(b, 0), b[1], b[2], b.grad()})); });
  linear({"gather"}, [](Backward& b) { b.set(0, aten("scatter_add_", {zeros_for(b, 0), b[1], b[2], b.grad()})); });
  linear({"index_put", "_index_put_impl_", "_unsafe_index_put"}, index_put);
  linear({"scatter_add"}, [](Backward& b) {
    b.set(0, b.grad());
    b.give(3, [&] { return uncovered(b, aten("gather", {b.grad(), b[1], b[2]})); });
  });
  linear({"scatter.src", "scatter.value"}, [](Backward& b) {
    b.give(0, [&] { return aten("scatter.value", {b.grad(), b[1], b[2], 0}); });
    b.give(3, [&] { return uncovered(b, aten("gather", {b.grad(), b[1], b[2]})); });
  });
  define({"scatter_reduce"}, saves_for_reduction, scatter_reduce);
  define({"index_reduce"}, saves_for_reduction, index_reduce);
  linear({"index_add"}, [](Backward& b) {
    b.set(0, b.grad());
    b.give(3, [&] { return b[4].to_complex() == 1.0 ? selected_source(b) : selected_source(b) * b[4].to_scalar(); });
  });
  linear({"index_copy"}, [](Backward& b) {
    b.give(0, [&] { return without_slices(b); });
    b.give(3, [&] { return selected_source(b); });
  });
  linear({"index_fill"}, [](Backward& b) {
    b.give(0, [&] { return without_slices(b); });
    b.give(3, [&] {
      const Tensor is_filled =
          aten("index_fill.int_Scalar", {zeros(b.sizes(0), DType::Bool, b.grad().device()), b[1], b[2], true});
      return masked(b.grad(), is_filled);
    });
  });
  linear({"put"}, [](Backward& b) {
    b.give(0, [&] { return b[3].to_bool() ? b.grad() : aten("put", {b.grad(), b[1], zeros_for(b, 2)}); });
    b.give(2, [&] { return aten("take", {b.grad(), b[1]}).reshape(b.sizes(2)); });
  });
}

}  // namespace modelrun::autograd
