#pragma once

#include "backends/cpu/convolution/phase.h"
#include "backends/cpu/integer/integer_weight.h"

/// A direct convolution in integers. Each window is gathered and rounded with scales of its own, so an output's error
/// depends on nothing outside its window.
namespace modelrun::cpu::convolution {

/// By phase and then by group. Empty if the filter may not be rounded, or would be no faster.
std::vector<IntegerWeight> pack_integer_filter(const Filter& filter);

/// Computes one thread's share of a phase.
void convolve_integers(std::span<const IntegerWeight> groups, const Phase& phase, const FloatEpilogue& epilogue,
                       int thread, int threads);

}  // namespace modelrun::cpu::convolution
