#pragma once

#include "backends/pooling.h"

namespace modelrun {

/// Whether a batch of images has its channels innermost, so that a result made from it should have too.
bool prefers_channels_last(const Tensor& batch);

/// An uninitialised batch of images.
Tensor empty_images(const Shape& sizes, bool channels_last, DType dtype, Device device);

/// The batch as a dense channels-last tensor of `dtype`: itself if it is one already.
Tensor to_channels_last(const Tensor& batch, DType dtype);

/// A tensor of (batch,) channel and spatial dimensions, made dense in whichever of the two layouts is nearer.
class ImagePlanes {
 public:
  ImagePlanes(const Tensor& input, int64_t spatial_rank);

  const Tensor& tensor() const { return tensor_; }
  PlaneLayout layout() const { return layout_; }
  /// An uninitialised tensor with the same batch, channels and layout.
  Tensor allocate(const Shape& spatial_sizes, DType dtype) const;

 private:
  Tensor tensor_;
  Shape leading_sizes_;
  bool channels_last_;
  PlaneLayout layout_;
};

/// The last `count` sizes of a tensor that has at least that many.
Shape trailing_sizes(const Tensor& tensor, int64_t count);

/// One value for each of `rank` axes, from an argument that has that many or just one.
Shape per_axis(const Shape& values, int64_t rank, std::string_view argument);

}  // namespace modelrun
