#pragma once

#include <array>

#include "backends/convolution.h"
#include "backends/cpu/simd/register_tile.h"

/// The CPU's convolutions. All of them read and write channels-last images of float32.
namespace modelrun::cpu::convolution {

/// Depth, height and width. A convolution over fewer dimensions has the last ones.
using Extent = std::array<int64_t, 3>;

/// The last entries of `values`, from `first` on, after as many `filler`s as make three.
Extent to_extent(const Shape& values, size_t first, int64_t filler);
inline int64_t volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }

/// Where part `index` starts when `count` things are split into `parts` that differ by at most one.
constexpr int64_t split_point(int64_t count, int64_t parts, int64_t index) { return count * index / parts; }

/// Someone else's floats, as [batch][depth][height][width][channels].
struct Images {
  float* data = nullptr;
  int64_t batch = 0;
  Extent size{};
  int64_t channels = 0;

  /// `tensor` is float32 and channels-last.
  static Images of(const Tensor& tensor);
  int64_t pixels() const { return batch * volume(size); }
  /// The floats, in a new flat tensor.
  Tensor copy() const { return from_blob(data, {pixels() * channels}).clone(); }
};

/// The padding at the end is whatever the size of the output calls for.
struct Window {
  Extent kernel;
  Extent stride;
  Extent dilation;
  Extent padding;
};

inline bool is_pointwise(const Window& window) {
  return volume(window.kernel) == 1 && volume(window.stride) == 1 && window.padding == Extent{};
}

/// What a FloatConvolution is built from.
struct Filter {
  Filter(const Tensor& original, Tensor scale, const ConvolutionGeometry& geometry, Rounding rounding = Rounding::None);

  /// Contiguous float32 of [output channels, input channels of a group, kernel...], also when transposed.
  Tensor weight;
  /// May be undefined.
  Tensor scale;
  ConvolutionGeometry geometry;
  Rounding rounding;

  Window window() const;
  int64_t group_outputs() const { return weight.sizes()[0] / geometry.groups; }
  /// Writes weight[first + channel][input][tap] * scale to packed[(tap * inputs + input) * width + channel] for
  /// `count` channels, and zeros for the rest of `width`.
  void pack(int64_t first, int64_t count, int64_t width, float* packed) const;
};

/// Converts half-precision images. The weights are widened once, when they are packed.
class FloatConvolution : public PreparedConvolution {
 public:
  void run(const Tensor& input, const Epilogue& epilogue, const Tensor& output) const final;
  /// `input` has any strides and float dtype.
  virtual void compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const = 0;
};

/// `tensor` as channels-last floats, which is a copy unless it is that already.
Tensor channels_last_floats(const Tensor& tensor, DType dtype = DType::Float32);

/// How many threads to use for so many multiplications.
int threads_for(int64_t multiplications);

/// Takes every case, leaving those that oneDNN has no fast kernel for to the direct convolution.
Ref<FloatConvolution> make_onednn_convolution(const Filter& filter);
/// Whether a layer with so many inputs to each of so many outputs should go to make_bfloat16_convolution().
bool prefers_bfloat16(Rounding rounding, int64_t depth, int64_t outputs);
/// oneDNN's, with both operands rounded to bfloat16.
Ref<FloatConvolution> make_bfloat16_convolution(const Filter& filter);
/// Null unless the filter is 3x3 with a stride of 1, has enough channels, and is not one that sums exactly.
Ref<FloatConvolution> make_winograd_convolution(const Filter& filter);
/// Null unless the filter has three dimensions, and that function takes its last two.
Ref<FloatConvolution> make_volume_convolution(const Filter& filter);

}  // namespace modelrun::cpu::convolution
