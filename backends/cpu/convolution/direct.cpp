// Convolution as a matrix product whose left operand is a table of pointers into the image.
#include "backends/cpu/convolution/direct.h"

#include <algorithm>

#include "backends/cpu/convolution/integer_direct.h"
#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu::convolution {
namespace {

/// Rows of a panel to use at a time, so that they and the next ones stay in the second-level cache.
constexpr int64_t kBlockDepth = 1024;
/// So many weights stay in the second-level cache, and so many inputs and outputs in the first.
constexpr int64_t kCachedWeights = 96 * 1024;
constexpr int64_t kFirstLevelFloats = 8192;
/// The bounds of a block of pixels, and of its table of pointers.
constexpr int64_t kMinBlockTiles = 8;
constexpr int64_t kMaxBlockTiles = 36;
constexpr int64_t kMaxPointers = 64 * 1024;

/// Tiles that follow each other in the interior of one row, so that only the first needs pointers.
struct Run {
  int64_t rows;
  int64_t repeats;
  int64_t row_offsets[kTileRows];
};

/// Computes one thread's share of a phase, a block of pixels at a time.
class DirectWorker {
 public:
  DirectWorker(const DirectProblem& problem, const Phase& phase)
      : problem_(problem), phase_(phase), taps_(std::ssize(phase.weight_rows)) {}

  void run(int thread, int threads) {
    const std::vector<Panel>& panels = problem_.filter.panels;
    const int64_t pixels = phase_.pixels();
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
      finish_block();
    }
  }

 private:
  void finish_block() const {
    const SplitEpilogue epilogue(problem_.epilogue);
    if (!epilogue.has_second_pass()) return;
    const int64_t first = panels_.front().first_output, step = phase_.output_step[2] * problem_.output.channels;
    PendingRows rows(epilogue, problem_.output.data, panels_.back().first_output + panels_.back().outputs - first);
    for (const Run& run : runs_) {
      if (run.repeats > 1) rows.add(run.row_offsets[0] + first, run.repeats * run.rows, step);
      for (int64_t row = 0; run.repeats == 1 && row < run.rows; ++row) rows.add(run.row_offsets[row] + first, 1, step);
    }
    rows.finish();
  }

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
  }

  /// Fills the tables for the pixels from `first` up to `last`, in tiles whose heights differ by at most one.
  void locate(int64_t first, int64_t last) {
    Cursor cursor = Cursor::at(first, phase_.size);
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
      run.repeats = std::clamp<int64_t>(phase_.interior_pixels_from(cursor.pixel) / rows, 1, tiles);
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

  /// Points each tap at its input, and returns where the output lies.
  int64_t locate_pixel(const Cursor& cursor, const float** inputs) {
    const Phase::Place place = phase_.place_of(cursor);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const float* input = phase_.input_at(place, tap);
      inputs[tap * kTileRows] = input != nullptr ? input : zeros();
    }
    return place.output_offset;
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
            .epilogue = SplitEpilogue(problem_.epilogue, problem_.output.data, tap_block + depth_block == 0, is_last)
                            .in_registers};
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
  CachedVector<float> zeros_;

  // The located block.
  int64_t tiles_ = 0;
  CachedVector<Run> runs_;
  /// [run][tap][kTileRows].
  CachedVector<const float*> inputs_;
};

void run_phase(const DirectProblem& problem, const Phase& phase, int thread, int threads) {
  const PackedFilter& filter = problem.filter;
  if (filter.integers.empty()) return DirectWorker(problem, phase).run(thread, threads);
  convolve_integers(std::span(filter.integers).subspan(phase.index * filter.groups, filter.groups), phase,
                    problem.epilogue, thread, threads);
}

}  // namespace

void convolve_directly(DirectProblem problem, int threads) {
  if (is_pointwise(problem.window) && problem.input.size == problem.output.size) {
    // As one long row, it needs the fewest pointers.
    problem.input.size = problem.output.size = {1, 1, problem.output.pixels()};
    problem.input.batch = problem.output.batch = 1;
  }
  const Phase phase = Phase::forward(problem.window, problem.filter.group_inputs, problem.input, problem.output);
  parallel_region(threads, [&](int thread, int team) { run_phase(problem, phase, thread, team); });
}

void convolve_transposed(const DirectProblem& problem, int threads) {
  Extent phases;
  for (size_t axis = 0; axis < 3; ++axis)
    phases[axis] = std::min(problem.window.stride[axis], problem.output.size[axis]);
  parallel_region(threads, [&](int thread, int team) {
    for_each_index(phases, [&](const Extent& first) {
      run_phase(problem,
                Phase::transposed(problem.window, problem.filter.group_inputs, problem.input, problem.output, first),
                thread, team);
    });
  });
}

}  // namespace modelrun::cpu::convolution
