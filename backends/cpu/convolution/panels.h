#pragma once

#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/integer/integer_weight.h"

namespace modelrun::cpu::convolution {

/// The weights of a run of one group's output channels.
struct Panel {
  /// Where its [tap][input channel][width] floats start among the packed weights.
  int64_t offset;
  /// Whole vectors, unless the tiles are the narrow ones.
  int64_t width;
  int64_t first_input;
  int64_t first_output;
  int64_t outputs;
  /// By rows - 1.
  const TileFunction* tiles;
};

/// A filter in the order in which tiles read it. One copy serves every image size.
struct PackedFilter {
  explicit PackedFilter(const Filter& filter);

  Tensor weights;
  std::vector<Panel> panels;
  /// By phase and then by group. If there are any, there are no panels.
  std::vector<IntegerWeight> integers;
  int64_t groups;
  int64_t group_inputs;
};

/// One thread's part of a grid of rows and panels.
struct Share {
  int64_t first_row;
  int64_t last_row;
  int64_t first_panel;
  int64_t last_panel;
};

/// Those of a direct convolution. Fetching a panel from memory takes as long as multiplying it by a dozen rows.
inline constexpr double kRowCost = 0.5;
inline constexpr double kPanelCost = 12;

/// Divides the work so that the slowest thread finishes soonest. Costs are in units of one row times one panel:
/// a thread pays `row_cost` for each row that it touches, and `panel_cost` for each panel.
Share share_of(int64_t rows, int64_t panels, double row_cost, double panel_cost, int thread, int threads);

}  // namespace modelrun::cpu::convolution
