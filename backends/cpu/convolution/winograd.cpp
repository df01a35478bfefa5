// Transformed weights are four times the size of the filter, and on a small image fetching them takes longer than the
// products. So they are never stored: the kernel makes each in a register, from the filter's own nine taps.
#include <algorithm>

#include "backends/cpu/convolution/integer_winograd.h"
#include "backends/cpu/convolution/panels.h"
#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu::convolution {
namespace {

using winograd::kPatchSide;
using winograd::kPoints;
using winograd::kTaps;
using winograd::kTriples;
using winograd::Patch;
using winograd::Problem;

/// Output channels to finish at a time, so that whole cache lines are written together.
constexpr int64_t kChunkChannels = 64;
/// What a thread pays for each patch and each vector of outputs that it touches, in units of their product.
constexpr double kPatchCost = 0.5;
constexpr double kVectorCost = 2;

/// How one thread's scratch memory is divided, in floats.
struct ScratchLayout {
  explicit ScratchLayout(int64_t channels) {
    const winograd::Kernels& kernels = winograd::kernels();
    // A block's transformed inputs should stay in the second-level cache.
    block_patches = channels <= 256 ? 16 : 8;
    group = round_up(channels, kernels.lanes) * 3 * kernels.max_patches;
    // The extra line keeps the triples from all falling in one set of the cache.
    triple = block_patches / kernels.max_patches * group + 16;
    vector = block_patches * kPoints * kernels.lanes;
    total = kTriples * triple + kChunkChannels / kernels.lanes * vector + channels * 3 * kernels.lanes;
  }

  int64_t block_patches;
  int64_t group;
  int64_t triple;
  int64_t vector;
  int64_t total;
};

/// Computes one thread's share, a block of patches at a time. A block has a few groups, each for one kernel call.
class PatchWorker {
 public:
  PatchWorker(const Problem& problem, float* scratch)
      : problem_(problem),
        channels_(problem.input.channels),
        layout_(channels_),
        inputs_(scratch),
        sums_(inputs_ + kTriples * layout_.triple),
        mixed_(sums_ + kChunkChannels / lanes_ * layout_.vector) {}

  void run(int64_t first_patch, int64_t last_patch, int64_t first_channel, int64_t last_channel) {
    transform_inputs(first_patch, last_patch - first_patch);
    for (int64_t chunk = first_channel; chunk < last_channel; chunk += kChunkChannels) {
      const int64_t count = std::min(kChunkChannels, last_channel - chunk);
      float* sums = sums_;
      for (int64_t vector = 0; vector * lanes_ < count; ++vector) {
        multiply(problem_.weights + (chunk + vector * lanes_) * channels_ * kTaps, sums + vector * layout_.vector);
      }
      for (const Patch& patch : patches_) {
        kernels_.transform_output(problem_, patch, chunk, count, sums, {3 * lanes_, lanes_, layout_.vector});
        sums += kPoints * lanes_;
      }
    }
  }

 private:
  void transform_inputs(int64_t first, int64_t count) {
    const winograd::PatchGrid grid(problem_);
    const winograd::PointStrides strides{layout_.triple, kernels_.max_patches * lanes_,
                                         3 * kernels_.max_patches * lanes_};
    const int64_t groups = divide_up(count, kernels_.max_patches);
    patches_.clear();
    group_sizes_.clear();
    for (int64_t group = 0; group < groups; ++group) {
      group_sizes_.push_back(split_point(count, groups, group + 1) - split_point(count, groups, group));
      for (int64_t slot = 0; slot < group_sizes_.back(); ++slot) {
        patches_.push_back(grid.at(first + std::ssize(patches_)));
        kernels_.transform_input(problem_, patches_.back(), inputs_ + group * layout_.group + slot * lanes_, strides);
      }
    }
  }

  /// All the points of all the patches, for one vector of outputs. It fetches the next vector's filter meanwhile.
  void multiply(const float* filter, float* sums) {
    const int64_t row_floats = 3 * lanes_;
    winograd::Product product{
        .channels = channels_,
        .mixed = mixed_,
        .prefetch = reinterpret_cast<uintptr_t>(filter + channels_ * kTaps * lanes_),
        .prefetch_step = divide_up(kTaps * lanes_ * int64_t{sizeof(float)}, kTriples * std::ssize(group_sizes_))};
    for (int64_t row = 0; row < kPatchSide; ++row) {
      // The rows of points at 0 and infinity are the filter's first and last. The first call mixes any other.
      const bool is_reversed = row >= 3;
      bool mixes = row % 3 != 0;
      product.mix_step = is_reversed ? -row_floats : row_floats;
      product.mix_point = row % 3 == 1 ? winograd::kA : -winograd::kA;
      product.taps = filter + row_floats - (mixes ? 0 : product.mix_step);
      product.stride = kTaps * lanes_;
      for (int64_t triple = 2 * row; triple < 2 * row + 2; ++triple) {
        product.near = triple % 2 * 2 * lanes_;
        product.far = 2 * lanes_ - product.near;
        product.inputs = inputs_ + triple * layout_.triple;
        product.sums = sums + triple * 3 * lanes_;
        for (const int64_t patches : group_sizes_) {
          (mixes ? kernels_.mix_and_multiply : kernels_.multiply)[patches - 1](product);
          product.inputs += layout_.group;
          product.sums += patches * kPoints * lanes_;
          if (!std::exchange(mixes, false)) continue;
          product.taps = product.mixed;
          product.stride = row_floats;
        }
      }
    }
  }

  const Problem& problem_;
  const winograd::Kernels& kernels_ = winograd::kernels();
  int64_t lanes_ = kernels_.lanes;
  int64_t channels_;
  ScratchLayout layout_;
  /// [triple][group] of Product::inputs.
  float* inputs_;
  /// [vector of a chunk] of Product::sums.
  float* sums_;
  float* mixed_;
  CachedVector<Patch> patches_;
  CachedVector<int64_t> group_sizes_;
};

class WinogradConvolution final : public FloatConvolution {
 public:
  explicit WinogradConvolution(Filter filter) : window_(filter.window()) {
    if (IntegerWinograd::takes(filter)) integers_ = std::make_unique<IntegerWinograd>(filter.geometry);
    const int64_t lanes = winograd::kernels().lanes;
    const int64_t outputs = filter.weight.size(0);
    const int64_t depth = filter.weight.size(1) * kTaps;
    // As a filter of one tap, it is packed in the order that it has.
    filter.weight = filter.weight.reshape({outputs, depth, 1});
    weights_ = empty({divide_up(outputs, lanes), depth, lanes});
    auto* data = weights_.data<float>();
    parallel_for(weights_.size(0), grain_for(depth * lanes), [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
        filter.pack(first, std::min(lanes, outputs - first), lanes, data + first * depth);
      }
    });
  }

  void compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const override {
    const Tensor source = channels_last_floats(input);
    const CachedVector<float> zeros(source.size(1));
    const Problem problem{weights_.data<const float>(), window_, Images::of(source),
                          SplitEpilogue(epilogue),      output,  zeros.data()};
    if (const DirectConvolution* direct = integers_ != nullptr ? integers_->direct_for(problem) : nullptr) {
      return direct->compute(source, epilogue, output);
    }
    const int64_t patches = output.batch * winograd::PatchGrid(problem).in_image();
    const int64_t multiplications = output.pixels() * output.channels * problem.input.channels * kTaps;
    const int threads = threads_for(multiplications / 2);
    const bool has_run = integers_ != nullptr && integers_->run(problem, threads);
    note_kernel(has_run ? "winograd, int16" : "winograd", 2.0 * static_cast<double>(multiplications));
    if (has_run) return;
    const Tensor scratch = empty({threads, ScratchLayout(problem.input.channels).total});
    auto* buffers = scratch.data<float>();
    parallel_region(threads, [&](int thread, int team) {
      compute_share(problem, share_of(patches, weights_.size(0), kPatchCost, kVectorCost, thread, team),
                    buffers + thread * scratch.size(1));
    });
  }

 private:
  static void compute_share(const Problem& problem, const Share& share, float* scratch) {
    const int64_t patches = share.last_row - share.first_row;
    const int64_t blocks = divide_up(patches, ScratchLayout(problem.input.channels).block_patches);
    const int64_t lanes = winograd::kernels().lanes;
    PatchWorker worker(problem, scratch);
    for (int64_t block = 0; block < blocks; ++block) {
      worker.run(share.first_row + split_point(patches, blocks, block),
                 share.first_row + split_point(patches, blocks, block + 1), share.first_panel * lanes,
                 std::min(share.last_panel * lanes, problem.output.channels));
    }
  }

  Window window_;
  /// As Problem::weights.
  Tensor weights_;
  /// Null unless the products may be rounded.
  std::unique_ptr<IntegerWinograd> integers_;
};

/// Whether some output channel's sums would be exact if they were taken directly.
bool has_exact_channel(const Tensor& weight) {
  const auto depth = static_cast<size_t>(weight.numel() / weight.size(0));
  for (int64_t channel = 0; channel < weight.size(0); ++channel) {
    if (is_fixed_point({weight.data<const float>() + channel * depth, depth})) return true;
  }
  return false;
}

}  // namespace

Ref<FloatConvolution> make_winograd_convolution(const Filter& filter) {
  // With fewer channels the transforms cost more than they save, and with more dilation patches are often half empty.
  constexpr int64_t kMinChannels = 16;
  constexpr int64_t kMaxDilation = 4;
  // Wider layers have small images, on which reading the weights takes longest, and the direct kernel reads bytes.
  constexpr int64_t kMaxByteKernels = int64_t{192} * 192;
  const ConvolutionGeometry& geometry = filter.geometry;
  const Shape& sizes = filter.weight.sizes();
  const bool suits = !geometry.transposed && geometry.groups == 1 && sizes.slice(2, sizes.size()) == Shape{3, 3} &&
                     geometry.stride == Shape{1, 1} && std::ranges::max(geometry.dilation) <= kMaxDilation &&
                     std::min(sizes[0], sizes[1]) >= kMinChannels &&
                     (filter.rounding == Rounding::Bytes
                          ? sizes[0] * sizes[1] <= kMaxByteKernels || !IntegerWeight::takes(kByteWeights)
                          : !has_exact_channel(filter.weight));
  return suits ? make_ref<WinogradConvolution>(filter) : Ref<WinogradConvolution>();
}

}  // namespace modelrun::cpu::convolution
