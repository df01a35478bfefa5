#include "backends/cpu/convolution/panels.h"

#include <algorithm>

#include "backends/cpu/parallel.h"

namespace modelrun::cpu::convolution {

PackedFilter::PackedFilter(const Filter& filter) : group_inputs(filter.weight.size(1)) {
  const TileKernels& kernels = tile_kernels();
  const int64_t depth = filter.weight.numel() / filter.weight.size(0);
  const int64_t outputs = filter.group_outputs();
  const int64_t vectors = divide_up(outputs, kernels.lanes);
  const int64_t count = divide_up(vectors, kernels.vectors);
  int64_t offset = 0;
  for (int64_t group = 0; group < filter.geometry.groups; ++group) {
    for (int64_t index = 0; index < count; ++index) {
      const int64_t first = split_point(vectors, count, index) * kernels.lanes;
      const int64_t width = split_point(vectors, count, index + 1) * kernels.lanes - first;
      panels.push_back({.offset = offset,
                        .width = width,
                        .first_input = group * group_inputs,
                        .first_output = group * outputs + first,
                        .outputs = std::min(width, outputs - first),
                        .tiles = kernels.functions[width / kernels.lanes - 1]});
      offset += depth * width;
    }
  }

  const Tensor floats = empty({offset});
  float* data = floats.data<float>();
  parallel_for(std::ssize(panels), grain_for(depth * panels[0].width), [&](int64_t begin, int64_t end) {
    for (const Panel& panel : std::span(panels).subspan(begin, end - begin)) {
      filter.pack(panel.first_output, panel.outputs, panel.width, data + panel.offset);
    }
  });
  weights = floats.to(filter.dtype);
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
