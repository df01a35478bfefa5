#pragma once

#include <modelrun/package.h>

/// Models for tests of the runtime's own behaviour, which any model would serve.
namespace modelrun::testing {

/// Different numbers for each seed, between -1 and 1.
Tensor noise(const Shape& sizes, int seed);

/// `forward(images)` for images of 4 channels, in any number and size: convolutions, a linear layer and attention,
/// so that it meets fusion, packed weights and each cache of kernels.
Package network();

/// `forward(x)` adds x to a buffer that starts at 5, appends to a list, assigns an attribute and returns the buffer's
/// product with a weight of 2. `length()` reads the list.
Package accumulator();

}  // namespace modelrun::testing
