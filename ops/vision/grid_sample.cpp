#include <modelrun/tensor_math.h>

#include <limits>

#include "backends/parallel_for.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"
#include "ops/vision/sampling.h"

namespace modelrun {
namespace {

// The numbers are PyTorch's.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Border : uint8_t { Zeros, Clamp, Reflect };

/// Turns a grid's coordinates, which run from -1 to 1, into taps along one axis.
template <class T>
struct GridAxis {
  int64_t size;
  Interpolation interpolation;
  Border border;
  bool align_corners;
  /// PyTorch's two-dimensional kernel rounds once when it scales and shifts a coordinate, and the other one twice.
  bool rounds_once;

  T to_pixels(T coordinate) const {
    if (align_corners) return (coordinate + 1) * (static_cast<T>(size - 1) / 2);
    const double scaled = static_cast<double>(coordinate + 1) * static_cast<double>(size) / 2;
    return static_cast<T>((rounds_once ? scaled : static_cast<T>(scaled)) - 0.5);
  }

  T apply_border(T pixel) const {
    if (border == Border::Zeros) return pixel;
    if (border == Border::Reflect) {
      const T low = align_corners ? 0 : T(-0.5);
      const auto period = static_cast<T>(2 * (align_corners ? size - 1 : size));
      const T distance = std::abs(pixel - low);
      const T phase = distance < period ? distance : std::fmod(distance, period);
      pixel = std::min(phase, period - phase) + low;
    }
    // NaN goes to the first pixel.
    return pixel > 0 ? std::min(pixel, static_cast<T>(size - 1)) : 0;
  }

  /// Returns false if the weights are not numbers.
  bool find_taps(T coordinate, AxisTaps<T>& taps) const {
    const T pixel = interpolation == Interpolation::Cubic ? to_pixels(coordinate) : apply_border(to_pixels(coordinate));
    if (interpolation == Interpolation::Nearest) {
      taps.add(std::nearbyint(pixel), 1, size);
      return true;
    }
    if (interpolation == Interpolation::Linear) {
      taps.add_linear(pixel, size);
    } else {
      const T below = std::floor(pixel);
      for (const T shift : {T(-1), T(0), T(1), T(2)})
        taps.add(apply_border(below + shift), cubic_weight(std::abs(pixel - below - shift)), size);
    }
    return std::isfinite(pixel);
  }
};

/// `images` and `output` are channels-last, and `grid` is contiguous.
template <class T>
void sample_grid(const Tensor& images, const Tensor& grid, GridAxis<T> rule, const Tensor& output) {
  const int64_t rank = images.dim() - 2;
  const int64_t channels = images.size(1);
  const int64_t points = grid.numel() / rank;
  const int64_t points_per_image = points / images.size(0);
  const int64_t image_size = images.numel() / images.size(0);
  const int64_t slice_size = images.size(-2) * images.size(-1) * channels;
  // A grid lists the width first.
  std::array<GridAxis<T>, 3> axes{rule, rule, rule};
  for (int64_t i = 0; i < rank; ++i) axes[i].size = images.size(-1 - i);
  const T* const pixels = images.data<const T>();
  const T* const coordinates = grid.data<const T>();
  T* const results = output.data<T>();
  parallel_for(points, grain_for(16 + channels), [&](int64_t begin, int64_t end) {
    PixelBlender<T> blender(axes[0].size, channels);
    for (int64_t point = begin; point < end; ++point) {
      const T* image = pixels + point / points_per_image * image_size;
      std::array<AxisTaps<T>, 3> taps;
      bool is_number = true;
      for (int64_t i = 0; i < rank; ++i) is_number &= axes[i].find_taps(coordinates[point * rank + i], taps[i]);
      if (rank == 2) blender.add(image, taps[1].taps(), taps[0].taps());
      for (const AxisTap<T>& slice : taps[2].taps())
        blender.add(image + slice.position * slice_size, taps[1].taps(), taps[0].taps(), slice.weight);
      blender.finish(channels, results + point * channels);
      if (!is_number && rank == 2)
        std::fill_n(results + point * channels, channels, std::numeric_limits<T>::quiet_NaN());
    }
  });
}

/// The commonest mode, with points in the vector lanes, for images whose channels are too few to fill them.
Tensor sample_few_channels(const Tensor& images, const Tensor& grid, Border border, bool align_corners) {
  const int64_t channels = images.size(1), height = images.size(2), width = images.size(3);
  const GridAxis<float> across{width, Interpolation::Linear, border, align_corners, true};
  const GridAxis<float> down{height, Interpolation::Linear, border, align_corners, true};
  Tensor output = empty({images.size(0), channels, grid.size(1), grid.size(2)});
  const int64_t points_per_image = grid.size(1) * grid.size(2);
  const float* const pixels = images.data<const float>();
  const float* const coordinates = grid.data<const float>();
  float* const results = output.data<float>();
  parallel_for(grid.numel() / 2, grain_for(4 * channels), [&](int64_t begin, int64_t end) {
    std::array<float, 256> columns, rows;
    while (begin < end) {
      const int64_t image = begin / points_per_image, first = begin % points_per_image;
      const int64_t count = std::min({std::ssize(rows), points_per_image - first, end - begin});
      for (int64_t i = 0; i < count; ++i, ++begin) {
        columns[i] = across.apply_border(across.to_pixels(coordinates[2 * begin]));
        rows[i] = down.apply_border(down.to_pixels(coordinates[2 * begin + 1]));
      }
      backend_for(Device()).sampling().sample_bilinear(
          {pixels + image * channels * height * width, channels, height, width}, std::span(columns).first(count),
          std::span(rows).first(count), results + image * channels * points_per_image + first, points_per_image);
    }
  });
  return output;
}

Tensor grid_sample(const Tensor& input, const Tensor& grid, int64_t interpolation, int64_t border, bool align_corners) {
  const int64_t rank = input.dim() - 2;
  MODELRUN_CHECK(
      (rank == 2 || rank == 3) && grid.dim() == input.dim() && grid.size(-1) == rank && grid.size(0) == input.size(0),
      "grid_sampler(): expected 4D or 5D input, and a grid with the same batch size and one coordinate for "
      "each spatial dimension, but got input with sizes {} and grid with sizes {}",
      input.sizes(), grid.sizes());
  MODELRUN_CHECK(trailing_sizes(input, rank).product() > 0,
                 "grid_sampler(): expected input to have non-empty spatial dimensions, but input has sizes {}",
                 input.sizes());
  MODELRUN_CHECK(interpolation >= 0 && interpolation <= 2 && border >= 0 && border <= 2,
                 "grid_sampler(): unknown interpolation mode {} or padding mode {}", interpolation, border);
  MODELRUN_CHECK(rank == 2 || interpolation != static_cast<int64_t>(Interpolation::Cubic),
                 "grid_sampler(): bicubic interpolation only supports 4D input");
  const DType compute = sampling_dtype(input, grid);
  constexpr int64_t kFewChannels = 12;
  if (rank == 2 && compute == DType::Float32 && interpolation == static_cast<int64_t>(Interpolation::Linear) &&
      input.size(1) <= kFewChannels && trailing_sizes(input, 2).product() <= INT32_MAX) {
    return sample_few_channels(input.to(compute).contiguous(), grid.to(compute).contiguous(),
                               static_cast<Border>(border), align_corners)
        .to(input.dtype());
  }
  Shape sizes = input.sizes().slice(0, 2);
  sizes.append(grid.sizes().slice(1, rank + 1));
  const Tensor output = empty_images(sizes, true, compute, Device());
  if (output.numel() > 0) {
    dispatch<float, double>(compute, [&]<class T>() {
      const GridAxis<T> rule{1, static_cast<Interpolation>(interpolation), static_cast<Border>(border), align_corners,
                             rank == 2};
      sample_grid(to_channels_last(input, compute), grid.to(compute).contiguous(), rule, output);
    });
  }
  return output.to(input.dtype()).contiguous();
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  const int64_t rank = std::ssize(size) - 2;
  MODELRUN_CHECK(rank == 2 || rank == 3, "AffineGridGenerator needs 4d (spatial) or 5d (volumetric) inputs.");
  MODELRUN_CHECK(is_floating(theta.dtype()) && theta.sizes() == Shape({size[0], rank, rank + 1}),
                 "Expected floating-point affine matrices of shape [{}, {}, {}] for size {}, but got {} of shape {}",
                 size[0], rank, rank + 1, size, theta.dtype(), theta.sizes());
  Shape sizes = size.slice(2, size.size());
  const int64_t points = sizes.product();
  sizes.push_back(rank + 1);
  const Tensor base = ones(sizes, theta.dtype(), theta.device());
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t steps = sizes[axis];
    Tensor line = steps > 1 ? op<"aten::linspace">(-1, 1, steps, theta.dtype(), std::nullopt, theta.device())
                            : zeros({steps}, theta.dtype(), theta.device());
    if (!align_corners && steps > 1) line = line * (steps - 1) / steps;
    base.select(-1, rank - 1 - axis).transpose(axis, -1).copy_(line);
  }
  sizes.back() = rank;
  sizes.insert_at(0, size[0]);
  const Tensor rows = base.reshape({1, points, rank + 1}).expand({size[0], -1, -1});
  return op<"aten::bmm">(rows, theta.transpose(1, 2)).reshape(sizes);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const std::string_view suffix : {"", "_2d", "_3d"}) {
    register_op(fmt::format("aten::grid_sampler{}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
                            "bool align_corners) -> Tensor",
                            suffix),
                grid_sample);
  }
  register_op("aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor", affine_grid,
              kAnyDevice);
}

}  // namespace modelrun
