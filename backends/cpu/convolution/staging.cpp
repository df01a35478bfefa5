#include "backends/cpu/convolution/staging.h"

#include <algorithm>

#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/threading/parallel.h"
#include "core/tensor/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/staging.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

/// Colour images are too narrow for move_block() to transpose in registers.
void interleave_three(const float* planes, int64_t plane_stride, float* pixels, int64_t count) {
  int64_t x = 0;
  for (; x + kLanes <= count; x += kLanes) {
    hn::StoreInterleaved3(hn::LoadU(kFloats, planes + x), hn::LoadU(kFloats, planes + plane_stride + x),
                          hn::LoadU(kFloats, planes + 2 * plane_stride + x), kFloats, pixels + 3 * x);
  }
  for (int64_t index = 3 * x; index < 3 * count; ++index) pixels[index] = planes[index % 3 * plane_stride + index / 3];
}

}  // namespace modelrun::cpu::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu::convolution {

HWY_EXPORT(interleave_three);

Tensor with_padded_rows(const Tensor& input, int64_t before, int64_t after) {
  if (before + after == 0 && is_channels_last(input)) return input;
  Shape sizes = input.sizes();
  const int64_t width = std::exchange(sizes.back(), sizes.back() + before + after);
  Tensor padded = empty_strided(sizes, channels_last_strides(sizes));
  const Images images = Images::of(padded);
  const Extent steps = to_extent(input.strides(), 2, 0);
  const int64_t channels = images.channels;
  const int64_t rows_in_image = images.size[0] * images.size[1];
  const auto* source = input.data<const float>();
  parallel_for(images.batch * rows_in_image, grain_for(width * channels), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float* from = source + row / rows_in_image * input.strides()[0] +
                          row % rows_in_image / images.size[1] * steps[0] + row % images.size[1] * steps[1];
      float* to = std::fill_n(images.data + row * images.size[2] * channels, before * channels, 0.0F);
      if (channels == 3 && steps[2] == 1) {
        HWY_DYNAMIC_DISPATCH(interleave_three)(from, input.strides()[1], to, width);
      } else {
        move_block(from, {.row = steps[2], .column = input.strides()[1]}, to, {.row = channels, .column = 1}, width,
                   channels, sizeof(float));
      }
      std::fill_n(to + width * channels, after * channels, 0.0F);
    }
  });
  return padded;
}

}  // namespace modelrun::cpu::convolution
#endif
