#include "backends/cpu/convolution/integer_winograd.h"

#include "backends/cpu/convolution/panels.h"
#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu::convolution {
namespace {

using winograd::kA;
using winograd::kPatchSide;
using winograd::kPoints;
using winograd::kTaps;
using winograd::Patch;
using winograd::Problem;

/// Up to so many pairs of channels, the weights stay in the second-level cache, and blocks of patches can be small.
constexpr int64_t kCachedKernels = int64_t{64} * 96;
constexpr int64_t kFewPatches = 2 * kTileRows;
constexpr int64_t kManyPatches = 6 * kTileRows;
/// With fewer patches in an image, weights that are not cached take longer to read than the direct sum does.
constexpr int64_t kMinPatches = 9;
/// What a thread pays for each patch and each panel that it touches, in units of their product.
constexpr double kIntegerPatchCost = 0.4;
constexpr double kPointsCost = 12;

/// What each point takes of the three taps along an axis.
constexpr float kTapShares[kPatchSide][3] = {{1, 0, 0}, {1, kA, kA* kA},  {1, -kA, kA* kA},
                                             {0, 0, 1}, {kA * kA, kA, 1}, {kA * kA, -kA, 1}};

bool are_cached(const Problem& problem) { return problem.input.channels * problem.output.channels <= kCachedKernels; }

bool is_small(const Problem& problem) {
  return !are_cached(problem) && winograd::PatchGrid(problem).in_image() < kMinPatches;
}

std::optional<IntegerWeight> pack_points(const Problem& problem) {
  const int64_t width = tile_kernels().panel_width;
  const int64_t lanes = tile_kernels().lanes;
  const int64_t channels = problem.input.channels;
  const auto read = [&](int64_t first, int64_t /*count*/, float* panel) {
    const int64_t point = first / width % kPoints;
    const int64_t first_output = first / width / kPoints * width;
    std::fill_n(panel, channels * width, 0.0F);
    for (int64_t column = 0; column < std::min(width, problem.output.channels - first_output); column += lanes) {
      const float* taps = problem.weights + (first_output + column) * channels * kTaps;
      for (float* sums = panel + column; sums < panel + channels * width; sums += width) {
        for (int64_t tap = 0; tap < kTaps; ++tap, taps += lanes) {
          const float share = kTapShares[point / kPatchSide][tap / 3] * kTapShares[point % kPatchSide][tap % 3];
#pragma omp simd
          for (int64_t lane = 0; lane < lanes; ++lane) sums[lane] += share * taps[lane];
        }
      }
    }
  };
  return IntegerWeight::pack({channels, round_up(problem.output.channels, width) * kPoints, read});
}

/// Computes one thread's share, a block of patches at a time.
class IntegerPatchWorker {
 public:
  IntegerPatchWorker(const Problem& problem, const IntegerWeight& weight, int64_t block_patches)
      : problem_(problem),
        weight_(weight),
        // The extra line keeps the points from all falling in one set of the cache.
        point_floats_(round_up(problem.input.channels, kSegmentStep) + kCacheLine / int64_t{sizeof(float)}),
        points_(thread_scratch(kPoints * (point_floats_ + block_patches * (width_ + weight.row_words())))),
        sums_(points_ + kPoints * point_floats_),
        words_(reinterpret_cast<int32_t*>(sums_ + kPoints * block_patches * width_)) {
    for (int64_t patch = 0; patch < block_patches; ++patch) offsets_[patch] = patch * kPoints * width_;
  }

  void run(Range patches, Range panels) {
    const int64_t count = patches.size();
    const int64_t row_words = weight_.row_words();
    const winograd::PatchGrid grid(problem_);
    for (int64_t index = 0; index < count; ++index) {
      patches_[index] = grid.at(patches.begin + index);
      kernels_.transform_input(problem_, patches_[index], points_, {3 * point_floats_, point_floats_, kernels_.lanes});
      weight_.round(0, points_, point_floats_, kPoints, {words_ + index * kPoints * row_words, row_words});
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t columns = std::min(width_, problem_.output.channels - panel * width_);
      for (int64_t point = 0; point < kPoints; ++point) {
        weight_.multiply(0, {words_ + point * row_words, kPoints * row_words}, count, panel * kPoints + point,
                         {sums_, offsets_, point * width_, round_up(columns, kernels_.lanes)});
      }
      for (int64_t index = 0; index < count; ++index) {
        kernels_.transform_output(problem_, patches_[index], panel * width_, columns, sums_ + offsets_[index],
                                  {3 * width_, width_, kernels_.lanes});
      }
    }
  }

 private:
  const Problem& problem_;
  const IntegerWeight& weight_;
  const winograd::Kernels& kernels_ = winograd::kernels();
  const int64_t width_ = tile_kernels().panel_width;
  const int64_t point_floats_;
  /// One patch's [point][channel].
  float* const points_;
  /// [patch][point][output of a panel].
  float* const sums_;
  /// [patch][point] of rounded rows.
  int32_t* const words_;
  Patch patches_[kManyPatches];
  int64_t offsets_[kManyPatches];
};

/// Whether many kernels have zeros beside other weights, as pruned and causal ones do. Their outputs can be exact zeros
/// in a window that is not blank, which only the floats' smaller error lets transform_output() recognise.
bool is_sparse(const Tensor& weight) {
  const auto* taps = weight.data<const float>();
  const int64_t inputs = weight.size(1);
  for (int64_t output = 0; output < weight.size(0); ++output) {
    int64_t used = 0;
    int64_t with_zeros = 0;
    for (int64_t input = 0; input < inputs; ++input, taps += kTaps) {
      const int64_t zeros = std::count(taps, taps + kTaps, 0.0F);
      used += zeros < kTaps ? 1 : 0;
      with_zeros += zeros > 0 && zeros < kTaps ? 1 : 0;
    }
    if (2 * with_zeros > used) return true;
  }
  return false;
}

}  // namespace

bool IntegerWinograd::takes(const Filter& filter) {
  // With fewer, rounding the points takes longer than it saves.
  constexpr int64_t kMinChannels = 48;
  const Shape& sizes = filter.weight.sizes();
  return filter.rounding != Rounding::None && IntegerWeight::takes({}) &&
         std::min(sizes[0], sizes[1]) >= kMinChannels && sizes[1] <= kMaxSegmentDepth &&
         (filter.rounding == Rounding::Bytes || !is_sparse(filter.weight));
}

const DirectConvolution* IntegerWinograd::direct_for(const Problem& problem) {
  // With slower integers than AVX-512 VNNI's, Winograd's floats beat the direct sum.
  constexpr int64_t kWideLanes = 16;
  if (!is_small(problem) || tile_kernels().lanes < kWideLanes || !IntegerWeight::takes(kByteWeights)) return nullptr;
  return &direct_.get([&] {
    const int64_t lanes = tile_kernels().lanes;
    const int64_t outputs = problem.output.channels;
    const int64_t inputs = problem.input.channels;
    const Tensor vectors = empty({divide_up(outputs, lanes), inputs * kTaps, lanes});
    std::copy_n(problem.weights, vectors.numel(), vectors.data<float>());
    const Tensor weight = vectors.transpose(1, 2).reshape({-1, inputs, 3, 3}).narrow(0, 0, outputs);
    return DirectConvolution(Filter(weight, {}, geometry_, Rounding::Fine));
  });
}

bool IntegerWinograd::run(const Problem& problem, int threads) {
  if (is_small(problem)) return false;
  const int64_t in_image = winograd::PatchGrid(problem).in_image();
  const bool is_cached = are_cached(problem);
  const std::optional<IntegerWeight>& weight = points_.get([&] { return pack_points(problem); });
  if (!weight) return false;
  parallel_region(threads, [&](int thread, int team) {
    const Share share = share_of(problem.output.batch * in_image, weight->panel_count() / kPoints, kIntegerPatchCost,
                                 is_cached ? 0 : kPointsCost, thread, team);
    const Range patches{share.first_row, share.last_row};
    const int64_t blocks = divide_up(patches.size(), is_cached ? kFewPatches : kManyPatches);
    if (blocks == 0) return;
    IntegerPatchWorker worker(problem, *weight, divide_up(patches.size(), blocks));
    for (int64_t block = 0; block < blocks; ++block) {
      worker.run(patches.piece(block, blocks), {share.first_panel, share.last_panel});
    }
  });
  return true;
}

}  // namespace modelrun::cpu::convolution
