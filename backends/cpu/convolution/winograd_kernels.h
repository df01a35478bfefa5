#pragma once

#include "backends/cpu/convolution/float_convolution.h"

/// Winograd's F(4x4, 3x3): a 6x6 patch of inputs and a 3x3 filter are each taken to 6x6 points, where multiplying
/// them gives 4x4 outputs with a quarter of the multiplications.
///
/// Along each axis the points are 0, a, -a and then their reciprocals: infinity, 1/a, -1/a. The second triple is the
/// first with the order of the taps reversed, so one kernel serves both.
///
/// The transforms give every output of a patch a rounding error in proportion to the patch's largest input. So that an
/// output depends on its own window alone, it is summed directly wherever that error could show.
namespace modelrun::cpu::convolution::winograd {

inline constexpr int64_t kTaps = 9;
inline constexpr int64_t kOutputSide = 4;
inline constexpr int64_t kPatchSide = 6;
inline constexpr int64_t kPoints = kPatchSide * kPatchSide;
inline constexpr int64_t kTriples = kPoints / 3;
/// The textbook's 1 and 2, in place of this and its reciprocal, lose several times more precision.
inline constexpr float kA = 0.625F;

struct Problem {
  /// [vector of outputs][input channel][tap][lane].
  const float* weights;
  Window window;
  Images input;
  SplitEpilogue epilogue;
  Images output;
  /// What a tap in the padding reads: a zero for each channel.
  const float* zeros;
};

/// Names a patch by its first output.
struct Patch {
  int64_t image;
  int64_t y;
  int64_t x;
  // transform_input() sets these. Bit 4 * row + column stands for an output.
  /// The outputs whose windows are far smaller than the patch's largest input.
  uint32_t quiet = 0;
  /// Those of them whose windows are all zeros.
  uint32_t blank = 0;
};

/// The sums over the input channels for one triple of points, a few patches and one vector of outputs.
struct Product {
  int64_t channels;
  /// [vector of channels][point of the triple][Kernels::max_patches][lane].
  const float* inputs;
  /// For each channel, `stride` floats apart, the three vectors of a row of taps, whose ends lie at these offsets.
  const float* taps;
  int64_t stride;
  int64_t near;
  int64_t far;
  /// A mixing kernel is given the filter's middle row. It adds the rows before and after, which lie `mix_step` away,
  /// for the vertical point `mix_point`, and leaves the row of taps that results in `mixed`.
  int64_t mix_step;
  float mix_point;
  float* mixed;
  /// [patch][kPoints][lane].
  float* sums;
  /// As in Tile.
  uintptr_t prefetch;
  int64_t prefetch_step;
};

/// How many floats apart the points of a patch lie.
struct PointStrides {
  int64_t triple;
  /// Within a triple.
  int64_t point;
  /// From one vector of channels to the next.
  int64_t vector;
};

struct Kernels {
  using Multiply = void (*)(Product&);

  int64_t lanes;
  int64_t max_patches;
  /// By patches - 1.
  Multiply multiply[8];
  Multiply mix_and_multiply[8];
  void (*transform_input)(const Problem& problem, Patch& patch, float* points, const PointStrides& strides);
  /// Finishes and stores `count` output channels from `first` on. Its triples lie three points apart.
  void (*transform_output)(const Problem& problem, const Patch& patch, int64_t first, int64_t count, const float* sums,
                           const PointStrides& strides);
};

const Kernels& kernels();

/// Where the patches start along one axis. With dilation d, every d-th output belongs to the same patch.
class PatchAxis {
 public:
  PatchAxis(const Problem& problem, size_t axis) : dilation_(problem.window.dilation[axis]) {
    const int64_t size = problem.output.size[axis];
    const int64_t span = kOutputSide * dilation_;
    count_ = size / span * dilation_ + std::min(size % span, dilation_);
  }

  int64_t count() const { return count_; }
  int64_t start(int64_t index) const { return index / dilation_ * kOutputSide * dilation_ + index % dilation_; }

 private:
  int64_t dilation_;
  int64_t count_;
};

/// All the patches of a problem, in row-major order.
class PatchGrid {
 public:
  explicit PatchGrid(const Problem& problem) : down_(problem, 1), across_(problem, 2) {}

  int64_t in_image() const { return down_.count() * across_.count(); }
  Patch at(int64_t index) const {
    const int64_t row = index / across_.count();
    return {row / down_.count(), down_.start(row % down_.count()), across_.start(index % across_.count())};
  }

 private:
  PatchAxis down_;
  PatchAxis across_;
};

}  // namespace modelrun::cpu::convolution::winograd
