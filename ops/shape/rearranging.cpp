// Operators that copy a tensor's elements into another arrangement.

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

Tensor repeat(const Tensor& self, const Shape& repeats) {
  MODELRUN_CHECK(std::ssize(repeats) >= self.dim(),
                 "Number of dimensions of repeat dims can not be smaller than number of dimensions of tensor");
  const int64_t added = std::ssize(repeats) - self.dim();
  Shape sizes;
  // Each dimension is seen as two: the copies, which do not move in the source, and the original.
  Shape paired_sizes;
  Shape paired_strides;
  const auto add_pair = [&](int64_t size, int64_t stride) {
    if (size == 1) return;
    paired_sizes.push_back(size);
    paired_strides.push_back(stride);
  };
  for (int64_t dim = 0; dim < std::ssize(repeats); ++dim) {
    MODELRUN_CHECK(repeats[dim] >= 0, "Repeats cannot be negative, found {} at index {}", repeats[dim], dim);
    const int64_t size = dim < added ? 1 : self.size(dim - added);
    sizes.push_back(checked_mul(size, repeats[dim]));
    add_pair(repeats[dim], 0);
    add_pair(size, dim < added ? 0 : self.stride(dim - added));
  }
  Tensor result = empty(sizes, self.dtype(), self.device());
  if (result.numel() > 0) result.reshape(paired_sizes).copy_(self.as_strided(paired_sizes, paired_strides));
  return result;
}

Tensor tile(const Tensor& self, Shape repeats) {
  while (std::ssize(repeats) < self.dim()) repeats.insert_at(0, 1);
  return repeat(self, repeats);
}

void check_output_size(std::optional<int64_t> claimed, int64_t actual) {
  MODELRUN_CHECK(!claimed || *claimed == actual, "repeat_interleave: Invalid output_size, expected {} but got {}",
                 actual, *claimed);
}

/// Each position i, repeats[i] times.
Tensor repeated_positions(const Tensor& repeats, std::optional<int64_t> output_size) {
  MODELRUN_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  check_index_dtype(repeats, "repeat_interleave");
  const Tensor host = repeats.to(Device()).to(DType::Int64).contiguous();
  const std::span counts(host.data<const int64_t>(), host.numel());
  int64_t total = 0;
  for (const int64_t count : counts) {
    MODELRUN_CHECK(count >= 0, "repeats can not be negative");
    total = checked_add(total, count);
  }
  check_output_size(output_size, total);
  const Tensor positions = empty({total}, DType::Int64);
  int64_t* out = positions.data<int64_t>();
  for (size_t position = 0; position < counts.size(); ++position) out = std::fill_n(out, counts[position], position);
  return positions.to(repeats.dtype()).to(repeats.device());
}

/// The tensor and dimension that repeat_interleave works on: with no dimension given, the flattened tensor's.
std::pair<Tensor, int64_t> interleaving_target(const Tensor& self, std::optional<int64_t> dim) {
  if (!dim) return {self.reshape({self.numel()}), 0};
  MODELRUN_CHECK(self.dim() > 0, "Dimension specified as {} but tensor has no dimensions", *dim);
  return {self, wrap_dim(*dim, self.dim())};
}

Tensor interleave_evenly(const Tensor& self, int64_t repeats, std::optional<int64_t> along,
                         std::optional<int64_t> output_size) {
  MODELRUN_CHECK(repeats >= 0, "Repeats must be non-negative");
  const auto [input, dim] = interleaving_target(self, along);
  Shape expanded = input.sizes();
  expanded.insert_at(dim + 1, repeats);
  Shape sizes = input.sizes();
  sizes[dim] = checked_mul(sizes[dim], repeats);
  check_output_size(output_size, sizes[dim]);
  return contiguous_copy(input.unsqueeze(dim + 1).expand(expanded)).reshape(sizes);
}

Tensor interleave(const Tensor& self, const Tensor& repeats, std::optional<int64_t> along,
                  std::optional<int64_t> output_size) {
  const auto [input, dim] = interleaving_target(self, along);
  MODELRUN_CHECK(repeats.dim() <= 1, "repeats must be 0-dim or 1-dim tensor");
  MODELRUN_CHECK(repeats.numel() == 1 || repeats.numel() == input.size(dim),
                 "repeats must have the same size as input along dim, but got repeats.size(0) = {} and "
                 "input.size({}) = {}",
                 repeats.numel(), dim, input.size(dim));
  return Picks::slices(input, dim, repeated_positions(repeats.expand({input.size(dim)}), output_size)).read();
}

Tensor roll_along(const Tensor& self, int64_t shift, int64_t dim) {
  const int64_t size = self.size(dim);
  const int64_t tail = (shift % size + size) % size;
  return op<"aten::cat">(TensorList{self.narrow(dim, size - tail, tail), self.narrow(dim, 0, size - tail)}, dim);
}

Tensor roll(const Tensor& self, const Shape& shifts, const Shape& dims) {
  MODELRUN_CHECK(!shifts.empty(), "`shifts` required");
  MODELRUN_CHECK(shifts.size() == std::max<size_t>(dims.size(), 1),
                 "shifts and dimensions must align. shifts: {}, dims:{}", shifts.size(), dims.size());
  if (self.numel() == 0) return self.clone();
  if (dims.empty()) return roll_along(self.reshape({self.numel()}), shifts[0], 0).reshape(self.sizes());
  Tensor result = self;
  for (size_t i = 0; i < dims.size(); ++i) result = roll_along(result, shifts[i], dims[i]);
  return result;
}

Tensor flip(const Tensor& self, const Shape& dims) {
  const auto flipped = distinct_dims(dims, self.dim());
  if (self.numel() <= 1 || dims.empty()) return self.clone();
  Tensor result = empty_like(self);
  // The dimensions are walked in the order in which the result lies in memory.
  Shape order;
  for (int64_t dim = 0; dim < self.dim(); ++dim) order.push_back(dim);
  std::ranges::sort(order, std::greater(), [&](int64_t dim) { return result.stride(dim); });
  const Tensor source = self.permute(order);
  Shape strides = source.strides();
  for (int64_t dim = 0; dim < self.dim(); ++dim) strides[dim] = flipped[order[dim]] ? 0 : strides[dim];
  Picks picks(source, source.sizes(), strides);
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (!flipped[order[dim]]) continue;
    const Tensor backwards = empty({source.size(dim)}, DType::Int64, self.device());
    backend_for(self.device()).indexing().progression(backwards, source.size(dim) - 1, -1);
    picks.choose(dim, spread_along(backwards, dim, source.sizes()), false);
  }
  picks.read_into(result.permute(order));
  return result;
}

template <int64_t Dim>
Tensor flip_along(const Tensor& self) {
  MODELRUN_CHECK(self.dim() > Dim, "Input must be >= {}-d.", Dim + 1);
  return flip(self, {Dim});
}

Tensor rot90(const Tensor& self, int64_t turns, const Shape& dims) {
  MODELRUN_CHECK(dims.size() == 2, "expected total rotation dims == 2, but got dims = {}", dims.size());
  MODELRUN_CHECK(self.dim() >= 2, "expected total dims >= 2, but got total dims = {}", self.dim());
  distinct_dims(dims, self.dim());
  switch ((turns % 4 + 4) % 4) {
    case 1:
      return flip(self, {dims[1]}).transpose(dims[0], dims[1]);
    case 2:
      return flip(self, dims);
    case 3:
      return flip(self, {dims[0]}).transpose(dims[0], dims[1]);
    default:
      return contiguous_copy(self);
  }
}

/// Splits `self` into `parts`, puts those in `order`, and merges them into `sizes`, in self's memory format.
Tensor shuffle(const Tensor& self, const Shape& parts, const Shape& order, const Shape& sizes) {
  Tensor result = TensorOptions{.format = suggested_format(self)}.or_like(self).allocate(sizes);
  if (result.numel() == 0) return result;
  const Tensor source = self.reshape(parts).permute(order);
  // Splitting dimensions is always a view.
  result.reshape(source.sizes()).copy_(source);
  return result;
}

/// shuffle() of the last three dimensions, by way of five parts.
Tensor shuffle_pixels(const Tensor& self, const Shape& parts, const Shape& order, const Shape& image) {
  const int64_t batch_rank = self.dim() - 3;
  Shape all_parts = self.sizes().slice(0, batch_rank);
  Shape sizes = all_parts;
  all_parts.append(parts);
  sizes.append(image);
  Shape all_order;
  for (int64_t dim = 0; dim < batch_rank; ++dim) all_order.push_back(dim);
  for (const int64_t dim : order) all_order.push_back(batch_rank + dim);
  return shuffle(self, all_parts, all_order, sizes);
}

/// Channels, height and width.
std::array<int64_t, 3> image_sizes(const Tensor& self, int64_t factor, std::string_view name) {
  MODELRUN_CHECK(self.dim() >= 3, "{} expects input to have at least 3 dimensions, but got input with {} dimension(s)",
                 name, self.dim());
  MODELRUN_CHECK(factor > 0, "{} expects a positive factor, but got {}", name, factor);
  return {self.size(-3), self.size(-2), self.size(-1)};
}

Tensor pixel_shuffle(const Tensor& self, int64_t factor) {
  const auto [channels, height, width] = image_sizes(self, factor, "pixel_shuffle");
  const int64_t area = checked_mul(factor, factor);
  MODELRUN_CHECK(channels % area == 0,
                 "pixel_shuffle expects its input's 'channel' dimension to be divisible by the square of "
                 "upscale_factor, but input.size(-3)={} is not divisible by {}",
                 channels, area);
  return shuffle_pixels(self, {channels / area, factor, factor, height, width}, {0, 3, 1, 4, 2},
                        {channels / area, checked_mul(height, factor), checked_mul(width, factor)});
}

Tensor pixel_unshuffle(const Tensor& self, int64_t factor) {
  const auto [channels, height, width] = image_sizes(self, factor, "pixel_unshuffle");
  MODELRUN_CHECK(height % factor == 0 && width % factor == 0,
                 "pixel_unshuffle expects height and width to be divisible by downscale_factor, but got {}, {} and {}",
                 height, width, factor);
  return shuffle_pixels(self, {channels, height / factor, factor, width / factor, factor}, {0, 2, 4, 1, 3},
                        {checked_mul(channels, checked_mul(factor, factor)), height / factor, width / factor});
}

Tensor channel_shuffle(const Tensor& self, int64_t groups) {
  MODELRUN_CHECK(self.dim() > 2, "channel_shuffle expects input with > 2 dims, but got input with sizes {}",
                 self.sizes());
  MODELRUN_CHECK(groups > 0, "Number of groups to divide channels in must be positive. Value of groups:{}", groups);
  MODELRUN_CHECK(self.size(1) % groups == 0,
                 "Number of channels must be divisible by groups. Got {} channels and {} groups.", self.size(1),
                 groups);
  Shape parts = self.sizes();
  parts[1] /= groups;
  parts.insert_at(1, groups);
  Shape order{0, 2, 1};
  while (order.size() < parts.size()) order.push_back(std::ssize(order));
  return shuffle(self, parts, order, self.sizes());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  const auto add = [](std::string_view schema, const Kernel& kernel) { register_op(schema, kernel, kAnyDevice); };
  add("aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", repeat);
  add("aten::tile(Tensor self, SymInt[] dims) -> Tensor", tile);
  add("aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor", repeated_positions);
  add("aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? output_size=None) "
      "-> Tensor",
      interleave);
  add("aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? output_size=None) "
      "-> Tensor",
      interleave_evenly);
  add("aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", roll);
  add("aten::flip(Tensor self, int[] dims) -> Tensor", flip);
  add("aten::flipud(Tensor self) -> Tensor", flip_along<0>);
  add("aten::fliplr(Tensor self) -> Tensor", flip_along<1>);
  add("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", rot90);
  add("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", pixel_shuffle);
  add("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", pixel_unshuffle);
  add("aten::channel_shuffle(Tensor self, SymInt groups) -> Tensor", channel_shuffle);
  add("aten::native_channel_shuffle(Tensor self, SymInt groups) -> Tensor", channel_shuffle);
}

}  // namespace modelrun
