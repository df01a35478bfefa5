// im2col and col2im, which are torch.nn.functional's unfold and fold.
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

/// The blocks that slide over an image.
class Blocks {
 public:
  Blocks(const Shape& image, const Shape& kernel, const Shape& dilation, const Shape& padding, const Shape& stride)
      : kernel_(kernel), dilation_(dilation), padding_(padding), stride_(stride) {
    for (const Shape* each : {&image, &kernel, &dilation, &padding, &stride})
      MODELRUN_CHECK(each->size() == 2, "Expected a height and a width, but got {}", *each);
    for (size_t axis = 0; axis < 2; ++axis) {
      MODELRUN_CHECK(kernel[axis] > 0, "kernel size should be greater than zero, but got {}", kernel);
      MODELRUN_CHECK(dilation[axis] > 0, "dilation should be greater than zero, but got {}", dilation);
      MODELRUN_CHECK(stride[axis] > 0, "stride should be greater than zero, but got {}", stride);
      MODELRUN_CHECK(padding[axis] >= 0, "padding should be non-negative, but got {}", padding);
      const int64_t padded = checked_add(image[axis], checked_mul(2, padding[axis]));
      const int64_t reach = checked_mul(dilation[axis], kernel[axis] - 1);
      MODELRUN_CHECK(image[axis] >= 0 && reach < padded,
                     "Given spatial size {}, kernel_size={}, dilation={} and padding={}, no sliding block fits", image,
                     kernel, dilation, padding);
      counts_.push_back((padded - reach - 1) / stride[axis] + 1);
      padded_.push_back(padded);
      // A step that is never taken may be large enough to overflow a stride.
      dilation_[axis] = std::min(dilation[axis], padded);
      stride_[axis] = std::min(stride[axis], padded);
    }
  }

  int64_t count() const { return counts_.product(); }
  int64_t area() const { return kernel_.product(); }
  const Shape& padded_size() const { return padded_; }
  /// How many neighbouring kernel positions along an axis never meet those of another block.
  int64_t disjoint_run(size_t axis) const {
    return counts_[axis] == 1 ? kernel_[axis] : (stride_[axis] - 1) / dilation_[axis] + 1;
  }
  bool is_padded() const { return padding_[0] > 0 || padding_[1] > 0; }

  /// Views padded images as [batch, channels, kernel rows, kernel columns, block rows, block columns].
  Tensor view(const Tensor& padded) const {
    const Shape& step = padded.strides();
    return padded.as_strided(
        {padded.size(0), padded.size(1), kernel_[0], kernel_[1], counts_[0], counts_[1]},
        {step[0], step[1], step[2] * dilation_[0], step[3] * dilation_[1], step[2] * stride_[0], step[3] * stride_[1]});
  }
  /// Adds the padding for a `sign` of 1, and removes it for -1.
  Tensor pad(const Tensor& images, int64_t sign) const {
    if (!is_padded()) return images;
    const int64_t rows = sign * padding_[0];
    const int64_t columns = sign * padding_[1];
    return op<"aten::constant_pad_nd">(images, Shape{columns, columns, rows, rows});
  }

 private:
  Shape kernel_;
  Shape dilation_;
  Shape padding_;
  Shape stride_;
  Shape counts_;
  Shape padded_;
};

/// The input with a batch dimension.
Tensor batched(const Tensor& input, int64_t rank) {
  MODELRUN_CHECK((input.dim() == rank || input.dim() == rank + 1) && trailing_sizes(input, rank).product() > 0,
                 "Expected {}D or {}D (batch mode) tensor with possibly 0 batch size and other non-zero dimensions for "
                 "input, but got: {}",
                 rank, rank + 1, input.sizes());
  return input.dim() == rank ? input.unsqueeze(0) : input;
}

Tensor im2col(const Tensor& input, const Shape& kernel, const Shape& dilation, const Shape& padding,
              const Shape& stride) {
  const Tensor images = batched(input, 3);
  const Blocks blocks(trailing_sizes(images, 2), kernel, dilation, padding, stride);
  const Tensor view = blocks.view(blocks.pad(images, 1));
  const Tensor columns = empty(view.sizes(), input.dtype(), input.device())
                             .copy_(view)
                             .reshape({images.size(0), images.size(1) * blocks.area(), blocks.count()});
  return input.dim() == 3 ? columns.squeeze(0) : columns;
}

Tensor col2im(const Tensor& input, const Shape& output_size, const Shape& kernel, const Shape& dilation,
              const Shape& padding, const Shape& stride) {
  const Tensor columns = batched(input, 2);
  const Blocks blocks(output_size, kernel, dilation, padding, stride);
  MODELRUN_CHECK(columns.size(1) % blocks.area() == 0,
                 "Expected size of input's dimension 1 to be divisible by the product of kernel_size, but got {} and "
                 "kernel_size={}",
                 columns.size(1), kernel);
  MODELRUN_CHECK(columns.size(2) == blocks.count(),
                 "Expected size of input's dimension 2 to match the calculated number of sliding blocks {}, but got {}",
                 blocks.count(), columns.size(2));
  Shape sizes{columns.size(0), columns.size(1) / blocks.area()};
  sizes.append(blocks.padded_size());
  const Tensor padded = zeros(sizes, input.dtype(), input.device());
  const Tensor target = blocks.view(padded);
  const Tensor source = columns.reshape(target.sizes());
  const int64_t rows = blocks.disjoint_run(0), width = blocks.disjoint_run(1);
  for (int64_t y = 0; y < kernel[0]; y += rows) {
    for (int64_t x = 0; x < kernel[1]; x += width) {
      const auto part = [&](const Tensor& all) {
        return all.narrow(2, y, std::min(rows, kernel[0] - y)).narrow(3, x, std::min(width, kernel[1] - x));
      };
      op<"aten::add_.Tensor">(part(target), part(source));
    }
  }
  const Tensor images = blocks.pad(padded, -1);
  return input.dim() == 2 ? images.squeeze(0) : images;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> Tensor",
              im2col, kAnyDevice);
  register_op(
      "aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, int[2] padding, "
      "int[2] stride) -> Tensor",
      col2im, kAnyDevice);
}

}  // namespace modelrun
