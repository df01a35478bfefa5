// Gradients of matrix products, and of attention.

#include <cmath>
#include <limits>

#include "core/base/check.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor transposed(const Tensor& x) { return x.transpose(-1, -2); }

/// For a product of the arguments at `left` and `left + 1`, with matmul's rules, whose gradient is `gradient`.
void product(Backward& b, size_t left, Tensor gradient) {
  const size_t right = left + 1;
  // A vector is a matrix of one row on the left, and of one column on the right.
  const bool is_row = b.sizes(left).size() == 1;
  const bool is_column = b.sizes(right).size() == 1;
  if (is_column) gradient = gradient.unsqueeze(-1);
  if (is_row) gradient = gradient.unsqueeze(-2);
  b.give(left,
         [&] { return matmul(gradient, transposed(is_column ? operand(b, right).unsqueeze(-1) : operand(b, right))); });
  b.give(right, [&] {
    const Tensor whole = matmul(transposed(is_row ? operand(b, left).unsqueeze(0) : operand(b, left)), gradient);
    return is_column ? whole.squeeze(-1) : whole;
  });
}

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

/// An operand's gradient is the contraction of the result's with the other operands.
void einsum(Backward& b) {
  std::string equation = b[0].to_string();
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<std::string> terms{""};
  for (const char letter : equation.substr(0, arrow))
    letter == ',' ? void(terms.emplace_back()) : terms.back().push_back(letter);
  std::string output = arrow != std::string::npos                ? equation.substr(arrow + 2)
                       : equation.find('.') != std::string::npos ? "..."
                                                                 : "";
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(equation, letter) == 1) output += letter;
  }
  for (size_t n = 0; n < terms.size(); ++n) {
    // Ones in the operand's own place bring the indices that nothing else has.
    ValueList operands(b[1].items().begin(), b[1].items().end());
    operands[n] = ones_like(operands[n].to_tensor());
    operands.emplace_back(b.grad());
    for (const char letter : terms[n]) {
      MODELRUN_CHECK(letter == '.' || std::ranges::count(terms[n], letter) == 1,
                     "einsum over a diagonal has no gradient");
    }
    b.set(1,
          aten("einsum", {fmt::format("{},{}->{}", equation.substr(0, arrow), output, terms[n]),
                          Value::list(std::move(operands))}),
          n);
  }
}

Formula cross(std::string_view name) {
  return [name](Backward& b) {
    const Shape& sizes = b.grad().sizes();
    b.give(0, [&] { return aten(name, {operand(b, 1).expand(sizes), b.grad(), b[2]}); });
    b.give(1, [&] { return aten(name, {b.grad(), operand(b, 0).expand(sizes), b[2]}); });
  };
}

Tensor vector_norm(const Tensor& x, const Value& order, const Value& dim, const Value& keepdim) {
  return aten("linalg_vector_norm", {x, order, dim.to_shape(), keepdim});
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot"}, [](Backward& b) { product(b, 0, b.grad()); });
  define({"addmm", "addmv", "baddbmm", "addbmm"}, [](Backward& b) {
    b.give(0, [&] { return b.grad() * b[3].to_scalar(); });
    product(b, 1, b.grad() * b[4].to_scalar());
  });
  define({"linear"}, linear);
  define({"einsum"}, einsum);
  define({"cross"}, cross("cross"));
  define({"linalg_cross"}, cross("linalg_cross"));
  define({"scaled_dot_product_attention"}, by_parts(attention));
  define({"outer", "ger"},
         by_parts([](Arguments a) -> Value { return a[0].to_tensor().unsqueeze(1) * a[1].to_tensor(); }));
  define({"trace"}, by_parts([](Arguments a) -> Value { return sum(aten("diagonal", {a[0]})); }));
  define({"cdist", "_cdist_forward"}, by_parts([](Arguments a) -> Value {
           return vector_norm(a[0].to_tensor().unsqueeze(-2) - a[1].to_tensor().unsqueeze(-3), a[2], -1, false);
         }));
  define({"pdist", "_pdist_forward"}, by_parts([](Arguments a) -> Value {
           const Tensor& points = a[0].to_tensor();
           const Tensor pairs = aten("triu_indices", {points.size(0), points.size(0), 1}).to(points.device());
           const auto end = [&](int64_t which) { return aten("index_select", {points, 0, pairs.select(0, which)}); };
           return vector_norm(end(0) - end(1), a[1], -1, false);
         }));
  define({"pairwise_distance"}, by_parts([](Arguments a) -> Value {
           return vector_norm(a[0].to_tensor() - a[1].to_tensor() + a[3].to_scalar(), a[2], -1, a[4]);
         }));
  define({"cosine_similarity"}, by_parts([](Arguments a) -> Value {
           const Value both = call_op("aten::broadcast_tensors", {Value::list({a[0], a[1]})});
           const auto unit = [&](size_t which) {
             const Tensor& x = both.items()[which].to_tensor();
             return x / aten("clamp_min", {vector_norm(x, 2, a[2], true), a[3]});
           };
           return aten("sum.dim_IntList", {unit(0) * unit(1), a[2].to_shape()});
         }));
}

}  // namespace modelrun::autograd
