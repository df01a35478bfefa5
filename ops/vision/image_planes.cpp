#include "ops/vision/image_planes.h"

#include "core/base/check.h"
#include "core/tensor/layout.h"

namespace modelrun {

bool prefers_channels_last(const Tensor& batch) {
  if (batch.dim() < 3 || batch.is_contiguous() || batch.size(1) == 1 || batch.stride(1) == 0) return false;
  int64_t inner_stride = batch.stride(1);
  for (int64_t dim = batch.dim() - 1; dim >= 0; --dim) {
    if (dim == 1 || batch.size(dim) == 1) continue;
    if (batch.stride(dim) < inner_stride) return false;
    inner_stride = batch.stride(dim);
  }
  return true;
}

Tensor empty_images(const Shape& sizes, bool channels_last, DType dtype, Device device) {
  return channels_last ? empty_strided(sizes, channels_last_strides(sizes), dtype, device)
                       : empty(sizes, dtype, device);
}

Tensor to_channels_last(const Tensor& batch, DType dtype) {
  if (batch.dtype() == dtype && is_channels_last(batch)) return batch;
  return empty_images(batch.sizes(), true, dtype, batch.device()).copy_(batch);
}

ImagePlanes::ImagePlanes(const Tensor& input, int64_t spatial_rank)
    : tensor_(input),
      leading_sizes_(input.sizes().slice(0, input.dim() - spatial_rank)),
      channels_last_(leading_sizes_.size() == 2 && prefers_channels_last(input)) {
  if (channels_last_) {
    layout_ = {input.size(0), input.size(1)};
    tensor_ = to_channels_last(input, input.dtype());
  } else {
    layout_ = {leading_sizes_.product(), 1};
    tensor_ = input.contiguous();
  }
}

Tensor ImagePlanes::allocate(const Shape& spatial_sizes, DType dtype) const {
  Shape sizes = leading_sizes_;
  sizes.append(spatial_sizes);
  return empty_images(sizes, channels_last_, dtype, tensor_.device());
}

Shape trailing_sizes(const Tensor& tensor, int64_t count) {
  return tensor.sizes().slice(tensor.dim() - count, tensor.dim());
}

Shape per_axis(const Shape& values, int64_t rank, std::string_view argument) {
  if (values.size() == 1) return Shape::filled(rank, values[0]);
  MODELRUN_CHECK(std::ssize(values) == rank, "{} must either be a single int, or a tuple of {} ints, but got {}",
                 argument, rank, values);
  return values;
}

}  // namespace modelrun
