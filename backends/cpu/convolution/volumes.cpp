// Winograd's method for volumes. The slices under a window become the channels of one image, so only the height and
// the width are transformed.
#include <algorithm>

#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/elementwise/tile.h"
#include "backends/parallel_for.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu::convolution {
namespace {

/// About how many floats of stacked slices exist at a time.
constexpr int64_t kStackedFloats = int64_t{1} << 21U;

class VolumeConvolution final : public FloatConvolution {
 public:
  VolumeConvolution(const Window& window, Ref<FloatConvolution> planar) : window_(window), planar_(std::move(planar)) {}

  void compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const override {
    const Tensor source = channels_last_floats(input);
    const Images volumes = Images::of(source);
    const int64_t height = volumes.size[1], width = volumes.size[2], channels = window_.kernel[0] * volumes.channels;
    const int64_t slices = output.batch * output.size[0];
    const int64_t output_slice = output.size[1] * output.size[2] * output.channels;
    const auto convolve = [&](const Tensor& images, int64_t first) {
      planar_->compute(
          images.permute({0, 3, 1, 2}), advanced(epilogue, first * output_slice),
          {output.data + first * output_slice, images.size(0), {1, output.size[1], output.size[2]}, output.channels});
    };
    if (window_.kernel[0] == 1 && window_.stride[0] == 1 && window_.padding[0] == 0 &&
        output.size[0] == volumes.size[0]) {
      return convolve(source.permute({0, 2, 3, 4, 1}).reshape({slices, height, width, channels}), 0);
    }

    const int64_t parts = divide_up(slices, std::max<int64_t>(kStackedFloats / (height * width * channels), 1));
    for (int64_t part = 0; part < parts; ++part) {
      check_interrupt();
      const int64_t first = split_point(slices, parts, part);
      const Tensor stacked = empty({split_point(slices, parts, part + 1) - first, height, width, channels});
      stack_slices(volumes, output.size[0], first, stacked);
      convolve(stacked, first);
    }
  }

 private:
  /// Fills [slices, height, width, taps * channels] for the output's slices from `first` on, of `depth` to a volume.
  void stack_slices(const Images& volumes, int64_t depth, int64_t first, const Tensor& stacked) const {
    const int64_t height = stacked.size(1), width = stacked.size(2), pixel = stacked.size(3);
    auto* const target = stacked.data<float>();
    parallel_for(stacked.size(0) * height, grain_for(width * pixel), [&](int64_t begin, int64_t end) {
      constexpr float kZero = 0;
      for (int64_t row = begin; row < end; ++row) {
        const int64_t slice = first + row / height;
        for (int64_t tap = 0; tap < window_.kernel[0]; ++tap) {
          const int64_t z = slice % depth * window_.stride[0] + tap * window_.dilation[0] - window_.padding[0];
          const bool is_inside = z >= 0 && z < volumes.size[0];
          const int64_t source_row = (slice / depth * volumes.size[0] + z) * height + row % height;
          move_block(is_inside ? volumes.data + source_row * width * volumes.channels : &kZero,
                     is_inside ? BlockStrides{volumes.channels, 1} : BlockStrides{0, 0},
                     target + row * width * pixel + tap * volumes.channels, {pixel, 1}, width, volumes.channels,
                     sizeof(float));
        }
      }
    });
  }

  Window window_;
  Ref<FloatConvolution> planar_;
};

}  // namespace

Ref<FloatConvolution> make_volume_convolution(const Filter& filter) {
  const Shape& sizes = filter.weight.sizes();
  if (sizes.size() != 5 || sizes[3] != 3 || sizes[4] != 3 ||
      filter.geometry.stride[1] * filter.geometry.stride[2] != 1 || filter.geometry.transposed ||
      filter.geometry.groups != 1)
    return {};
  Filter planar = filter;
  planar.weight = filter.weight.transpose(1, 2).reshape({sizes[0], sizes[2] * sizes[1], 3, 3}).contiguous();
  ConvolutionGeometry& geometry = planar.geometry;
  for (Shape* axes : {&geometry.stride, &geometry.padding, &geometry.end_padding, &geometry.dilation})
    axes->erase_at(0);
  Ref<FloatConvolution> winograd = make_winograd_convolution(planar);
  return winograd ? make_ref<VolumeConvolution>(filter.window(), std::move(winograd)) : Ref<VolumeConvolution>();
}

}  // namespace modelrun::cpu::convolution
