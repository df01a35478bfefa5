// The poolings whose windows come from a tensor. They are rare, and run on the host.
#include <cmath>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

/// `sizes` with ones in front, as depth, height and width.
Shape as_volume(Shape sizes) {
  while (sizes.size() < 3) sizes.insert_at(0, 1);
  return sizes;
}

void check_planes(const Tensor& input, int64_t rank) {
  MODELRUN_CHECK(input.dim() == rank + 1 || input.dim() == rank + 2, "Expected {}D or {}D tensor, but got: {}",
                 rank + 1, rank + 2, input.sizes());
  MODELRUN_CHECK(is_floating(input.dtype()), "not implemented for {}", input.dtype());
  MODELRUN_CHECK(input.sizes().slice(1, input.dim()).product() > 0,
                 "Expected input to have non-zero size for non-batch dimensions, but got: {}", input.sizes());
}

/// Where the window of an output position starts, given the plane's random number for that axis.
template <class T>
int64_t fractional_start(int64_t position, int64_t input, int64_t output, int64_t kernel, T sample) {
  const int64_t last = input - kernel;
  if (position == output - 1) return last;
  const T step = static_cast<T>(last) / static_cast<T>(output - 1);
  const T start = std::trunc((static_cast<T>(position) + sample) * step) - std::trunc(sample * step);
  MODELRUN_CHECK(start >= 0 && start <= static_cast<T>(last), "random_samples must lie between 0 and 1");
  return std::min(static_cast<int64_t>(start), last);
}

template <class T>
void fractional_plane(const T* input, const Shape& sizes, const Shape& kernel, const Shape& output_sizes,
                      const std::array<T, 3>& samples, T* output, int64_t* indices) {
  const auto start = [&](size_t axis, int64_t position) {
    return fractional_start(position % output_sizes[axis], sizes[axis], output_sizes[axis], kernel[axis],
                            samples[axis]);
  };
  for (int64_t i = 0, count = output_sizes.product(); i < count; ++i) {
    const int64_t row = i / output_sizes[2];
    const int64_t corner = (start(0, row / output_sizes[1]) * sizes[1] + start(1, row)) * sizes[2] + start(2, i);
    int64_t winner = corner;
    for (int64_t z = 0; z < kernel[0]; ++z) {
      for (int64_t y = 0; y < kernel[1]; ++y) {
        const int64_t first = corner + (z * sizes[1] + y) * sizes[2];
        for (int64_t at = first; at < first + kernel[2]; ++at)
          if (input[at] > input[winner] || std::isnan(input[at])) winner = at;
      }
    }
    output[i] = input[winner];
    indices[i] = winner;
  }
}

std::tuple<Tensor, Tensor> fractional_max_pool(int64_t rank, const Tensor& input, const Shape& kernel_size,
                                               const Shape& output_size, const Tensor& random_samples) {
  check_planes(input, rank);
  const Shape sizes = as_volume(trailing_sizes(input, rank));
  const Shape kernel = as_volume(per_axis(kernel_size, rank, "kernel_size"));
  const Shape outputs = as_volume(per_axis(output_size, rank, "output_size"));
  for (int64_t axis = 3 - rank; axis < 3; ++axis) {
    MODELRUN_CHECK(kernel[axis] > 0 && outputs[axis] >= 0, "invalid kernel size {} or output size {}", kernel_size,
                   output_size);
    MODELRUN_CHECK(outputs[axis] - 1 + (rank - 2) <= sizes[axis] - kernel[axis],
                   "pool size {} too large relative to input size {}", kernel_size, input.sizes());
  }
  Shape result_sizes = input.sizes().slice(0, input.dim() - rank);
  const int64_t planes = result_sizes.product();
  const int64_t channels = result_sizes.back();
  result_sizes.append(outputs.slice(3 - rank, 3));
  const DType compute = promote_types(input.dtype(), DType::Float32);
  const Tensor output = empty(result_sizes, compute);
  const Tensor indices = empty(result_sizes, DType::Int64);
  if (output.numel() == 0) return {output.to(input.dtype()), indices};

  MODELRUN_CHECK(random_samples.dtype() == input.dtype(), "Expect _random_samples to have the same dtype as input");
  MODELRUN_CHECK(random_samples.dim() == 3 && random_samples.size(0) >= planes / channels &&
                     random_samples.size(1) == channels && random_samples.size(2) == rank,
                 "Expect _random_samples to have sizes [{}, {}, {}], but got {}", planes / channels, channels, rank,
                 random_samples.sizes());
  const Tensor source = input.to(compute).contiguous();
  const Tensor samples = random_samples.to(compute).contiguous();
  dispatch<float, double>(compute, [&]<class T>() {
    T* const values = output.data<T>();
    int64_t* const winners = indices.data<int64_t>();
    parallel_for(planes, grain_for(sizes.product()), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        // PyTorch lists the width first in two dimensions, and last in three.
        const T* own = samples.data<const T>() + plane * rank;
        const std::array<T, 3> by_axis = {own[0], own[1], own[rank == 2 ? 0 : 2]};
        const int64_t target = plane * outputs.product();
        fractional_plane(source.data<const T>() + plane * sizes.product(), sizes, kernel, outputs, by_axis,
                         values + target, winners + target);
      }
    });
  });
  return {output.to(input.dtype()), indices};
}

Tensor max_unpool(int64_t rank, const Tensor& input, const Tensor& indices, const Shape& output_size) {
  check_planes(input, rank);
  MODELRUN_CHECK(indices.dtype() == DType::Int64, "elements in indices should be type int64 but got: {}",
                 indices.dtype());
  MODELRUN_CHECK(indices.sizes() == input.sizes(),
                 "Expected shape of indices to be same as that of the input tensor ({}) but got {}", input.sizes(),
                 indices.sizes());
  MODELRUN_CHECK(std::ssize(output_size) == rank, "There should be exactly {} elements in output_size, but got {}",
                 rank, output_size);
  const ImagePlanes planes(input, rank);
  Tensor output = planes.allocate(output_size, input.dtype()).fill_(0);
  const Tensor positions = planes.allocate(trailing_sizes(input, rank), DType::Int64).copy_(indices);
  const int64_t channels = planes.layout().channels;
  const int64_t input_volume = trailing_sizes(input, rank).product();
  const int64_t output_volume = output_size.product();
  dispatch_floating(input.dtype(), [&]<class T>() {
    const T* value = planes.tensor().data<const T>();
    const int64_t* position = positions.data<const int64_t>();
    for (int64_t plane = 0; plane < planes.layout().planes; ++plane) {
      T* const target = output.data<T>() + plane * output_volume * channels;
      for (int64_t i = 0; i < input_volume; ++i) {
        for (int64_t channel = 0; channel < channels; ++channel, ++position, ++value) {
          MODELRUN_CHECK(*position >= 0 && *position < output_volume,
                         "Found an invalid max index: {} (output volumes are of size {})", *position, output_size);
          target[*position * channels + channel] = *value;
        }
      }
    }
  });
  return output;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const int64_t rank : {2, 3}) {
    register_op(fmt::format("aten::fractional_max_pool{0}d(Tensor self, int[{0}] kernel_size, int[{0}] output_size, "
                            "Tensor random_samples) -> (Tensor, Tensor)",
                            rank),
                [rank](const Tensor& input, const Shape& kernel, const Shape& size, const Tensor& samples) {
                  return fractional_max_pool(rank, input, kernel, size, samples);
                });
  }
  register_op("aten::max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
              [](const Tensor& input, const Tensor& indices, const Shape& size) {
                return max_unpool(2, input, indices, size);
              });
  register_op(
      "aten::max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] padding) -> Tensor",
      [](const Tensor& input, const Tensor& indices, const Shape& size, const Shape& stride, const Shape& /*padding*/) {
        MODELRUN_CHECK(std::ranges::all_of(stride, [](int64_t step) { return step > 0; }),
                       "strides should be greater than zero, but got stride: {}", stride);
        return max_unpool(3, input, indices, size);
      });
}

}  // namespace modelrun
