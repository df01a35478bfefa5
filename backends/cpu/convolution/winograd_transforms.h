#pragma once

#include "backends/cpu/convolution/direct.h"

/// Winograd's F(4x4, 3x3): a 6x6 patch of inputs and a 3x3 filter are each taken to 36 points, where multiplying
/// them gives 4x4 outputs with a quarter of the multiplications.
namespace modelrun::cpu::convolution::winograd {

inline constexpr int64_t kOutputSide = 4;
inline constexpr int64_t kPatchSide = 6;
inline constexpr int64_t kPoints = kPatchSide * kPatchSide;
/// Weights are transformed for two rows of points at a time.
inline constexpr int64_t kPointsInPass = 2 * kPatchSide;

/// Names a patch by its first output.
struct Patch {
  int64_t image;
  int64_t y;
  int64_t x;
};

/// In each, a point's values start `stride` floats after those of the point before.
struct Transforms {
  /// Writes [point][channel], in whole vectors. `zeros` has a float for each channel.
  void (*input)(const DirectProblem& problem, const Patch& patch, const float* zeros, float* points, int64_t stride);
  /// Writes [point of the pass][count], from nine runs of `count` weights that lie `tap_stride` apart.
  void (*weights)(int64_t pass, const float* taps, int64_t tap_stride, int64_t count, float* points, int64_t stride);
  /// Finishes and stores a panel's outputs from [point][channel of the panel].
  void (*output)(const DirectProblem& problem, const Patch& patch, const Panel& panel, const float* points,
                 int64_t stride);
};

const Transforms& transforms();

}  // namespace modelrun::cpu::convolution::winograd
