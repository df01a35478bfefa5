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

/// Zeros with the sizes of an argument, and the dtype of the gradient.
Tensor zeros_for(Backward& backward, size_t index);

/// The product of `a` and `b`, which have one dtype, summed down to the sizes of `form`, and laid out as that is.
Tensor summed_product(const Tensor& a, const Tensor& b, const OutputForm& form);

inline Tensor transposed(const Tensor& x) { return x.transpose(-1, -2); }
Tensor conjugate(const Tensor& x);
inline Tensor adjoint(const Tensor& x) { return conjugate(transposed(x)); }
Tensor is_zero(const Tensor& x);
/// Whether any element of a mask is true.
bool any(const Tensor& mask);

using Arguments = std::span<const Value>;

/// The gradient of an operator that equals `forward`, a composition of operators that have gradients. The backward
/// pass records `forward` on the saved arguments and goes back through that.
void differentiate_parts(Backward& backward, Value (*forward)(Arguments));
void define_by_parts(Names names, Value (*forward)(Arguments));

/// The gradient of an operator that only copies elements of the arguments at `moved` into its results, and fills
/// the rest with constants. The operator is run again on the elements' numbers, to see where each one went.
/// `fill` is the argument that gives the constant, if there is one.
void define_by_tracing(Names names, std::initializer_list<size_t> moved, std::optional<size_t> fill = {});

}  // namespace modelrun::autograd
