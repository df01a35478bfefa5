#pragma once

#include "core/autograd/formulas.h"
#include "core/base/function_ref.h"
#include "ops/gradients/lazy.h"

/// The gradients of pointwise operators. One formula serves an operator alone and as a link of a fused chain.
namespace modelrun::autograd {

/// One call of a pointwise operator, and the argument whose gradient is asked for.
struct Point {
  /// An argument. A tensor comes in the gradient's dtype, unless that would lose something.
  Lazy operator[](size_t place) const;

  const Operator& op;
  size_t index;
  /// The result's gradient.
  Lazy g;
  FunctionRef<Lazy(size_t)> argument;
  FunctionRef<Lazy()> result;
};

/// Gives the argument's gradient with the result's sizes. Empty if the argument has none.
using Slope = Lazy (*)(const Point& p);

void define_pointwise(Names names, Saves saves, Slope slope, bool is_holomorphic = true);

/// Whether a chain that is to be differentiated may have the operator as a link.
bool has_pointwise_gradient(const Operator& op);

inline Lazy zero_slope(const Point& p) { return lazy<"aten::zeros_like">(p.g); }

}  // namespace modelrun::autograd
