// Transformed weights are four times the size of the filter, and fetching them would take longer than the products
// save. So they are never stored: each block is transformed in the cache just before it is used.
#include <algorithm>

#include "backends/cpu/convolution/winograd_transforms.h"
#include "backends/cpu/parallel.h"

namespace modelrun::cpu::convolution {
namespace {

using winograd::kOutputSide;
using winograd::kPoints;
using winograd::kPointsInPass;
using winograd::Patch;

constexpr int64_t kTaps = 9;
/// Keeps the points from all falling in one set of the cache.
constexpr int64_t kSkew = 16;
/// Weights of one tap to transform at a time.
constexpr int64_t kBlockWeights = 4096;
constexpr int64_t kMostPatches = 36;
/// Transforming a panel's weights takes as long as multiplying them by this many patches.
constexpr int64_t kWeightTransformCost = 5;

/// Where the patches start along one axis. With dilation d, every d-th output belongs to the same patch.
class PatchAxis {
 public:
  PatchAxis(const DirectProblem& problem, size_t axis) : dilation_(problem.window.dilation[axis]) {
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

int64_t patch_count(const DirectProblem& problem) {
  return problem.output.batch * PatchAxis(problem, 1).count() * PatchAxis(problem, 2).count();
}

/// Computes one thread's share, a block of patches at a time.
class Worker {
 public:
  Worker(const DirectProblem& problem, int64_t most_patches)
      : problem_(problem),
        channels_(problem.input.channels),
        widest_(tile_kernels().vectors * tile_kernels().lanes),
        block_depth_(divide_up(channels_, divide_up(channels_ * widest_, kBlockWeights))),
        input_stride_(most_patches * channels_ + kSkew),
        weight_stride_(block_depth_ * widest_ + kSkew),
        product_stride_(most_patches * widest_ + kSkew),
        scratch_(empty({kPointsInPass * weight_stride_ + kPoints * (product_stride_ + input_stride_)})),
        weights_(scratch_.data<float>()),
        products_(weights_ + kPointsInPass * weight_stride_),
        inputs_(products_ + kPoints * product_stride_),
        zeros_(channels_) {
    for (int64_t patch = 0; patch < most_patches; ++patch) {
      input_rows_.push_back(inputs_ + patch * channels_);
      product_rows_.push_back(patch * widest_);
    }
  }

  void run(int64_t first, int64_t last, std::span<const Panel> panels) {
    const PatchAxis down(problem_, 1);
    const PatchAxis across(problem_, 2);
    patches_.clear();
    for (int64_t index = first; index < last; ++index) {
      const int64_t row = index / across.count();
      patches_.push_back({row / down.count(), down.start(row % down.count()), across.start(index % across.count())});
      transforms_.input(problem_, patches_.back(), zeros_.data(), inputs_ + (index - first) * channels_, input_stride_);
    }
    for (const Panel& panel : panels) {
      for (int64_t start = 0; start < channels_; start += block_depth_) multiply(panel, start);
      for (int64_t patch = 0; patch < last - first; ++patch) {
        transforms_.output(problem_, patches_[patch], panel, products_ + product_rows_[patch], product_stride_);
      }
    }
  }

 private:
  /// Adds the products for the block of input channels from `start` on.
  void multiply(const Panel& panel, int64_t start) {
    const int64_t depth = std::min(block_depth_, channels_ - start);
    const int64_t count = depth * panel.width;
    const int64_t tap_stride = channels_ * panel.width;
    const float* taps = problem_.weights + panel.offset + start * panel.width;
    const float* next_taps = start + depth < channels_ ? taps + count : taps + count + (kTaps - 1) * tap_stride;
    const int64_t tiles = divide_up(std::ssize(patches_), kTileRows);
    const int64_t least_rows = std::ssize(patches_) / tiles;
    const int64_t taller_tiles = std::ssize(patches_) % tiles;

    constexpr int64_t kFirstRow = 0;
    constexpr int64_t kPointsForTap = kPoints / kTaps;
    Tile tile{.taps = 1,
              .depth = depth,
              .weight_rows = &kFirstRow,
              .columns = panel.width,
              .prefetch_step = divide_up(panel.width * int64_t{sizeof(float)}, kPointsForTap * tiles)};
    for (int64_t point = 0; point < kPoints; ++point) {
      if (point % kPointsInPass == 0) {
        transforms_.weights(point / kPointsInPass, taps, tap_stride, count, weights_, weight_stride_);
      }
      if (point % kPointsForTap == 0) {
        tile.prefetch = reinterpret_cast<uintptr_t>(next_taps) + point / kPointsForTap * tap_stride * sizeof(float);
      }
      tile.inputs = input_rows_.data();
      tile.input_offset = point * input_stride_ + start;
      tile.weights = weights_ + point % kPointsInPass * weight_stride_;
      tile.output = products_ + point * product_stride_;
      tile.addend = start == 0 ? nullptr : tile.output;
      tile.row_offsets = product_rows_.data();
      for (int64_t index = 0; index < tiles; ++index) {
        const int64_t rows = least_rows + (index < taller_tiles ? 1 : 0);
        panel.tiles[rows - 1](tile);
        tile.inputs += rows;
        tile.row_offsets += rows;
      }
    }
  }

  const DirectProblem& problem_;
  const winograd::Transforms& transforms_ = winograd::transforms();
  int64_t channels_;
  int64_t widest_;
  int64_t block_depth_;
  // Between points.
  int64_t input_stride_;
  int64_t weight_stride_;
  int64_t product_stride_;

  Tensor scratch_;
  /// [point of a pass][input channel of a block][output channel].
  float* weights_;
  /// [point][patch][output channel].
  float* products_;
  /// [point][patch][input channel].
  float* inputs_;
  CachedVector<float> zeros_;
  CachedVector<const float*> input_rows_;
  CachedVector<int64_t> product_rows_;
  CachedVector<Patch> patches_;
};

}  // namespace

bool suits_winograd(const DirectProblem& problem) {
  const Window& window = problem.window;
  const int64_t inputs = problem.input.channels;
  if (window.kernel != Extent{1, 3, 3} || window.stride != Extent{1, 1, 1} || window.padding[0] != 0 ||
      problem.input.size[0] != 1 || problem.output.size[0] != 1 || inputs != problem.filter.group_inputs ||
      inputs < 16) {
    return false;
  }
  // Times in multiplications for each weight of a tap. Taking a channel to or from a point costs about 6.
  const auto patches = static_cast<double>(patch_count(problem));
  const double transforms = 6.0 / static_cast<double>(inputs) + 6.0 / static_cast<double>(problem.output.channels);
  const double cost = kPoints * (patches * (1 + transforms) + kWeightTransformCost * (1 + patches / kMostPatches));
  return cost < static_cast<double>(kTaps * problem.output.pixels());
}

void convolve_by_winograd(const DirectProblem& problem, int threads) {
  const std::vector<Panel>& panels = problem.filter.panels;
  parallel_region(threads, [&](int thread, int team) {
    const Share share = share_of(patch_count(problem), std::ssize(panels), 0.2, 2 * kWeightTransformCost, thread, team);
    const int64_t patches = share.last_row - share.first_row;
    if (patches == 0) return;
    const int64_t blocks = divide_up(patches, kMostPatches);
    Worker worker(problem, divide_up(patches, blocks));
    for (int64_t block = 0; block < blocks; ++block) {
      worker.run(share.first_row + split_point(patches, blocks, block),
                 share.first_row + split_point(patches, blocks, block + 1),
                 std::span(panels).subspan(share.first_panel, share.last_panel - share.first_panel));
    }
  });
}

}  // namespace modelrun::cpu::convolution
