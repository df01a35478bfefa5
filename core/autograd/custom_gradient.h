#pragma once

#include <modelrun/autograd.h>

#include "core/autograd/backward.h"

/// Running the backward that a user registered.
namespace modelrun::autograd {

/// The declaration that the backward's C++ function must match. Throws if it saves a name that `forward` lacks.
Schema backward_schema(const Schema& forward, const Gradient& gradient);

/// Whether the backward takes the value at `place`, counting through the arguments and then the results.
bool saves(const Schema& forward, const Gradient& gradient, size_t place);

void apply_custom_gradient(Backward& backward);

}  // namespace modelrun::autograd
