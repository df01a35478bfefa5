// Gradients of matrix products, and of attention.

#include <cmath>
#include <limits>

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "ops/gradients/support.h"
#include "ops/linalg/sum_of_products.h"

namespace modelrun::autograd {
namespace {

/// For a product of the arguments at `left` and `left + 1`, with matmul's rules, whose gradient is `gradient`.
void product(Backward& b, size_t left, Tensor gradient) {
  const size_t right = left + 1;
  // A vector is a matrix of one row on the left, and of one column on the right.
  const bool is_row = b.sizes(left).size() == 1;
  const bool is_column = b.sizes(right).size() == 1;
  if (is_column) gradient = gradient.unsqueeze(-1);
  if (is_row) gradient = gradient.unsqueeze(-2);
  b.give(left, [&] {
    const Tensor other = transposed(is_column ? operand(b, right).unsqueeze(-1) : operand(b, right));
    if (b.sizes(left).size() != 2 || gradient.dim() == 2 || other.dim() == 2) return matmul(gradient, other);
    return aten("einsum", {"...ij,...jk->ik", TensorList{gradient, other}});
  });
  b.give(right, [&] {
    const Tensor other = transposed(is_row ? operand(b, left).unsqueeze(0) : operand(b, left));
    // A matrix that a whole batch shares gets one product, and not one for each item and then a sum.
    const bool is_thin = is_thin_product(other.size(-2), other.size(-1), gradient.size(-1));
    const bool is_shared = b.sizes(right).size() <= 2 && (gradient.dim() > 2 || is_thin);
    const Tensor whole =
        is_shared ? aten("einsum", {"...ij,...jk->ik", TensorList{other, gradient}}) : matmul(other, gradient);
    return is_column ? whole.squeeze(-1) : whole;
  });
}

Tensor scaled(const Tensor& x, const Value& factor) { return factor.to_complex() == 1.0 ? x : x * factor.to_scalar(); }

void linear(Backward& b) {
  const Shape& weight = b.sizes(1);
  const int64_t outputs = weight.size() == 2 ? weight[0] : 1;
  const Tensor rows = b.grad().reshape({b.sizes(0).slice(0, b.sizes(0).size() - 1).product(), outputs});
  b.give(0, [&] { return matmul(rows, operand(b, 1).reshape({outputs, weight.back()})).reshape(b.sizes(0)); });
  b.give(1, [&] {
    return matmul(transposed(rows), operand(b, 0).reshape({rows.size(0), weight.back()})).reshape(weight);
  });
  b.set(2, b.grad());
}

Value attention(Arguments a) {
  MODELRUN_CHECK(a[4].to_double() == 0, "attention with dropout has no gradient");
  const Tensor& query = a[0].to_tensor();
  const auto for_each_head = [&](const Tensor& shared) {
    return a[7].to_bool() ? aten("repeat_interleave.self_int", {shared, query.size(-3) / shared.size(-3), -3}) : shared;
  };
  const double scale = a[6].is_none() ? 1 / std::sqrt(static_cast<double>(query.size(-1))) : a[6].to_double();
  Tensor scores = matmul(query, transposed(for_each_head(a[1].to_tensor()))) * scale;
  const auto hide_unless = [&](const Tensor& visible) {
    scores = aten("where.ScalarOther", {visible, scores, -std::numeric_limits<double>::infinity()});
  };
  if (a[5].to_bool())
    hide_unless(aten("tril", {ones({scores.size(-2), scores.size(-1)}, DType::Bool, query.device())}));
  if (a[3].is_tensor() && a[3].to_tensor().dtype() == DType::Bool) {
    hide_unless(a[3].to_tensor());
  } else if (a[3].is_tensor()) {
    scores = scores + a[3].to_tensor();
  }
  return matmul(aten("_safe_softmax", {scores, -1}), for_each_head(a[2].to_tensor()));
}

void contract(Backward& b) {
  for (const size_t index : {0, 1}) {
    b.give(index, [&] {
      // A dimension that only this operand has was summed, so its gradient is the same all along it.
      const Tensor other = operand(b, 1 - index);
      const Shape spanned = broadcast_sizes(b.grad().sizes(), other.sizes());
      OutputForm form = b.form(index);
      for (size_t back = 1; back <= form.sizes.size(); ++back) {
        if (back > spanned.size() || spanned[spanned.size() - back] == 1) form.sizes[form.sizes.size() - back] = 1;
      }
      return summed_product(b.grad(), other, form).expand(b.sizes(index));
    });
  }
}

Value cpu_flash_attention(Arguments a) { return attention(ValueList{a[0], a[1], a[2], a[5], a[3], a[4], a[6], true}); }

Tensor vector_norm(const Tensor& x, const Value& order, const Value& dim, const Value& keepdim) {
  return aten("linalg_vector_norm", {x, order, dim.to_shape(), keepdim});
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"matmul", "linalg_matmul", "mm", "bmm", "mv", "dot"}, kSavesOtherFactors,
         [](Backward& b) { product(b, 0, b.grad()); });
  define(
      {"addmm", "addmv", "baddbmm", "addbmm"},
      [](Call call, uint64_t wanted) { return kSavesOtherFactors(call, wanted & ~bit(0)) & ~bit(0); },
      [](Backward& b) {
        b.give(0, [&] { return scaled(b.grad(), b[3]); });
        product(b, 1, scaled(b.grad(), b[4]));
      });
  define(
      {"linear"}, [](Call call, uint64_t wanted) { return kSavesOtherFactors(call, wanted & ~bit(2)) & ~bit(2); },
      linear);
  define({"linalg_cross"}, kSavesOtherFactors, [](Backward& b) {
    b.give(0, [&] { return aten("linalg_cross", {operand(b, 1), b.grad(), b[2]}); });
    b.give(1, [&] { return aten("linalg_cross", {b.grad(), operand(b, 0), b[2]}); });
  });
  define({"modelrun::contract"}, kSavesOtherFactors, contract);
  define({"einsum", "tensordot", "kron", "cross", "outer", "ger", "addr", "linalg_vecdot", "linalg_multi_dot",
          "chain_matmul", "pairwise_distance"},
         Rule::Kind::Composite);
  define_by_parts({"dist"}, [](Arguments a) -> Value {
    return aten("linalg_vector_norm", {a[0].to_tensor() - a[1].to_tensor(), a[2]});
  });
  define_by_parts({"vdot"}, [](Arguments a) -> Value { return aten("dot", {conjugate(a[0].to_tensor()), a[1]}); });
  define_by_parts({"inner"}, [](Arguments a) -> Value {
    const bool has_number = a[0].to_tensor().dim() == 0 || a[1].to_tensor().dim() == 0;
    return has_number ? a[0].to_tensor() * a[1].to_tensor() : aten("tensordot", {a[0], a[1], Shape{-1}, Shape{-1}});
  });
  define_by_parts({"bilinear"}, [](Arguments a) -> Value {
    const Tensor terms = aten("einsum", {"...i,oij,...j->...o", Value::list({a[0], a[2], a[1]})});
    return a[3].is_none() ? terms : terms + a[3].to_tensor();
  });
  define_by_parts({"_scaled_dot_product_flash_attention_for_cpu"}, cpu_flash_attention);
  define_by_parts({"_euclidean_dist"}, [](Arguments a) -> Value { return aten("cdist", {a[0], a[1]}); });
  define_by_parts({"scaled_dot_product_attention"}, attention);
  define_by_parts({"trace"}, [](Arguments a) -> Value { return sum(aten("diagonal", {a[0]})); });
  define_by_parts({"cdist", "_cdist_forward"}, [](Arguments a) -> Value {
    return vector_norm(a[0].to_tensor().unsqueeze(-2) - a[1].to_tensor().unsqueeze(-3), a[2], -1, false);
  });
  define_by_parts({"pdist", "_pdist_forward"}, [](Arguments a) -> Value {
    const Tensor& points = a[0].to_tensor();
    const Tensor pairs = aten("triu_indices", {points.size(0), points.size(0), 1}).to(points.device());
    const auto end = [&](int64_t which) { return aten("index_select", {points, 0, pairs.select(0, which)}); };
    return vector_norm(end(0) - end(1), a[1], -1, false);
  });
  define_by_parts({"cosine_similarity"}, [](Arguments a) -> Value {
    const Value both = call_op("aten::broadcast_tensors", {Value::list({a[0], a[1]})});
    const auto unit = [&](size_t which) {
      const Tensor& x = both.items()[which].to_tensor();
      return x / aten("clamp_min", {vector_norm(x, 2, a[2], true), a[3]});
    };
    return aten("sum.dim_IntList", {unit(0) * unit(1), a[2].to_shape()});
  });
}

}  // namespace modelrun::autograd
