#include "ops/quantized/stored_weight.h"

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

struct NamedFormat {
  std::string_view name;
  WeightFormat format;
  /// What the format itself asks for, whatever the precision.
  Rounding rounding = Rounding::None;
};

/// Packages hold these names.
constexpr NamedFormat kFormats[] = {{"float", {}},
                                    {"w16a16", {}, Rounding::Fine},
                                    {"int8", kInt8Weights},
                                    {"int4", kInt4Weights},
                                    {"w8a8", {DType::Int8, 8}, Rounding::Bytes},
                                    {"w8a8-rotated", {DType::Int8, 8, 0, true}, Rounding::Bytes}};

Shape with_last(Shape sizes, int64_t size) {
  sizes.back() = size;
  return sizes;
}

bool scales_fit(const StoredWeight& weight) {
  const Tensor& scales = weight.scales;
  const Shape& sizes = weight.sizes();
  const WeightFormat format = weight.format;
  if (!scales.defined() || !is_floating(scales.dtype()) || scales.device() != weight.device() ||
      (format.is_rotated && sizes.back() % kRotation != 0)) {
    return false;
  }
  if (format.group > 0)
    return sizes.back() % format.group == 0 && scales.sizes() == with_last(sizes, sizes.back() / format.group);
  return std::ranges::equal(scales.sizes(), sizes, [](int64_t own, int64_t size) { return own == 1 || own == size; }) &&
         scales.sizes().back() == 1;
}

/// The transpose of the rotation, which undoes it.
Tensor inverse_rotation() {
  Tensor matrix = empty({kRotation, kRotation});
  auto* entries = matrix.data<float>();
  for (int64_t i = 0; i < matrix.numel(); ++i) entries[i] = rotation_entry(i % kRotation, i / kRotation);
  return matrix;
}

Tensor dequantize(const Tensor& values, const std::optional<Tensor>& scales, std::string_view format, DType dtype,
                  bool transposed) {
  const StoredWeight weight = StoredWeight::of(values, scales.value_or(Tensor()), format, dtype);
  return transposed && scales ? op<"aten::t">(weight.floats()) : weight.floats();
}

Tensor int8_floats(const Tensor& values, const Tensor& scales) {
  return StoredWeight::of(values, scales, "int8", scales.dtype()).floats();
}

}  // namespace

Rounding allowed_rounding(DType dtype) {
  const Precision precision = current_context().precision;
  if (precision == Precision::Medium) return Rounding::Coarse;
  return precision == Precision::High || is_half(dtype) ? Rounding::Fine : Rounding::None;
}

StoredWeight StoredWeight::of(Tensor values) {
  StoredWeight weight;
  weight.sizes_ = values.sizes();
  weight.dtype_ = weight.format.element = values.dtype();
  weight.rounding = allowed_rounding(values.dtype());
  weight.values = std::move(values);
  return weight;
}

StoredWeight StoredWeight::of(Tensor values, Tensor scales, std::string_view format_name, DType dtype) {
  const auto* named = std::ranges::find(kFormats, format_name, &NamedFormat::name);
  MODELRUN_CHECK(named != std::end(kFormats), "no format of weights is called {:?}", format_name);
  StoredWeight weight = of(std::move(values));
  if (named->format.is_quantized()) {
    MODELRUN_CHECK(weight.values.dtype() == DType::Int8 && weight.dim() > 0 && is_floating(dtype),
                   "{} weights must be int8 and stand for floats, but got {} {} for {}", format_name,
                   weight.values.dtype(), weight.sizes(), dtype);
    weight.format = named->format;
    weight.scales = std::move(scales);
    weight.sizes_.back() = checked_mul(weight.sizes_.back(), 8 / weight.format.bits);
    weight.dtype_ = current_context().converted_dtype.value_or(dtype);
    MODELRUN_CHECK(scales_fit(weight), "the scales do not fit {} weights of sizes {}", format_name, weight.sizes());
  } else {
    MODELRUN_CHECK(!scales.defined(), "{} weights have no scales", format_name);
  }
  weight.rounding = std::max(named->rounding, allowed_rounding(weight.dtype()));
  return weight;
}

/// In each group, a byte's low half is a value of the first half, and its high half the matching one of the second.
Tensor StoredWeight::unpacked_values() const {
  if (format.bits != 4) return values;
  const Tensor bytes = values.reshape({scales.numel(), format.group / 2});
  const auto high_half = [](const Tensor& tensor) { return op<"aten::bitwise_right_shift.Tensor_Scalar">(tensor, 4); };
  const Tensor raised = op<"aten::bitwise_left_shift.Tensor_Scalar">(bytes, 4);
  return op<"aten::cat">(TensorList{high_half(raised), high_half(bytes)}, 1).reshape(sizes_);
}

Tensor StoredWeight::floats() const {
  if (!format.is_quantized()) return values;
  const DType wide = promote_types(dtype_, DType::Float32);
  const auto in_runs = [&](const Tensor& tensor, int64_t length) { return tensor.reshape({numel() / length, length}); };
  Tensor result = format.group > 0 ? op<"aten::mul.Tensor">(in_runs(unpacked_values(), format.group),
                                                            scales.to(wide).reshape({scales.numel(), 1}))
                                   : op<"aten::mul.Tensor">(values, scales.to(wide));
  if (format.is_rotated) result = op<"aten::mm">(in_runs(result, kRotation), inverse_rotation().to(wide).to(device()));
  return result.reshape(sizes_).to(dtype_);
}

MODELRUN_BUILTIN_OPERATORS() {
  // How a quantized package reads a weight. Floats have no scales, and are returned as they are.
  register_op(
      "modelrun::dequantize(Tensor(a) values, Tensor? scales, str format, ScalarType dtype, bool transposed) -> "
      "Tensor(a)",
      dequantize, kAnyDevice);
  // Packages of format 1 have these instead.
  register_op(
      "modelrun::int8_linear(Tensor input, Tensor values, Tensor scales, Tensor? bias=None) -> Tensor",
      [](const Tensor& input, const Tensor& values, const Tensor& scales, const std::optional<Tensor>& bias) {
        return op<"aten::linear">(input, int8_floats(values, scales), bias);
      },
      kAnyDevice);
  register_op(
      "modelrun::int8_embedding(Tensor indices, Tensor values, Tensor scales) -> Tensor",
      [](const Tensor& indices, const Tensor& values, const Tensor& scales) {
        return int8_floats(op<"aten::embedding">(values, indices), op<"aten::embedding">(scales, indices));
      },
      kAnyDevice);
}

}  // namespace modelrun
