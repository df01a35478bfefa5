// torchvision's deformable convolution: samples each output's patch, and then takes one matrix product.
#include <modelrun/tensor_math.h>

#include "backends/parallel_for.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"
#include "ops/vision/sampling.h"

namespace modelrun {
namespace {

struct PatchAxis {
  int64_t input;
  int64_t kernel;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  int64_t output() const {
    MODELRUN_CHECK(kernel > 0 && stride > 0 && dilation > 0 && padding >= 0,
                   "invalid kernel size {}, stride {}, dilation {} or padding {}", kernel, stride, dilation, padding);
    const int64_t room = checked_add(input, checked_mul(2, padding)) - checked_mul(dilation, kernel - 1);
    MODELRUN_CHECK(room > 0, "Calculated output size too small");
    return (room - 1) / stride + 1;
  }
  template <class T>
  AxisTaps<T> taps(int64_t position, int64_t tap, T offset) const {
    AxisTaps<T> result;
    result.add_linear(static_cast<T>(position * stride - padding + tap * dilation) + offset, input);
    return result;
  }
};

/// Fills `patches`, [batch, rows, columns, kernel taps, channels]. The others are channels-last; `mask` is optional.
template <class T>
void sample_patches(const Tensor& images, const Tensor& offsets, const Tensor& mask, const PatchAxis& vertical,
                    const PatchAxis& horizontal, int64_t offset_groups, const Tensor& patches) {
  const int64_t rows = patches.size(1), columns = patches.size(2), taps = patches.size(3), channels = patches.size(4);
  const int64_t group_channels = channels / offset_groups;
  const T* const shifts = offsets.data<const T>();
  const T* const weights = mask.defined() ? mask.data<const T>() : nullptr;
  T* const results = patches.data<T>();
  parallel_for(patches.size(0) * rows * columns, grain_for(taps * channels), [&](int64_t begin, int64_t end) {
    PixelBlender<T> blender(horizontal.input, channels);
    for (int64_t point = begin; point < end; ++point) {
      const T* image = images.data<const T>() + point / (rows * columns) * vertical.input * horizontal.input * channels;
      for (int64_t group = 0; group < offset_groups; ++group) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t sample = (point * offset_groups + group) * taps + tap;
          blender.add(image + group * group_channels,
                      vertical.taps(point / columns % rows, tap / horizontal.kernel, shifts[2 * sample]).taps(),
                      horizontal.taps(point % columns, tap % horizontal.kernel, shifts[2 * sample + 1]).taps(),
                      weights != nullptr ? weights[sample] : 1);
          blender.finish(group_channels, results + (point * taps + tap) * channels + group * group_channels);
        }
      }
    }
  });
}

Tensor deform_conv2d(const Tensor& input, const Tensor& weight, const Tensor& offset, const Tensor& mask,
                     const Tensor& bias, int64_t stride_h, int64_t stride_w, int64_t pad_h, int64_t pad_w,
                     int64_t dilation_h, int64_t dilation_w, int64_t groups, int64_t offset_groups, bool use_mask) {
  MODELRUN_CHECK(input.dim() == 4 && weight.dim() == 4, "expected 4D input and weight, but got {} and {}",
                 input.sizes(), weight.sizes());
  const int64_t batch = input.size(0), channels = input.size(1), filters = weight.size(0);
  MODELRUN_CHECK(groups > 0 && offset_groups > 0 && checked_mul(weight.size(1), groups) == channels &&
                     filters % groups == 0 && channels % offset_groups == 0,
                 "input {} and weight {} do not fit {} groups and {} offset groups", input.sizes(), weight.sizes(),
                 groups, offset_groups);
  const PatchAxis vertical{input.size(2), weight.size(2), stride_h, pad_h, dilation_h};
  const PatchAxis horizontal{input.size(3), weight.size(3), stride_w, pad_w, dilation_w};
  const int64_t rows = vertical.output(), columns = horizontal.output();
  const int64_t taps = checked_mul(vertical.kernel, horizontal.kernel);
  Shape expected{batch, checked_mul(offset_groups, taps), rows, columns};
  MODELRUN_CHECK(!use_mask || mask.sizes() == expected, "expected a mask of sizes {}, but got {}", expected,
                 mask.sizes());
  expected[1] = checked_mul(expected[1], 2);
  MODELRUN_CHECK(offset.sizes() == expected, "expected offsets of sizes {}, but got {}", expected, offset.sizes());

  const DType compute = sampling_dtype(input, offset);
  const Tensor patches = empty({batch, rows, columns, taps, channels}, compute);
  if (patches.numel() > 0) {
    dispatch<float, double>(compute, [&]<class T>() {
      sample_patches<T>(to_channels_last(input, compute), to_channels_last(offset, compute),
                        use_mask ? to_channels_last(mask, compute) : Tensor(), vertical, horizontal, offset_groups,
                        patches);
    });
  }
  const int64_t points = checked_mul(rows, columns), depth = taps * weight.size(1);
  const Tensor by_group = patches.reshape({batch, points, taps, groups, weight.size(1)})
                              .permute({0, 3, 1, 2, 4})
                              .reshape({batch, groups, points, depth});
  const Tensor kernels = weight.to(compute).permute({0, 2, 3, 1}).reshape({groups, filters / groups, depth});
  const Tensor output = matmul(kernels, by_group.transpose(2, 3)).reshape({batch, filters, rows, columns});
  return (output + bias.reshape({filters, 1, 1})).to(input.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
      "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
      "SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
      deform_conv2d);
}

}  // namespace modelrun
