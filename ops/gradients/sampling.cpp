// Gradients of the operators that read an image between its pixels, each through its definition.

#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

// The numbers are PyTorch's.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Border : uint8_t { Zeros, Clamp, Reflect };

/// One of the pixels along an axis that each point reads, and how much of it.
struct Tap {
  Tensor position;
  Tensor weight;
};

Tensor choose(const Tensor& condition, const Value& chosen, const Value& otherwise) {
  return aten("where.self", {condition, chosen, otherwise});
}

/// As in PyTorch, a coordinate on the border counts as outside, and so gets no gradient.
Tensor clamped(const Tensor& pixel, int64_t size) {
  return choose(aten("gt.Scalar", {pixel, 0}), choose(aten("lt.Scalar", {pixel, size - 1}), pixel, size - 1), 0);
}

Tensor within_border(const Tensor& pixel, int64_t size, Border border, bool align_corners) {
  if (border == Border::Zeros) return pixel;
  const auto period = static_cast<double>(2 * (align_corners ? size - 1 : size));
  if (border == Border::Clamp || period == 0) return clamped(pixel, size);
  const double low = align_corners ? 0 : -0.5;
  const Tensor phase = aten("fmod.Scalar", {aten("abs", {pixel - low}), period});
  return clamped(aten("minimum", {phase, period - phase}) + low, size);
}

/// A pixel outside the image is read as zero.
Tap tap_at(const Tensor& position, const Tensor& weight, int64_t size) {
  const Tensor inside = aten("clamp", {aten("nan_to_num", {position.detach()}), 0, size - 1});
  return {inside.to(DType::Int64), masked(weight, aten("eq.Tensor", {inside, position}))};
}

std::vector<Tap> linear_taps(const Tensor& pixel, int64_t size) {
  const Tensor below = aten("floor", {pixel.detach()});
  return {tap_at(below, below + 1 - pixel, size), tap_at(below + 1, pixel - below, size)};
}

/// The sum over all combinations of the axes' taps. `images` is [batch, channels, ...], the taps are [batch, 1 or
/// channels, points] with the outermost axis first, and the result is [batch, channels, points].
Tensor blend(const Tensor& images, const std::vector<std::vector<Tap>>& axes) {
  std::vector<Tap> taps = axes[0];
  for (size_t axis = 1; axis < axes.size(); ++axis) {
    for (const Tap& outer : std::exchange(taps, {})) {
      for (const Tap& inner : axes[axis])
        taps.push_back({outer.position * images.sizes()[axis + 2] + inner.position, outer.weight * inner.weight});
    }
  }
  const Tensor planes = aten("flatten.using_ints", {images, 2});
  Tensor total;
  for (const Tap& tap : taps) {
    const Tensor part = aten("gather", {planes, 2, tap.position.expand({-1, planes.size(1), -1})}) * tap.weight;
    total = total.defined() ? total + part : part;
  }
  return total;
}

std::vector<Tap> grid_taps(const Tensor& coordinate, int64_t size, Arguments a) {
  const auto interpolation = static_cast<Interpolation>(a[2].to_int());
  const bool align_corners = a[4].to_bool();
  const auto bounded = [&](const Tensor& x) {
    return within_border(x, size, static_cast<Border>(a[3].to_int()), align_corners);
  };
  const Tensor pixel = align_corners ? (coordinate + 1) * (static_cast<double>(size - 1) / 2)
                                     : (coordinate + 1) * (static_cast<double>(size) / 2) - 0.5;
  if (interpolation == Interpolation::Linear) return linear_taps(bounded(pixel), size);
  if (interpolation == Interpolation::Nearest)
    return {tap_at(aten("round", {bounded(pixel)}), aten("floor", {aten("nan_to_num", {pixel})}) * 0 + 1, size)};
  constexpr double kA = -0.75;
  const auto near = [](const Tensor& x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
  const auto far = [](const Tensor& x) { return ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA; };
  const Tensor below = aten("floor", {pixel.detach()});
  const Tensor t = pixel - below;
  return {tap_at(bounded(below - 1), far(t + 1), size), tap_at(bounded(below), near(t), size),
          tap_at(bounded(below + 1), near(1 - t), size), tap_at(bounded(below + 2), far(2 - t), size)};
}

Value grid_sample(Arguments a) {
  const Tensor& images = a[0].to_tensor();
  const Tensor points = aten("flatten.using_ints", {a[1], 1, -2}).unsqueeze(1);
  // A grid lists the width first.
  std::vector<std::vector<Tap>> axes;
  for (int64_t dim = 2; dim < images.dim(); ++dim)
    axes.push_back(grid_taps(points.select(-1, images.dim() - 1 - dim), images.size(dim), a));
  return blend(images, axes);
}

/// Takes (input, weight, offset, mask, bias, strides, paddings, dilations, groups, offset groups, use_mask).
Value deformable_convolution(Arguments a) {
  const Tensor& input = a[0].to_tensor();
  const Tensor& weight = a[1].to_tensor();
  const Tensor& offset = a[2].to_tensor();
  const int64_t batch = input.size(0), sets = a[12].to_int(), groups = a[11].to_int();
  const int64_t window = weight.size(2) * weight.size(3), outputs = offset.size(2) * offset.size(3);
  const Tensor shifts =
      offset.reshape({batch * sets, weight.size(2), weight.size(3), 2, offset.size(2), offset.size(3)});
  std::vector<std::vector<Tap>> axes;
  for (const int64_t axis : {0, 1}) {
    const auto line = [&](int64_t count, int64_t step, int64_t dims_after) {
      Shape sizes = Shape::filled(dims_after + 1, 1);
      sizes[0] = count;
      return (arange(count, input.dtype(), input.device()) * step).reshape(sizes);
    };
    const Tensor pixel = shifts.select(3, axis) + line(weight.size(2 + axis), a[9 + axis].to_int(), 3 - axis) +
                         line(offset.size(2 + axis), a[5 + axis].to_int(), 1 - axis) - a[7 + axis].to_int();
    axes.push_back(linear_taps(pixel.reshape({batch * sets, 1, window * outputs}), input.size(2 + axis)));
  }
  Tensor columns = blend(input.reshape({batch * sets, input.size(1) / sets, input.size(2), input.size(3)}), axes);
  if (a[13].to_bool()) columns = columns * a[3].to_tensor().reshape({batch * sets, 1, window * outputs});
  const int64_t depth = weight.size(1) * window;
  const Tensor product = matmul(weight.reshape({groups, weight.size(0) / groups, depth}),
                                columns.reshape({batch, groups, depth, outputs}));
  return product.reshape({batch, weight.size(0), outputs}) + a[4].to_tensor().unsqueeze(1);
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_by_parts({"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}, grid_sample);
  define_by_parts({"torchvision::deform_conv2d"}, deformable_convolution);
  define({"affine_grid_generator"}, Rule::Kind::Composite);
}

}  // namespace modelrun::autograd
