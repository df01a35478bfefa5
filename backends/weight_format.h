#pragma once

#include <modelrun/dtype.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace modelrun {

/// How a layer's weight is stored: as floats, or as whole numbers and scales.
struct WeightFormat {
  DType element = DType::Float32;
  /// How many bits a whole number needs, or 0 for floats.
  int bits = 0;
  /// How many neighbouring inputs share a scale, or 0 if all those of an output do.
  int64_t group = 0;
  /// Whether the weights are for inputs of which each kRotation were multiplied by the matrix of rotation_entry().
  bool is_rotated = false;

  constexpr bool is_quantized() const { return bits > 0; }
  bool operator==(const WeightFormat&) const = default;
};

/// With groups of 64, GPT-2's perplexity rises by over 1%.
inline constexpr int64_t kWeightGroup = 32;
inline constexpr WeightFormat kInt8Weights{DType::Int8, 8, kWeightGroup};
inline constexpr WeightFormat kInt4Weights{DType::Int8, 4, kWeightGroup};

inline constexpr int64_t kRotation = 64;

/// An orthogonal matrix that spreads one large input over all its neighbours. It is Hadamard's, with the signs of some
/// rows changed so that it spreads a constant too.
constexpr float rotation_entry(uint64_t row, uint64_t column) {
  return (std::popcount(row & column) + std::popcount(row & (row >> 3U))) % 2 == 0 ? 0.125F : -0.125F;
}

/// Whether these are whole numbers or short binary fractions, as those of a filter that counts, blurs or finds edges.
/// Their sums over integers are exact, and stay so only if the weights are neither transformed nor scaled.
template <class Floats = std::span<const float>>
bool is_fixed_point(const Floats& weights) {
  constexpr float kFinestDenominator = 1024;
  const auto is_on_grid = [](float weight) { return std::fmod(weight, 1 / kFinestDenominator) == 0; };
  return std::ranges::all_of(weights, is_on_grid) && std::ranges::any_of(weights, std::identity());
}

/// How far a backend may round the operands of a layer's products. It does so only where that is faster.
enum class Rounding : uint8_t {
  None,
  /// To about TF32's error.
  Fine,
  /// To about bfloat16's.
  Coarse,
  /// The inputs to 8 bits, with a scale for each row or window. The weights are whole numbers of 8 bits already.
  Bytes,
};

}  // namespace modelrun
