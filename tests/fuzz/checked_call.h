#pragma once

#include "tests/fuzz/recipes.h"

namespace modelrun::fuzz {

/// Runs the recipe's operator under limits(), and returns its results. Throws an Error if the operator refuses.
///
/// Reports a Finding if it does what its registration hides from the optimiser, by changing or returning an argument,
/// or, under AddressSanitizer, if a result holds memory that was never written.
ValueList checked_call(const CallRecipe& recipe, const ValueList& arguments);

}  // namespace modelrun::fuzz
