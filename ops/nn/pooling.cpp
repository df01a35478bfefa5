#include "backends/pooling.h"

#include <limits>

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

using ValuesAndIndices = std::tuple<Tensor, Tensor>;

/// The windows of a pooling over the last dimensions of its input.
struct Windows {
  PoolAxes axes;
  Shape output_sizes;

  int64_t rank() const { return std::ssize(output_sizes); }
};

void check_images(const Tensor& input, int64_t rank) {
  MODELRUN_CHECK(input.dim() == rank + 1 || input.dim() == rank + 2,
                 "Expected {}D or {}D (batch mode) tensor for input, but got: {}", rank + 1, rank + 2, input.sizes());
  for (const int64_t size : trailing_sizes(input, rank))
    MODELRUN_CHECK(size > 0, "Expected input to have non-zero size for non-batch dimensions, but got: {}",
                   input.sizes());
}

int64_t window_count(const PoolAxis& axis, bool ceil_mode) {
  const int64_t room = checked_add(axis.input, 2 * axis.padding) - (axis.kernel - 1) * axis.dilation - 1;
  const int64_t rounded = checked_add(room, ceil_mode ? axis.stride - 1 : 0);
  if (rounded < 0) return 0;
  const int64_t last = rounded / axis.stride;
  // Rounding up may not add a window that starts in the padding at the far end.
  return ceil_mode && last * axis.stride >= axis.input + axis.padding ? last : last + 1;
}

Windows sliding_windows(const Tensor& input, int64_t rank, const Shape& kernel_size, const Shape& stride,
                        const Shape& padding, const Shape& dilation, bool ceil_mode) {
  check_images(input, rank);
  MODELRUN_CHECK(input.size(-rank - 1) > 0, "Expected input to have at least one channel, but got: {}", input.sizes());
  const Shape kernels = per_axis(kernel_size, rank, "kernel_size");
  const Shape strides = stride.empty() ? kernels : per_axis(stride, rank, "stride");
  const Shape paddings = per_axis(padding, rank, "padding");
  const Shape dilations = per_axis(dilation, rank, "dilation");
  Windows windows;
  for (int64_t i = 0; i < rank; ++i) {
    PoolAxis& axis = windows.axes[3 - rank + i];
    axis = {input.size(i - rank), 0, kernels[i], strides[i], paddings[i], dilations[i]};
    MODELRUN_CHECK(axis.kernel > 0, "kernel size should be greater than zero, but got {}", kernels);
    MODELRUN_CHECK(axis.stride > 0, "stride should be greater than zero, but got {}", strides);
    MODELRUN_CHECK(axis.dilation > 0, "dilation should be greater than zero, but got {}", dilations);
    MODELRUN_CHECK(axis.padding >= 0, "pad must be non-negative, but got pad: {}", paddings);
    MODELRUN_CHECK(std::max({axis.kernel, axis.stride, axis.dilation}) <= std::numeric_limits<int32_t>::max(),
                   "integer out of range: kernel size {}, stride {}, dilation {}", kernels, strides, dilations);
    MODELRUN_CHECK(axis.padding <= axis.kernel / 2,
                   "pad should be at most half of kernel size, but got pad={} and kernel_size={}", paddings, kernels);
    axis.output = window_count(axis, ceil_mode);
    MODELRUN_CHECK(axis.output > 0, "Given input size: {} and kernel size: {}. Output size is too small", input.sizes(),
                   kernels);
    windows.output_sizes.push_back(axis.output);
  }
  return windows;
}

Windows adaptive_windows(const Tensor& input, int64_t rank, const Shape& output_size) {
  check_images(input, rank);
  MODELRUN_CHECK(is_floating(input.dtype()), "adaptive pooling is not implemented for {}", input.dtype());
  Windows windows{.output_sizes = per_axis(output_size, rank, "output_size")};
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t output = windows.output_sizes[i];
    MODELRUN_CHECK(output >= 0, "elements of output_size must be greater than or equal to 0 but received {}",
                   output_size);
    checked_mul(checked_add(input.size(i - rank), 1), output);
    windows.axes[3 - rank + i] = {.input = input.size(i - rank), .output = output, .adaptive = true};
  }
  return windows;
}

ValuesAndIndices max_pool(const Tensor& input, const Windows& windows, bool with_indices) {
  MODELRUN_CHECK(is_floating(input.dtype()) || is_integral(input.dtype()), "max pooling is not implemented for {}",
                 input.dtype());
  const ImagePlanes planes(input, windows.rank());
  Tensor output = planes.allocate(windows.output_sizes, input.dtype());
  Tensor indices = with_indices ? planes.allocate(windows.output_sizes, DType::Int64) : Tensor();
  if (output.numel() > 0)
    backend_for(input.device()).pooling().max_pool(planes.tensor(), planes.layout(), windows.axes, output, indices);
  return {std::move(output), std::move(indices)};
}

Tensor average_pool(const Tensor& input, const Windows& windows, PoolDivisor divisor) {
  MODELRUN_CHECK(is_floating(input.dtype()) || input.dtype() == DType::Int64,
                 "average pooling is not implemented for {}", input.dtype());
  const ImagePlanes planes(input, windows.rank());
  Tensor output = planes.allocate(windows.output_sizes, input.dtype());
  if (output.numel() > 0)
    backend_for(input.device()).pooling().average_pool(planes.tensor(), planes.layout(), windows.axes, divisor, output);
  return output;
}

Tensor sliding_average(int64_t rank, const Tensor& input, const Shape& kernel, const Shape& stride,
                       const Shape& padding, bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
  MODELRUN_CHECK(divisor != 0, "divisor must be not zero");
  const Windows windows = sliding_windows(input, rank, kernel, stride, padding, {1}, ceil_mode);
  for (const PoolAxis& axis : windows.axes)
    MODELRUN_CHECK(rank < 3 || axis.input >= axis.kernel, "input image {} smaller than kernel size {}", input.sizes(),
                   kernel);
  return average_pool(input, windows, {count_include_pad, divisor.value_or(0)});
}

/// Whether an adaptive average is a plain mean of whole planes, and best left to the reduction.
bool is_plane_mean(const Tensor& input, int64_t rank, const Shape& output_size) {
  const bool is_global = !output_size.empty() && std::ssize(output_size) <= rank &&
                         std::ranges::all_of(output_size, [](int64_t size) { return size == 1; });
  return is_global && input.dim() > rank && !prefers_channels_last(input);
}

Tensor adaptive_average(const Tensor& input, int64_t rank, const Shape& output_size) {
  if (is_plane_mean(input, rank, output_size))
    return op<"aten::mean.dim">(input, Shape{-1, -2, -3}.slice(0, rank), true);
  return average_pool(input, adaptive_windows(input, rank, output_size), {});
}

void register_rank(int64_t rank) {
  const std::string max_arguments = fmt::format(
      "Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0, int[{0}] dilation=1, "
      "bool ceil_mode=False",
      rank);
  register_op(
      fmt::format("aten::max_pool{}d({}) -> Tensor", rank, max_arguments),
      [rank](const Tensor& input, const Shape& kernel, const Shape& stride, const Shape& padding, const Shape& dilation,
             bool ceil_mode) {
        const Windows windows = sliding_windows(input, rank, kernel, stride, padding, dilation, ceil_mode);
        return std::get<0>(max_pool(input, windows, false));
      },
      kAnyDevice);
  register_op(
      fmt::format("aten::max_pool{}d_with_indices({}) -> (Tensor, Tensor)", rank, max_arguments),
      [rank](const Tensor& input, const Shape& kernel, const Shape& stride, const Shape& padding, const Shape& dilation,
             bool ceil_mode) {
        return max_pool(input, sliding_windows(input, rank, kernel, stride, padding, dilation, ceil_mode), true);
      },
      kAnyDevice);
  register_op(
      fmt::format("aten::adaptive_max_pool{0}d(Tensor self, int[{0}] output_size) -> (Tensor, Tensor)", rank),
      [rank](const Tensor& input, const Shape& size) {
        return max_pool(input, adaptive_windows(input, rank, size), true);
      },
      kAnyDevice);

  const Kernel adaptive = [rank](const Tensor& input, const Shape& size) {
    return adaptive_average(input, rank, size);
  };
  const std::string average = fmt::format(
      "aten::avg_pool{0}d(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0, "
      "bool ceil_mode=False, bool count_include_pad=True",
      rank);
  if (rank == 1) {
    register_op("aten::adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor", adaptive, kAnyDevice);
    register_op(
        average + ") -> Tensor",
        [](const Tensor& input, const Shape& kernel, const Shape& stride, const Shape& padding, bool ceil_mode,
           bool count_include_pad) {
          return sliding_average(1, input, kernel, stride, padding, ceil_mode, count_include_pad, {});
        },
        kAnyDevice);
    return;
  }
  for (const std::string_view prefix : {"", "_"})
    register_op(
        fmt::format("aten::{0}adaptive_avg_pool{1}d(Tensor self, SymInt[{1}] output_size) -> Tensor", prefix, rank),
        adaptive, kAnyDevice);
  register_op(
      average + ", int? divisor_override=None) -> Tensor",
      [rank](const Tensor& input, const Shape& kernel, const Shape& stride, const Shape& padding, bool ceil_mode,
             bool count_include_pad, std::optional<int64_t> divisor) {
        return sliding_average(rank, input, kernel, stride, padding, ceil_mode, count_include_pad, divisor);
      },
      kAnyDevice);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const int64_t rank : {1, 2, 3}) register_rank(rank);
}

}  // namespace modelrun
