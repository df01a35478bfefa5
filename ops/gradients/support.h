#pragma once

#include <modelrun/containers.h>
#include <modelrun/tensor_math.h>

#include "core/autograd/formulas.h"

/// What the gradient formulas are written with.
namespace modelrun::autograd {

/// Calls "aten::<name>", which returns one tensor.
Tensor aten(std::string_view name, std::initializer_list<Value> arguments);

/// An argument that may be a tensor or a number, as a tensor of the gradient's dtype.
Tensor operand(Backward& backward, size_t index);

/// `gradient` where `condition` holds, and exactly 0 elsewhere, even if the gradient is not finite there.
Tensor masked(const Tensor& gradient, const Tensor& condition);

using Arguments = std::span<const Value>;

/// The gradient of an operator that equals `forward`, a composition of operators that have gradients. The backward
/// pass records `forward` on the saved arguments and goes back through that.
Formula by_parts(Value (*forward)(Arguments));

/// The gradient of an operator that only copies elements of the arguments at `moved` into its results, and fills
/// the rest with constants. The operator is run again on the elements' numbers, to see where each one went.
/// `fill` is the argument that gives the constant, if there is one.
Formula moves_elements(std::initializer_list<size_t> moved, std::optional<size_t> fill = {});

}  // namespace modelrun::autograd
