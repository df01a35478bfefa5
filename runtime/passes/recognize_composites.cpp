#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "runtime/analysis/aliases.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

using ir::Node;
using ir::Variable;

/// Keeps matching linear in the size of the graph.
constexpr int kMaxPatternDepth = 8;

/// A constant real number. A traced graph holds it in a tensor with no dimensions.
std::optional<double> number_in(const Variable* variable) {
  const std::optional<Value> value = ir::constant_value(*variable);
  if (!value) return std::nullopt;
  if (value->is_int() || value->is_double()) return value->to_double();
  if (!value->is_tensor() || value->to_tensor().dim() != 0 || is_complex(value->to_tensor().dtype()))
    return std::nullopt;
  return value->to_tensor().item<double>();
}

/// Whether the node is this arithmetic on a tensor and a tensor or number, and scales neither.
bool is_arithmetic(const Node* node, std::string_view kind) {
  return node != nullptr && node->kind == kind && (node->overload == "Tensor" || node->overload == "Scalar") &&
         (node->inputs.size() == 2 || number_in(node->inputs[2]) == 1);
}

/// The graph has no dtypes, but what a layer with float weights gives is float.
bool comes_from_float_layer(const Variable* variable) {
  const auto is_float_weight = [](const Variable* input) {
    const Tensor weight = constant_tensor(input);
    return weight.defined() && is_floating(weight.dtype());
  };
  const Node* node = variable->producer;
  for (int depth = 0; depth <= kMaxPatternDepth && has_trait(node, Trait::KeepsDtype); ++depth) {
    if (std::ranges::any_of(node->inputs, is_float_weight)) return true;
    node = node->inputs[0]->producer;
  }
  return false;
}

/// Of degree 3 at most, the constant coefficient first.
using Polynomial = std::array<double, 4>;

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (i + j < product.size()) {
        product[i + j] += a[i] * b[j];
      } else if (a[i] != 0 && b[j] != 0) {
        return std::nullopt;
      }
    }
  }
  return product;
}

/// Models spell the constants to eight digits or more.
bool is_about(const std::optional<Polynomial>& found, const Polynomial& wanted) {
  return found &&
         std::ranges::equal(*found, wanted, [](double a, double b) { return std::abs(a - b) <= 1e-8 * std::abs(b); });
}

/// An operator that can stand for a pattern.
struct Replacement {
  std::string_view name;
  /// The variables that the pattern reads come first, and then the constants.
  std::vector<Variable*> inputs;
  std::vector<Value> constants;
};

/// Matches patterns backwards from their last node, through values that nothing else reads.
class Matcher {
 public:
  Matcher(const Uses& uses, const Node* last) : uses_(uses), last_(last), first_(last) {}

  /// The earliest node that was looked into.
  const Node* first() const { return first_; }

  std::optional<Replacement> activation() {
    Product product;
    if (!is_arithmetic(last_, "aten::mul")) return std::nullopt;
    for (Variable* input : last_->inputs) collect_factors(input, product, 0);
    if (product.factors.size() != 2) return std::nullopt;
    for (const size_t side : {0, 1}) {
      Variable* x = product.factors[side];
      if (!comes_from_float_layer(x)) continue;
      if (auto found = gated(x, product.factors[1 - side], product.coefficient)) return found;
    }
    return std::nullopt;
  }

  std::optional<Replacement> rms_norm() {
    if (!is_op(last_, "aten::mul.Tensor")) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const Tensor weight = constant_tensor(last_->inputs[side]);
      if (!weight.defined()) continue;
      const auto [scaled, dtype] = before_cast(last_->inputs[1 - side]);
      if (auto found = scaled_by_rms(inner(scaled, "aten::mul.Tensor"), dtype, weight)) return found;
    }
    return scaled_by_rms(last_, {}, {});
  }

  std::optional<Replacement> rotary_embedding() {
    if (!is_op(last_, "aten::add.Tensor") || !is_arithmetic(last_, "aten::add")) return std::nullopt;
    const Node* straight = inner(last_->inputs[0], "aten::mul.Tensor");
    const Node* crossed = inner(last_->inputs[1], "aten::mul.Tensor");
    const Node* cat = straight != nullptr && crossed != nullptr ? inner(crossed->inputs[0], "aten::cat") : nullptr;
    const Node* list = cat != nullptr ? inner(cat->inputs[0]) : nullptr;
    if (list == nullptr || list->kind != "prim::ListConstruct" || list->inputs.size() != 2) return std::nullopt;
    const Node* negation = inner(list->inputs[0], "aten::neg");
    const Node* second = negation != nullptr ? inner(negation->inputs[0], "aten::slice.Tensor") : nullptr;
    const Node* first = inner(list->inputs[1], "aten::slice.Tensor");
    if (first == nullptr || second == nullptr) return std::nullopt;

    Variable* x = straight->inputs[0];
    const std::optional<Value> dim = ir::constant_value(*first->inputs[1]);
    const std::optional<Value> half = ir::constant_value(*first->inputs[3]);
    const std::optional<Value> cat_dim = ir::constant_value(*cat->inputs[1]);
    if (!dim || !half || !half->is_int() || !cat_dim) return std::nullopt;
    const auto is_slice = [&](const Node* slice, size_t open_bound, int64_t open_value) {
      const Variable* bound = slice->inputs[open_bound];
      return slice->inputs[0] == x && is_constant(slice->inputs[1], *dim) && is_constant(slice->inputs[4], 1) &&
             (is_constant(bound, Value()) || is_constant(bound, open_value));
    };
    const bool matches = is_slice(first, 2, 0) && is_slice(second, 3, std::numeric_limits<int64_t>::max()) &&
                         is_constant(second->inputs[2], *half) &&
                         straight->inputs[1]->type.kind() == TypeKind::Tensor &&
                         crossed->inputs[1]->type.kind() == TypeKind::Tensor;
    if (!matches) return std::nullopt;
    return Replacement{
        "modelrun::rotate_halves", {x, straight->inputs[1], crossed->inputs[1]}, {*dim, *half, *cat_dim}};
  }

 private:
  struct Product {
    double coefficient = 1;
    std::vector<Variable*> factors;
  };

  /// The producer of a value that has one reader, and null for any other.
  const Node* inner(const Variable* variable) {
    const Node* node = variable->producer;
    if (node == nullptr || uses_.only_user(variable) == nullptr) return nullptr;
    if (uses_.position(node) < uses_.position(first_)) first_ = node;
    return node;
  }

  const Node* inner(const Variable* variable, std::string_view name) {
    return produced_by(variable, name) != nullptr ? inner(variable) : nullptr;
  }

  void collect_factors(Variable* variable, Product& product, int depth) {
    if (const std::optional<double> number = number_in(variable)) {
      product.coefficient *= *number;
    } else if (depth < kMaxPatternDepth && is_arithmetic(variable->producer, "aten::mul") &&
               inner(variable) != nullptr) {
      for (Variable* input : variable->producer->inputs) collect_factors(input, product, depth + 1);
    } else {
      product.factors.push_back(variable);
    }
  }

  std::optional<Polynomial> polynomial_in(const Variable* x, const Variable* variable, int depth = 0) {
    if (variable == x) return Polynomial{0, 1};
    if (const std::optional<double> number = number_in(variable)) return Polynomial{*number};
    const Node* node = depth < kMaxPatternDepth ? inner(variable) : nullptr;
    if (is_op(node, "aten::pow.Tensor_Scalar") && node->inputs[0] == x) {
      if (number_in(node->inputs[1]) == 2) return Polynomial{0, 0, 1};
      if (number_in(node->inputs[1]) == 3) return Polynomial{0, 0, 0, 1};
    }
    const bool divides = is_arithmetic(node, "aten::div") && number_in(node->inputs[1]);
    if (!divides && !is_arithmetic(node, "aten::mul") && !is_arithmetic(node, "aten::add")) return std::nullopt;
    std::optional<Polynomial> a = polynomial_in(x, node->inputs[0], depth + 1);
    const std::optional<Polynomial> b = polynomial_in(x, node->inputs[1], depth + 1);
    if (!a || !b) return std::nullopt;
    if (node->kind != "aten::add") return multiply(*a, divides ? Polynomial{1 / b->front()} : *b);
    std::ranges::transform(*a, *b, a->begin(), std::plus());
    return a;
  }

  /// coefficient * x * gate
  std::optional<Replacement> gated(Variable* x, const Variable* gate, double coefficient) {
    const Node* node = inner(gate);
    if (coefficient == 1 && is_op(node, "aten::sigmoid") && node->inputs[0] == x)
      return Replacement{"aten::silu", {x}, {}};
    if (coefficient != 0.5 || !is_arithmetic(node, "aten::add")) return std::nullopt;
    const size_t side = number_in(node->inputs[0]) ? 1 : 0;
    const Node* curve = number_in(node->inputs[1 - side]) == 1 ? inner(node->inputs[side]) : nullptr;
    constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    if (is_op(curve, "aten::tanh") &&
        is_about(polynomial_in(x, curve->inputs[0]), {0, kRootOfTwoOverPi, 0, kRootOfTwoOverPi * 0.044715})) {
      return Replacement{"aten::gelu", {x}, {"tanh"}};
    }
    if (is_op(curve, "aten::erf") && is_about(polynomial_in(x, curve->inputs[0]), {0, 1 / std::numbers::sqrt2})) {
      return Replacement{"aten::gelu", {x}, {"none"}};
    }
    return std::nullopt;
  }

  /// Looks through a conversion to a constant dtype, and returns that too, or else None.
  std::pair<Variable*, Value> before_cast(Variable* variable) {
    const Node* cast = produced_by(variable, "aten::to.dtype");
    const std::optional<Value> dtype = cast != nullptr ? ir::constant_value(*cast->inputs[1]) : std::nullopt;
    if (!dtype || !is_constant(cast->inputs[4], Value()) || inner(variable) == nullptr) return {variable, {}};
    return {cast->inputs[0], *dtype};
  }

  /// x * rsqrt(mean(x ** 2, -1, keepdim=True) + epsilon)
  std::optional<Replacement> scaled_by_rms(const Node* product, const Value& scaled_dtype, const Value& weight) {
    const Node* root = product != nullptr ? inner(product->inputs[1], "aten::rsqrt") : nullptr;
    const Node* sum = root != nullptr ? inner(root->inputs[0]) : nullptr;
    if (!is_arithmetic(sum, "aten::add")) return std::nullopt;
    const std::optional<double> epsilon = number_in(sum->inputs[1]);
    const Node* mean = inner(sum->inputs[0], "aten::mean.dim");
    if (!epsilon || mean == nullptr || !is_constant(mean->inputs[1], Shape{-1}) ||
        !is_constant(mean->inputs[2], true) || !is_constant(mean->inputs[3], Value())) {
      return std::nullopt;
    }
    const Node* square = inner(mean->inputs[0], "aten::pow.Tensor_Scalar");
    if (square == nullptr || number_in(square->inputs[1]) != 2) return std::nullopt;
    Variable* x = product->inputs[0];
    const auto [squared, statistics_dtype] =
        square->inputs[0] == x ? std::pair(x, Value()) : before_cast(square->inputs[0]);
    if (squared != x) return std::nullopt;
    return Replacement{"modelrun::scale_by_rms", {x}, {*epsilon, statistics_dtype, scaled_dtype, weight}};
  }

  const Uses& uses_;
  const Node* last_;
  const Node* first_;
};

}  // namespace

void recognize_composites(PassContext& context) {
  const Uses uses(context.graph);
  const Aliases aliases(context.graph);
  Rewriter rewriter(context.graph);
  // A pattern that is part of a longer one is replaced too, and then nothing reads it.
  for_each_node(context.graph.body(), [&](const Node* last) {
    for (const auto pattern : {&Matcher::activation, &Matcher::rms_norm, &Matcher::rotary_embedding}) {
      Matcher matcher(uses, last);
      std::optional<Replacement> found = (matcher.*pattern)();
      const auto changes = [&](const Variable* input) {
        return aliases.is_written_between(input, matcher.first(), last);
      };
      if (!found || std::ranges::any_of(found->inputs, changes)) continue;
      for (Value& constant : found->constants) found->inputs.push_back(rewriter.constant(std::move(constant)));
      rewriter.replace(last->outputs[0], rewriter.call_before(last, found->name, std::move(found->inputs))->outputs[0]);
      return;
    }
  });
  rewriter.commit();
}

}  // namespace modelrun
