// Convolution as a matrix product whose left operand is a table of pointers into the image.
#include "backends/cpu/convolution/direct.h"

#include <algorithm>

#include "backends/cpu/gemm.h"
#include "backends/cpu/parallel.h"

namespace modelrun::cpu::convolution {
namespace {

/// Rows of a panel to use at a time, so that they and the next ones stay in the second-level cache.
constexpr int64_t kBlockDepth = 1024;
constexpr int64_t kCacheLine = 64;

/// A grid of outputs that use the same taps. That is all of them, unless a transposed convolution has a stride.
struct Phase {
  Extent size{};
  Extent first_output{};
  Extent output_step{1, 1, 1};
  Extent input_step{1, 1, 1};
  /// Floats that each tap reads.
  int64_t depth = 0;
  /// For each tap, where in the input it lies for the first output, and its first row of weights.
  CachedVector<Extent> tap_positions;
  CachedVector<int64_t> weight_rows;
};

/// Calls visit(index) for each index inside `size`, in row-major order.
template <class Visit>
void for_each_index(const Extent& size, const Visit& visit) {
  for (int64_t z = 0; z < size[0]; ++z) {
    for (int64_t y = 0; y < size[1]; ++y) {
      for (int64_t x = 0; x < size[2]; ++x) visit(Extent{z, y, x});
    }
  }
}

int64_t flat_index(const Extent& index, const Extent& size) {
  return (index[0] * size[1] + index[1]) * size[2] + index[2];
}

Phase forward_phase(const DirectProblem& problem) {
  const Window& window = problem.window;
  Phase phase{.size = problem.output.size, .input_step = window.stride, .depth = problem.filter.group_inputs};
  Extent taps = window.kernel;
  // The taps of a row are one run of memory when none of them can fall outside the image.
  if (phase.depth == problem.input.channels && window.dilation[2] == 1 && window.padding[2] == 0 &&
      (phase.size[2] - 1) * window.stride[2] + taps[2] <= problem.input.size[2]) {
    phase.depth *= std::exchange(taps[2], 1);
  }
  for_each_index(taps, [&](const Extent& tap) {
    Extent& position = phase.tap_positions.emplace_back();
    for (size_t axis = 0; axis < 3; ++axis) position[axis] = tap[axis] * window.dilation[axis] - window.padding[axis];
    phase.weight_rows.push_back(flat_index(tap, taps) * phase.depth);
  });
  return phase;
}

/// Output o takes input (o + padding - tap * dilation) / stride through each tap for which that divides evenly.
Phase transposed_phase(const DirectProblem& problem, const Extent& first) {
  const Window& window = problem.window;
  Phase phase{.first_output = first, .output_step = window.stride, .depth = problem.filter.group_inputs};
  for (size_t axis = 0; axis < 3; ++axis) {
    phase.size[axis] = divide_up(problem.output.size[axis] - first[axis], window.stride[axis]);
  }
  for_each_index(window.kernel, [&](const Extent& tap) {
    Extent position;
    for (size_t axis = 0; axis < 3; ++axis) {
      const int64_t distance = first[axis] + window.padding[axis] - tap[axis] * window.dilation[axis];
      if (distance % window.stride[axis] != 0) return;
      position[axis] = distance / window.stride[axis];
    }
    phase.tap_positions.push_back(position);
    phase.weight_rows.push_back(flat_index(tap, window.kernel) * phase.depth);
  });
  return phase;
}

/// Computes one thread's share of a phase, a block of pixels at a time.
class Worker {
 public:
  Worker(const DirectProblem& problem, const Phase& phase)
      : problem_(problem), phase_(phase), taps_(std::ssize(phase.weight_rows)) {}

  void run(int thread, int threads) {
    const std::vector<Panel>& panels = problem_.filter.panels;
    const int64_t pixels = problem_.output.batch * volume(phase_.size);
    // Fetching a panel from memory takes as long as multiplying it by a dozen rows.
    const Share share = share_of(pixels, std::ssize(panels), 0.5, 12, thread, threads);
    const int64_t rows = share.last_row - share.first_row;
    if (rows == 0) return;
    panels_ = std::span(panels).subspan(share.first_panel, share.last_panel - share.first_panel);

    const int64_t blocks = divide_up(rows, block_rows());
    reserve(divide_up(divide_up(rows, blocks), kTileRows));
    for (int64_t block = 0; block < blocks; ++block) {
      locate(share.first_row + split_point(rows, blocks, block),
             share.first_row + split_point(rows, blocks, block + 1));
      for (const Panel& panel : panels_) multiply(panel);
    }
  }

 private:
  /// Weights that stay in the cache allow small blocks, whose outputs lie together. Others must be fetched rarely.
  int64_t block_rows() const {
    constexpr int64_t kCachedWeights = 96 * 1024;
    constexpr int64_t kMostPointers = 64 * 1024;
    const bool weights_stay_cached = std::ssize(panels_) * panels_[0].width * taps_ * phase_.depth <= kCachedWeights;
    return std::min<int64_t>(weights_stay_cached ? 48 : 216, kMostPointers / (taps_ + 1) + kTileRows);
  }

  void reserve(int64_t tiles) {
    inputs_.resize(tiles * taps_ * kTileRows);
    row_offsets_.resize(tiles * kTileRows);
    tile_rows_.reserve(tiles);
    const Images& input = problem_.input;
    for (const Extent& position : phase_.tap_positions) {
      tap_offsets_.push_back(flat_index(position, input.size) * input.channels);
      for (size_t axis = 0; axis < 3; ++axis) {
        lowest_[axis] = std::min(lowest_[axis], position[axis]);
        highest_[axis] = std::max(highest_[axis], position[axis]);
      }
    }
  }

  /// Fills the tables for the pixels from `first` up to `last`.
  void locate(int64_t first, int64_t last) {
    const Extent& size = phase_.size;
    int64_t image = first / volume(size);
    Extent pixel{first / (size[1] * size[2]) % size[0], first / size[2] % size[1], first % size[2]};
    const int64_t tiles = divide_up(last - first, kTileRows);
    const int64_t least_rows = (last - first) / tiles;
    const int64_t taller_tiles = (last - first) % tiles;
    tile_rows_.clear();
    for (int64_t tile = 0; tile < tiles; ++tile) {
      tile_rows_.push_back(least_rows + (tile < taller_tiles ? 1 : 0));
      for (int64_t row = 0; row < tile_rows_.back(); ++row) {
        locate_pixel(image, pixel, inputs_.data() + tile * taps_ * kTileRows + row,
                     row_offsets_[tile * kTileRows + row]);
        if (++pixel[2] < size[2]) continue;
        pixel[2] = 0;
        if (++pixel[1] < size[1]) continue;
        pixel[1] = 0;
        if (++pixel[0] < size[0]) continue;
        pixel[0] = 0;
        ++image;
      }
    }
  }

  void locate_pixel(int64_t image, const Extent& pixel, const float** inputs, int64_t& output_offset) {
    const Images& input = problem_.input;
    const Images& output = problem_.output;
    Extent source;
    Extent target;
    bool is_interior = true;
#pragma GCC unroll 3
    for (size_t axis = 0; axis < 3; ++axis) {
      source[axis] = pixel[axis] * phase_.input_step[axis];
      target[axis] = pixel[axis] * phase_.output_step[axis] + phase_.first_output[axis];
      is_interior &= source[axis] + lowest_[axis] >= 0 && source[axis] + highest_[axis] < input.size[axis];
    }
    output_offset = (image * volume(output.size) + flat_index(target, output.size)) * output.channels;
    const int64_t origin = (image * volume(input.size) + flat_index(source, input.size)) * input.channels;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const bool is_present = is_interior || is_inside(source, phase_.tap_positions[tap]);
      inputs[tap * kTileRows] = is_present ? input.data + (origin + tap_offsets_[tap]) : zeros();
    }
  }

  bool is_inside(const Extent& source, const Extent& tap) const {
    const auto fits = [&](size_t axis) {
      return static_cast<uint64_t>(source[axis] + tap[axis]) < static_cast<uint64_t>(problem_.input.size[axis]);
    };
    return fits(2) && fits(1) && fits(0);
  }

  /// What a tap in the padding reads.
  const float* zeros() {
    if (zeros_.empty()) zeros_.resize(std::max(problem_.input.channels, phase_.depth));
    return zeros_.data();
  }

  /// Sums a few short taps at a time, or a part of a long one.
  void multiply(const Panel& panel) {
    const int64_t depth_blocks = divide_up(phase_.depth, kBlockDepth);
    const int64_t tap_blocks = std::max<int64_t>(std::min(divide_up(taps_ * phase_.depth, kBlockDepth), taps_), 1);
    for (int64_t tap_block = 0; tap_block < tap_blocks; ++tap_block) {
      const int64_t first_tap = split_point(taps_, tap_blocks, tap_block);
      for (int64_t depth_block = 0; depth_block < depth_blocks; ++depth_block) {
        const int64_t start = split_point(phase_.depth, depth_blocks, depth_block);
        Tile tile{.taps = split_point(taps_, tap_blocks, tap_block + 1) - first_tap,
                  .depth = split_point(phase_.depth, depth_blocks, depth_block + 1) - start,
                  .inputs = inputs_.data() + first_tap * kTileRows,
                  .input_offset = panel.first_input + start,
                  .weights = problem_.weights + panel.offset + start * panel.width,
                  .weight_rows = phase_.weight_rows.data() + first_tap,
                  .columns = panel.outputs,
                  .output = problem_.output.data + panel.first_output};
        sweep(panel, tile, tap_block + depth_block == 0,
              tap_block + 1 == tap_blocks && depth_block + 1 == depth_blocks);
      }
    }
  }

  /// Runs one block of weights over all the located pixels.
  void sweep(const Panel& panel, Tile& tile, bool is_first, bool is_last) {
    const Finish& finish = problem_.finish;
    if (!is_first) {
      tile.addend = tile.output;
    } else {
      if (finish.bias != nullptr) tile.bias = finish.bias + panel.first_output;
      if (finish.residual != nullptr) tile.addend = finish.residual + panel.first_output;
    }
    tile.clamps = is_last && finish.clamps();
    tile.low = finish.low;
    tile.high = finish.high;
    const int64_t tiles = std::ssize(tile_rows_);
    const int64_t rows_used = tile.taps == 0 ? 0 : tile.weight_rows[tile.taps - 1] + tile.depth;
    tile.prefetch = reinterpret_cast<uintptr_t>(tile.weights + rows_used * panel.width);
    tile.prefetch_step = std::min(divide_up(panel.width * int64_t{sizeof(float)}, tiles), kCacheLine);

    const int64_t output_stride = problem_.output.channels;
    tile.row_offsets = row_offsets_.data();
    for (const int64_t rows : tile_rows_) {
      panel.tiles[rows - 1](tile);
      if (is_last && finish.activation) {
        const bool is_even = tile.row_offsets[rows - 1] - tile.row_offsets[0] == (rows - 1) * output_stride;
        for (int64_t row = 0; row < (is_even ? 1 : rows); ++row) {
          activate(finish.activation, tile.output + tile.row_offsets[row], is_even ? rows : 1, tile.columns,
                   output_stride);
        }
      }
      tile.inputs += taps_ * kTileRows;
      tile.row_offsets += kTileRows;
    }
  }

  const DirectProblem& problem_;
  const Phase& phase_;
  int64_t taps_;
  std::span<const Panel> panels_;
  CachedVector<int64_t> tap_offsets_;
  /// The box around the taps' positions and the origin.
  Extent lowest_{};
  Extent highest_{};
  CachedVector<float> zeros_;

  // The located block, by tile.
  CachedVector<int64_t> tile_rows_;
  CachedVector<const float*> inputs_;
  CachedVector<int64_t> row_offsets_;
};

}  // namespace

void convolve_directly(const DirectProblem& problem, int threads) {
  const Phase phase = forward_phase(problem);
  parallel_region(threads, [&](int thread, int team) { Worker(problem, phase).run(thread, team); });
}

void convolve_transposed(const DirectProblem& problem, int threads) {
  Extent phases;
  for (size_t axis = 0; axis < 3; ++axis)
    phases[axis] = std::min(problem.window.stride[axis], problem.output.size[axis]);
  parallel_region(threads, [&](int thread, int team) {
    for_each_index(phases, [&](const Extent& first) {
      const Phase phase = transposed_phase(problem, first);
      Worker(problem, phase).run(thread, team);
    });
  });
}

}  // namespace modelrun::cpu::convolution
