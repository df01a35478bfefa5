// Convolution as a matrix product whose left operand is a table of pointers into the image.
#include "backends/cpu/convolution/direct.h"

#include <algorithm>

#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu::convolution {
namespace {

/// Rows of a panel to use at a time, so that they and the next ones stay in the second-level cache.
constexpr int64_t kBlockDepth = 1024;
/// In units of one row times one panel. Fetching a panel from memory takes as long as multiplying it by a dozen rows.
constexpr double kRowCost = 0.5;
constexpr double kPanelCost = 12;
/// So many weights stay in the second-level cache, and so many inputs and outputs in the first.
constexpr int64_t kCachedWeights = 96 * 1024;
constexpr int64_t kFirstLevelFloats = 8192;
/// The bounds of a block of pixels, and of its table of pointers.
constexpr int64_t kMinBlockTiles = 8;
constexpr int64_t kMaxBlockTiles = 36;
constexpr int64_t kMaxPointers = 64 * 1024;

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

/// Walks over a phase's pixels in row-major order.
struct Cursor {
  int64_t image;
  Extent pixel;

  /// Goes no further than the start of the next row.
  void advance(int64_t count, const Extent& size) {
    pixel[2] += count;
    if (pixel[2] < size[2]) return;
    pixel[2] = 0;
    if (++pixel[1] < size[1]) return;
    pixel[1] = 0;
    if (++pixel[0] < size[0]) return;
    pixel[0] = 0;
    ++image;
  }
};

/// Tiles that follow each other in the interior of one row, so that only the first needs pointers.
struct Run {
  int64_t rows;
  int64_t repeats;
  int64_t row_offsets[kTileRows];
};

/// Computes one thread's share of a phase, a block of pixels at a time.
class Worker {
 public:
  Worker(const DirectProblem& problem, const Phase& phase)
      : problem_(problem), phase_(phase), taps_(std::ssize(phase.weight_rows)) {}

  void run(int thread, int threads) {
    const std::vector<Panel>& panels = problem_.filter.panels;
    const int64_t pixels = problem_.output.batch * volume(phase_.size);
    const Share share = share_of(pixels, std::ssize(panels), kRowCost, kPanelCost, thread, threads);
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
    const int64_t columns = std::ssize(panels_) * panels_[0].width;
    const int64_t depth = taps_ * phase_.depth;
    const int64_t tiles = columns * depth > kCachedWeights
                              ? kMaxBlockTiles
                              : std::max(kFirstLevelFloats / (columns + depth) / kTileRows, kMinBlockTiles);
    return std::min(tiles * kTileRows, kMaxPointers / (taps_ + 1) + kTileRows);
  }

  void reserve(int64_t tiles) {
    inputs_.resize(tiles * taps_ * kTileRows);
    runs_.reserve(tiles);
    const Images& input = problem_.input;
    for (const Extent& position : phase_.tap_positions) {
      tap_offsets_.push_back(flat_index(position, input.size) * input.channels);
      for (size_t axis = 0; axis < 3; ++axis) {
        lowest_[axis] = std::min(lowest_[axis], position[axis]);
        highest_[axis] = std::max(highest_[axis], position[axis]);
      }
    }
  }

  /// Fills the tables for the pixels from `first` up to `last`, in tiles whose heights differ by at most one.
  void locate(int64_t first, int64_t last) {
    const Extent& size = phase_.size;
    Cursor cursor{first / volume(size),
                  {first / (size[1] * size[2]) % size[0], first / size[2] % size[1], first % size[2]}};
    tiles_ = divide_up(last - first, kTileRows);
    const int64_t taller_tiles = (last - first) % tiles_;
    runs_.clear();
    locate_tiles(cursor, taller_tiles, (last - first) / tiles_ + 1);
    locate_tiles(cursor, tiles_ - taller_tiles, (last - first) / tiles_);
  }

  void locate_tiles(Cursor& cursor, int64_t tiles, int64_t rows) {
    while (tiles > 0) {
      const float** inputs = inputs_.data() + std::ssize(runs_) * taps_ * kTileRows;
      Run& run = runs_.emplace_back();
      run.rows = rows;
      run.repeats = std::clamp<int64_t>(interior_pixels_from(cursor.pixel) / rows, 1, tiles);
      for (int64_t row = 0; row < rows; ++row) {
        run.row_offsets[row] = locate_pixel(cursor, inputs + row);
        cursor.advance(row + 1 < rows ? 1 : 1 + (run.repeats - 1) * rows, phase_.size);
      }
      tiles -= run.repeats;
      if (!zeros_.empty()) skip_padding(inputs, rows);
    }
  }

  /// Marks the taps that are in the padding for a whole tile. With much dilation, most are.
  void skip_padding(const float** inputs, int64_t rows) const {
    for (int64_t tap = 0; tap < taps_; ++tap, inputs += kTileRows) {
      if (std::all_of(inputs, inputs + rows, [&](const float* input) { return input == zeros_.data(); }))
        *inputs = nullptr;
    }
  }

  /// Whether no tap of the pixel falls in the padding.
  bool is_interior(const Extent& pixel) const {
    const auto fits = [&](size_t axis) {
      const int64_t source = pixel[axis] * phase_.input_step[axis];
      return source + lowest_[axis] >= 0 && source + highest_[axis] < problem_.input.size[axis];
    };
    return fits(2) && fits(1) && fits(0);
  }

  int64_t interior_pixels_from(const Extent& pixel) const {
    if (!is_interior(pixel)) return 0;
    return std::min((problem_.input.size[2] - 1 - highest_[2]) / phase_.input_step[2] + 1, phase_.size[2]) - pixel[2];
  }

  /// Points each tap at its input, and returns where the output lies.
  int64_t locate_pixel(const Cursor& cursor, const float** inputs) {
    const Images& input = problem_.input;
    const Images& output = problem_.output;
    Extent source;
    Extent target;
#pragma GCC unroll 3
    for (size_t axis = 0; axis < 3; ++axis) {
      source[axis] = cursor.pixel[axis] * phase_.input_step[axis];
      target[axis] = cursor.pixel[axis] * phase_.output_step[axis] + phase_.first_output[axis];
    }
    const int64_t origin = (cursor.image * volume(input.size) + flat_index(source, input.size)) * input.channels;
    const bool has_all_taps = is_interior(cursor.pixel);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const bool is_present = has_all_taps || is_inside(source, phase_.tap_positions[tap]);
      inputs[tap * kTileRows] = is_present ? input.data + (origin + tap_offsets_[tap]) : zeros();
    }
    return (cursor.image * volume(output.size) + flat_index(target, output.size)) * output.channels;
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
        const int64_t start = depth_block * kBlockDepth;
        const bool is_last = tap_block + 1 == tap_blocks && depth_block + 1 == depth_blocks;
        Tile tile{
            .taps = split_point(taps_, tap_blocks, tap_block + 1) - first_tap,
            .depth = std::min(kBlockDepth, phase_.depth - start),
            .inputs = inputs_.data() + first_tap * kTileRows,
            .weights = floats_or_null(problem_.filter.weights) + panel.offset + start * panel.width,
            .weight_stride = panel.width,
            .weight_rows = phase_.weight_rows.data() + first_tap,
            .output = problem_.output.data,
            .first_column = panel.first_output,
            .columns = panel.outputs,
            .epilogue = SplitEpilogue(problem_.epilogue, problem_.output.data, tap_block + depth_block == 0, is_last)};
        sweep(panel, tile, panel.first_input + start);
      }
    }
  }

  /// Runs one block of weights over all the located pixels.
  void sweep(const Panel& panel, Tile& tile, int64_t first_input) {
    const int64_t row_bytes = panel.width * int64_t{sizeof(float)};
    const int64_t rows_used = tile.taps == 0 ? 0 : tile.weight_rows[tile.taps - 1] + tile.depth;
    tile.prefetch = reinterpret_cast<uintptr_t>(tile.weights) + rows_used * row_bytes;
    tile.prefetch_step = std::min(divide_up(row_bytes, tiles_), kCacheLine);
    for (const Run& run : runs_) {
      tile.input_offset = first_input;
      tile.output_offset = 0;
      tile.row_offsets = run.row_offsets;
      tile.repeats = run.repeats;
      tile.input_advance = run.rows * phase_.input_step[2] * problem_.input.channels;
      tile.output_advance = run.rows * phase_.output_step[2] * problem_.output.channels;
      panel.tiles[run.rows - 1](tile);
      tile.inputs += taps_ * kTileRows;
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

  // The located block.
  int64_t tiles_ = 0;
  CachedVector<Run> runs_;
  /// [run][tap][kTileRows].
  CachedVector<const float*> inputs_;
};

}  // namespace

void convolve_directly(DirectProblem problem, int threads) {
  if (is_pointwise(problem.window) && problem.input.size == problem.output.size) {
    // As one long row, it needs the fewest pointers.
    problem.input.size = problem.output.size = {1, 1, problem.output.pixels()};
    problem.input.batch = problem.output.batch = 1;
  }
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
