#pragma once

#include "backends/gpu/kernels/epilogue.h"
#include "backends/gpu/kernels/team.h"

namespace modelrun::gpu {

/// Linear layers on so few rows that the time goes to reading the weights, and to launching. So it reads quantized
/// weights as they are, and does all the layers that share an input. A team takes kColumns outputs, a warp to each.
struct MultiplyFewRows {
  static constexpr int kMaxRows = 4;
  static constexpr int kMaxLayers = 3;
  static constexpr int kColumns = 2 * kQuad;
  static constexpr int kMaxLanes = kColumns * kWarpLanes;
  struct Shared {
    /// The extra number keeps the sums that are read together in different banks.
    float sums[kMaxRows][kColumns][kWarpLanes + 1];
  };

  struct Layer {
    /// Contiguous [outputs][depth]. Floats, or with scales int8 in whole, aligned quads.
    Array weight;
    /// Contiguous [outputs][depth / group], or absent.
    Array scales;
    uint32_t group = 1;
    int64_t first_team = 0;
    EpilogueOutput output;
  };

  /// Contiguous [rows][depth].
  Array input;
  int rows = 1;
  uint32_t depth = 1;
  int layer_count = 0;
  Layer layers[kMaxLayers];

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    int number = layer_count - 1;
    while (team.index() < layers[number].first_team) --number;
    const Layer& layer = layers[number];
    const int64_t first_column = (team.index() - layer.first_team) * kColumns;
    Shared& shared = team.shared();

    team.each([&](int lane) {
      const int64_t column = first_column + lane / kWarpLanes;
      const uint32_t end = column < layer.output.channels ? depth : 0;
      float sums[kMaxRows] = {};
      for (uint32_t place = lane % kWarpLanes * kQuad; place < end; place += kWarpLanes * kQuad) {
        const int width = quad_count(place, depth);
        const Quad<float> weights = read_weights(layer, column, place, width);
        MODELRUN_UNROLL
        for (int row = 0; row < kMaxRows; ++row) {
          if (row < rows)
            sums[row] = add_dot(sums[row], weights, load_quad<float>(input, int64_t{row} * depth + place, width));
        }
      }
      MODELRUN_UNROLL
      for (int row = 0; row < kMaxRows; ++row) shared.sums[row][lane / kWarpLanes][lane % kWarpLanes] = sums[row];
    });
    team.each([&](int lane) {
      const int row = lane / (kColumns / kQuad);
      const int first = lane % (kColumns / kQuad) * kQuad;
      if (row >= rows || first_column + first >= layer.output.channels) return;
      Quad<float> totals = Quad<float>::of(0);
      for (int part = 0; part < kWarpLanes; ++part) {
        MODELRUN_UNROLL
        for (int i = 0; i < kQuad; ++i) totals[i] += shared.sums[row][first + i][part];
      }
      layer.output.finish(totals, row, first_column + first);
    });
  }

  MODELRUN_DEVICE Quad<float> read_weights(const Layer& layer, int64_t column, uint32_t place, int width) const {
    const int64_t index = column * depth + place;
    if (layer.scales.data == nullptr) return load_quad<float>(layer.weight, index, width);
    const auto scale = load<float>(layer.scales, column * (depth / layer.group) + place / layer.group);
    const uint32_t bytes = *layer.weight.as<uint32_t>(index / kQuad);
    Quad<float> weights;
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) weights[i] = scale * static_cast<float>(static_cast<int8_t>(bytes >> (8U * i)));
    return weights;
  }
};

}  // namespace modelrun::gpu
