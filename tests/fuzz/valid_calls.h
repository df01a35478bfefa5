#pragma once

#include <random>

#include "tests/fuzz/recipes.h"

/// Blind changes seldom get past an operator's checks to its kernel. So fuzzing starts from calls that each accepts.
namespace modelrun::fuzz {

/// Empty if the operator accepts the call, and otherwise its error.
std::string refusal_of(const CallRecipe& recipe);

/// `recipe` with one byte changed, to a number below `bound`.
CallRecipe mutated(const CallRecipe& recipe, std::mt19937& random, unsigned bound);

/// Searches from the plainest call, keeping each change that makes the operator say something new.
std::optional<CallRecipe> find_valid_call(const Operator& op);

/// Programs of one valid call for each operator that has one, and chains of those that passes look for.
std::vector<std::string> seed_programs();

}  // namespace modelrun::fuzz
