#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/fill_value.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

/// The numbers are PyTorch's.
enum class PadMode : uint8_t { Reflect, Replicate, Circular, Constant };

/// What is added at the two ends of one dimension. A negative amount crops.
struct Margins {
  int64_t dim;
  int64_t before;
  int64_t after;
};

/// Operators list the amounts in pairs, from the last dimension backwards.
CachedVector<Margins> parse_margins(const Tensor& input, const Shape& amounts) {
  MODELRUN_CHECK(amounts.size() % 2 == 0, "Padding length must be divisible by 2, but got {}", amounts);
  MODELRUN_CHECK(std::ssize(amounts) <= 2 * input.dim(),
                 "Padding length should be less than or equal to two times the input dimension but got padding length "
                 "{} and input of dimension {}",
                 amounts.size(), input.dim());
  CachedVector<Margins> margins(amounts.size() / 2);
  for (int64_t i = 0; i < std::ssize(margins); ++i)
    margins[i] = {input.dim() - 1 - i, amounts[2 * i], amounts[2 * i + 1]};
  return margins;
}

/// Applies the negative amounts, as a view.
Tensor crop(Tensor tensor, std::span<const Margins> margins) {
  for (const auto& [dim, before, after] : margins) {
    if (before >= 0 && after >= 0) continue;
    const int64_t length = checked_add(tensor.size(dim) + std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
    MODELRUN_CHECK(length >= 0, "The input size {}, plus negative padding {} and {} resulted in a negative output size",
                   tensor.size(dim), before, after);
    tensor = tensor.narrow(dim, std::max<int64_t>(-before, 0), length);
  }
  return tensor;
}

/// Fills one margin of `slab`, whose `length` elements from `first` along `dim` are already in place.
void fill_margin(const Tensor& slab, int64_t dim, int64_t first, int64_t length, bool at_start, int64_t width,
                 PadMode mode, const Scalar& value) {
  if (width <= 0) return;
  const int64_t end = first + length;
  const Tensor margin = slab.narrow(dim, at_start ? 0 : end, width);
  switch (mode) {
    case PadMode::Constant:
      margin.fill_(fill_value(value, slab.dtype()));
      break;
    case PadMode::Replicate:
      margin.copy_(slab.narrow(dim, at_start ? first : end - 1, 1));
      break;
    case PadMode::Circular:
      MODELRUN_CHECK(width <= length, "Padding value causes wrapping around more than once.");
      margin.copy_(slab.narrow(dim, at_start ? end - width : first, width));
      break;
    case PadMode::Reflect: {
      MODELRUN_CHECK(width < length,
                     "Padding size should be less than the corresponding input dimension, but got: padding {} at "
                     "dimension {} of size {}",
                     width, dim, length);
      const Tensor mirrored = slab.narrow(dim, at_start ? first + 1 : end - 1 - width, width);
      // A narrow margin is quicker to copy slice by slice than to flip.
      constexpr int64_t kNarrow = 4;
      if (width > kNarrow) {
        margin.copy_(op<"aten::flip">(mirrored, Shape{dim}));
      } else {
        for (int64_t i = 0; i < width; ++i) margin.select(dim, i).copy_(mirrored.select(dim, width - 1 - i));
      }
    }
  }
}

/// Applies the positive amounts, into a new tensor.
Tensor extend(const Tensor& input, std::span<const Margins> margins, PadMode mode, const Scalar& value = {}) {
  Shape sizes = input.sizes();
  for (const auto& [dim, before, after] : margins)
    sizes[dim] = checked_add(checked_add(sizes[dim], std::max<int64_t>(before, 0)), std::max<int64_t>(after, 0));
  const bool channels_last = (input.dim() == 4 || input.dim() == 5) && prefers_channels_last(input);
  Tensor output = empty_images(sizes, channels_last, input.dtype(), input.device());

  // The finished part starts as the input's place and grows by one dimension at a time, which also fills the corners.
  Shape finished = input.sizes();
  int64_t offset = 0;
  for (const Margins& each : margins) offset += std::max<int64_t>(each.before, 0) * output.stride(each.dim);
  const auto finished_part = [&] {
    return output.as_strided(finished, output.strides(), finished.product() > 0 ? offset : 0);
  };
  finished_part().copy_(input);
  for (const auto& [dim, before, after] : margins) {
    if (before <= 0 && after <= 0) continue;
    const int64_t first = std::max<int64_t>(before, 0);
    finished[dim] = sizes[dim];
    offset -= first * output.stride(dim);
    const Tensor slab = finished_part();
    fill_margin(slab, dim, first, input.size(dim), true, before, mode, value);
    fill_margin(slab, dim, first, input.size(dim), false, after, mode, value);
  }
  return output;
}

Tensor pad_constant(const Tensor& input, const Shape& amounts, const Scalar& value) {
  const CachedVector<Margins> margins = parse_margins(input, amounts);
  return extend(crop(input, margins), margins, PadMode::Constant, value);
}

Tensor pad_circular(const Tensor& input, const Shape& amounts) {
  const CachedVector<Margins> margins = parse_margins(input, amounts);
  const int64_t unpadded = input.dim() - std::ssize(margins);
  MODELRUN_CHECK(unpadded == 1 || unpadded == 2,
                 "Invalid padding size, expected 1 or 2 non-padded dimensions, but got {} for input {}", amounts,
                 input.sizes());
  return extend(crop(input, margins), margins, PadMode::Circular);
}

/// Reflection and replication see the whole input, also the part that a negative amount then removes.
Tensor pad_from_edges(const Tensor& input, const Shape& amounts, int64_t rank, PadMode mode) {
  MODELRUN_CHECK(std::ssize(amounts) == 2 * rank, "padding size is expected to be {}, but got: {}", 2 * rank,
                 amounts.size());
  MODELRUN_CHECK((input.dim() == rank + 1 || input.dim() == rank + 2) && trailing_sizes(input, rank + 1).product() > 0,
                 "Expected {}D or {}D (batch mode) tensor with possibly 0 batch size and other non-zero dimensions for "
                 "input, but got: {}",
                 rank + 1, rank + 2, input.sizes());
  const CachedVector<Margins> margins = parse_margins(input, amounts);
  const Tensor extended = extend(input, margins, mode);
  const Tensor cropped = crop(extended, margins);
  MODELRUN_CHECK(trailing_sizes(cropped, rank) != Shape::filled(rank, 0), "input {} is too small for padding {}",
                 input.sizes(), amounts);
  return cropped.is_same(extended) ? extended : cropped.clone();
}

Tensor pad(const Tensor& input, const Shape& amounts, PadMode mode, std::optional<double> value) {
  if (mode == PadMode::Constant) return pad_constant(input, amounts, value.value_or(0));
  MODELRUN_CHECK(value.value_or(0) == 0, "Only the padding mode \"constant\" takes a value argument");
  const int64_t rank = std::ssize(amounts) / 2;
  MODELRUN_CHECK(rank >= 1 && rank <= 3, "Non-constant padding takes 2, 4 or 6 amounts, but got {}", amounts);
  return mode == PadMode::Circular ? pad_circular(input, amounts) : pad_from_edges(input, amounts, rank, mode);
}

PadMode parse_mode(std::string_view name) {
  if (name == "constant") return PadMode::Constant;
  if (name == "reflect") return PadMode::Reflect;
  if (name == "replicate") return PadMode::Replicate;
  MODELRUN_CHECK(name == "circular", "Unrecognised padding mode {:?}", name);
  return PadMode::Circular;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor", pad_constant, kAnyDevice);
  register_op("aten::_pad_circular(Tensor self, SymInt[] pad) -> Tensor", pad_circular, kAnyDevice);
  register_op(
      "aten::pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
      [](const Tensor& input, const Shape& amounts, std::string_view mode, std::optional<double> value) {
        return pad(input, amounts, parse_mode(mode), value);
      },
      kAnyDevice);
  register_op(
      "aten::_pad_enum(Tensor self, SymInt[] pad, int mode, float? value=None) -> Tensor",
      [](const Tensor& input, const Shape& amounts, int64_t mode, std::optional<double> value) {
        MODELRUN_CHECK(mode >= 0 && mode <= static_cast<int64_t>(PadMode::Constant), "Invalid padding mode ({})", mode);
        return pad(input, amounts, static_cast<PadMode>(mode), value);
      },
      kAnyDevice);
  for (const int64_t rank : {1, 2, 3}) {
    for (const PadMode mode : {PadMode::Reflect, PadMode::Replicate}) {
      register_op(
          fmt::format("aten::{}_pad{}d(Tensor self, SymInt[{}] padding) -> Tensor",
                      mode == PadMode::Reflect ? "reflection" : "replication", rank, 2 * rank),
          [rank, mode](const Tensor& input, const Shape& amounts) {
            return pad_from_edges(input, amounts, rank, mode);
          },
          kAnyDevice);
    }
  }
}

}  // namespace modelrun
