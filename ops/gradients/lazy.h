#pragma once

#include "core/dispatch/builtin.h"

namespace modelrun::autograd {

/// A tensor or a number, or pointwise operators on those that have not run yet, so that a formula written in ordinary
/// notation makes one pass over memory. What cannot be fused runs at once, as everything does while it is recorded.
/// For one thread. Copies share what has been computed.
class Lazy {
 public:
  Lazy() = default;
  Lazy(Value value);
  Lazy(Tensor tensor) : Lazy(Value(std::move(tensor))) {}
  Lazy(double number) : Lazy(Value(number)) {}

  /// Any operand of a pointwise operator may be a number, whatever the overload. Defaults may be left out.
  static Lazy call(const Operator& op, std::vector<Lazy> operands);

  /// Computes them all, and what they share only once. If that `is_final`, no other Lazy that they were made from
  /// may be read afterwards, since its memory is reused.
  static void evaluate(std::span<const Lazy> results, bool is_final = false);

  explicit operator bool() const { return static_cast<bool>(node_); }
  bool is_tensor() const;
  bool is_none() const;
  /// Of a tensor.
  const Shape& sizes() const;
  DType dtype() const;
  /// The two tensors, if this is their product and has not been computed.
  std::optional<std::pair<Lazy, Lazy>> factors() const;

  const Value& value() const;
  const Tensor& tensor() const { return value().to_tensor(); }

  friend Lazy operator+(const Lazy& a, const Lazy& b) { return add(a, b); }
  friend Lazy operator-(const Lazy& a, const Lazy& b) { return subtract(a, b); }
  friend Lazy operator*(const Lazy& a, const Lazy& b) { return multiply(a, b); }
  friend Lazy operator/(const Lazy& a, const Lazy& b) { return divide(a, b); }
  friend Lazy operator-(const Lazy& a) { return multiply(a, -1.0); }

 private:
  struct Node;
  class Fusion;

  static Lazy add(const Lazy& a, const Lazy& b);
  static Lazy subtract(const Lazy& a, const Lazy& b);
  static Lazy multiply(const Lazy& a, const Lazy& b);
  static Lazy divide(const Lazy& a, const Lazy& b);
  /// Empty unless this is a real number.
  std::optional<double> number() const;
  Node& node() const;

  Ref<RefCounted> node_;
};

/// lazy<"aten::exp">(x).
template <OperatorName Name, class... Args>
Lazy lazy(const Args&... args) {
  static const Operator& op = get_operator(Name.text);
  return Lazy::call(op, {Lazy(args)...});
}

inline Lazy choose(const Lazy& condition, const Lazy& chosen, const Lazy& otherwise) {
  return lazy<"aten::where.self">(condition, chosen, otherwise);
}
inline Lazy is_above(const Lazy& a, const Lazy& b) { return lazy<"aten::gt.Tensor">(a, b); }
inline Lazy is_at_least(const Lazy& a, const Lazy& b) { return lazy<"aten::ge.Tensor">(a, b); }
inline Lazy is_equal(const Lazy& a, const Lazy& b) { return lazy<"aten::eq.Tensor">(a, b); }
/// `gradient` where `condition` holds, and exactly 0 elsewhere, even if the gradient is not finite there.
inline Lazy only_where(const Lazy& condition, const Lazy& gradient) { return choose(condition, gradient, 0.0); }
inline Lazy except_where(const Lazy& condition, const Lazy& gradient) { return choose(condition, 0.0, gradient); }

}  // namespace modelrun::autograd
