#pragma once

#include <modelrun/ref.h>
#include <modelrun/shape.h>

#include <span>

#include "backends/gpu/kernels/walk.h"
#include "core/base/function_ref.h"

namespace modelrun::gpu {

/// A tensor's memory, with a stride for each dimension of an operation. An absent array is passed along.
struct WalkedOperand {
  Array array;
  Shape strides;
};

/// How many places a walk has.
int64_t place_count(const Walk& walk);

/// Covers an operation of `sizes` with as few walks as will do, in the order of the first operand's memory.
/// `visit` gets each with its operands. There is none if a size is 0.
void for_each_walk(const Shape& sizes, std::span<const WalkedOperand> operands,
                   FunctionRef<void(Walk, std::span<Strided>)> visit);

}  // namespace modelrun::gpu
