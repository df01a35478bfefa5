#pragma once

#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/convolution/strip.h"

namespace modelrun::cpu::convolution {

/// A convolution in which each output channel reads its own input channel, or the few that share a group with it.
class DepthwiseConvolution final : public FloatConvolution {
 public:
  /// Some of the output, as ranges. Rows are counted through all planes and images. Columns are counted within
  /// a phase, and those past its end are ignored.
  struct Part {
    int64_t first_row;
    int64_t last_row;
    int64_t first_column;
    int64_t last_column;
    int64_t first_channel;
    int64_t last_channel;
  };

  /// Whether groups have as many outputs as inputs, and a vector holds a whole number of them, or have one input and a
  /// few outputs.
  static bool takes(const Filter& filter);

  explicit DepthwiseConvolution(const Filter& filter);

  void compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const override;

  /// Whether it is not transposed, and has as many outputs as inputs.
  bool is_plain() const { return !transposed_ && multiplier_ == 1; }
  const Window& window() const { return window_; }
  int64_t multiplications_per_window() const { return weights_.numel(); }
  /// Runs on this thread. `output.data` and the residual point at the part's first row. Of the input's rows,
  /// row r lies in place r % `held_rows`, which lets a caller keep only the latest few.
  void compute_part(const Images& input, int64_t held_rows, const FloatEpilogue& epilogue, const Images& output,
                    const Part& part) const;

 private:
  struct Run {
    const float* row;
    int64_t first_column;
  };

  /// The input that an output reads through a tap, along one axis. A transposed convolution may read none.
  std::optional<int64_t> source_of(size_t axis, int64_t output, int64_t tap) const;
  /// Lists the runs of one output row and column whose input row is not padding, and returns how many there are.
  int64_t find_runs(const Images& input, int64_t held_rows, const Extent& size, int64_t row, int64_t column,
                    int64_t run_taps, Run* runs, const float** weights) const;
  /// Channels-last floats, with a channel for each of the output's.
  Tensor staged(const Tensor& input) const;
  /// How a row of outputs is computed: in phases, of which each takes every so many outputs with the same taps.
  struct RowPlan {
    StripKernel kernel;
    int64_t phases;
    /// How far apart the inputs of a phase's neighbouring outputs lie.
    int64_t stride;
  };
  RowPlan plan_row(int64_t width) const;

  Window window_;
  bool transposed_;
  int64_t group_;
  int64_t multiplier_;
  /// [tap][input of the group][channel]. So few that they stay float32.
  Tensor weights_;
  /// What a tap in the padding reads.
  Tensor zeros_;
};

}  // namespace modelrun::cpu::convolution
