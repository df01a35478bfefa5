#include "backends/cpu/convolution/panels.h"

#include <algorithm>

#include "backends/cpu/convolution/integer_direct.h"
#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu::convolution {

namespace {

/// Turns each [lane][column] into [column][lane].
void run_lanes_along_depth(float* weights, int64_t depth, int64_t columns, int64_t lanes) {
  const CachedVector<float> original(weights, weights + depth * columns);
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      weights[(row / lanes * columns + column) * lanes + row % lanes] = original[row * columns + column];
    }
  }
}

}  // namespace

PackedFilter::PackedFilter(const Filter& filter)
    : integers(pack_integer_filter(filter)), groups(filter.geometry.groups), group_inputs(filter.weight.size(1)) {
  if (!integers.empty()) return;
  const TileKernels& kernels = tile_kernels();
  const int64_t depth = filter.weight.numel() / filter.weight.size(0);
  const int64_t outputs = filter.group_outputs();
  // Narrow tiles pay for summing the lanes of each output, which takes this much depth for each to be worth it.
  constexpr int64_t kNarrowDepth = 32;
  const bool is_narrow =
      2 * outputs <= kernels.lanes && group_inputs % kernels.lanes == 0 && depth >= kNarrowDepth * outputs;
  const int64_t unit = is_narrow ? 1 : kernels.lanes;
  const int64_t vectors = divide_up(outputs, unit);
  const int64_t count = divide_up(vectors, kernels.panel_width / kernels.lanes);
  int64_t offset = 0;
  for (int64_t group = 0; group < filter.geometry.groups; ++group) {
    for (int64_t index = 0; index < count; ++index) {
      const int64_t first = split_point(vectors, count, index) * unit;
      const int64_t width = split_point(vectors, count, index + 1) * unit - first;
      panels.push_back({.offset = offset,
                        .width = width,
                        .first_input = group * group_inputs,
                        .first_output = group * outputs + first,
                        .outputs = std::min(width, outputs - first),
                        .tiles = (is_narrow ? kernels.narrow_tiles : kernels.float32().tiles)[width / unit - 1]});
      offset += depth * width;
    }
  }

  weights = empty({offset});
  auto* data = weights.data<float>();
  parallel_for(std::ssize(panels), grain_for(depth * panels[0].width), [&](int64_t begin, int64_t end) {
    for (const Panel& panel : std::span(panels).subspan(begin, end - begin)) {
      filter.pack(panel.first_output, panel.outputs, panel.width, data + panel.offset);
      if (is_narrow) run_lanes_along_depth(data + panel.offset, depth, panel.width, kernels.lanes);
    }
  });
}

Share share_of(int64_t rows, int64_t panels, double row_cost, double panel_cost, int thread, int threads) {
  int64_t across = 1;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t candidate = 1; candidate <= std::min<int64_t>(threads, panels); ++candidate) {
    const auto height = static_cast<double>(divide_up(rows, threads / candidate));
    const auto width = static_cast<double>(divide_up(panels, candidate));
    const double cost = height * width + height * row_cost + width * panel_cost;
    if (cost >= least) continue;
    least = cost;
    across = candidate;
  }
  const int64_t down = threads / across;
  if (thread >= down * across) return {};
  return {split_point(rows, down, thread / across), split_point(rows, down, thread / across + 1),
          split_point(panels, across, thread % across), split_point(panels, across, thread % across + 1)};
}

}  // namespace modelrun::cpu::convolution
