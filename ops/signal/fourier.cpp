// torch.fft, and the three operators that PyTorch builds it from.
#include "backends/fourier.h"

#include <modelrun/tensor_math.h>

#include <cmath>

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"

namespace modelrun {
namespace {

/// The numbers are PyTorch's.
enum class Scaling : uint8_t { None, ByRoot, ByLength };

/// What the last of the transformed dimensions holds before and after. The others are complex throughout.
enum class Domains : uint8_t { Full, RealToHalf, HalfToReal };

struct Transform {
  Domains domains;
  bool forward;
  Scaling scaling;
};

Scaling scaling_from_code(int64_t code) {
  MODELRUN_CHECK(code >= 0 && code <= 2, "Unsupported normalization type {}", code);
  return static_cast<Scaling>(code);
}

Scaling scaling_from_name(std::string_view name, bool forward) {
  if (name == "ortho") return Scaling::ByRoot;
  MODELRUN_CHECK(name == "forward" || name == "backward", "Invalid normalization mode: {:?}", name);
  return (name == "forward") == forward ? Scaling::ByLength : Scaling::None;
}

Shape wrap_unique_dims(Shape dims, int64_t rank) {
  MODELRUN_CHECK(dims.empty() || rank > 0, "Dimension specified as {} but tensor has no dimensions", dims);
  for (int64_t& dim : dims) dim = wrap_dim(dim, rank);
  for (const int64_t dim : dims) MODELRUN_CHECK(std::ranges::count(dims, dim) == 1, "FFT dims must be unique");
  return dims;
}

Tensor transform_dimension(const Tensor& input, int64_t dim, int64_t length, const Transform& transform) {
  const bool is_single = input.dtype() == DType::Float32 || input.dtype() == DType::Complex64;
  const DType real = is_single ? DType::Float32 : DType::Float64;
  // The other dimensions keep the order in which they lie, so that they merge into rows with little or no copying.
  Shape order;
  for (int64_t other = 0; other < input.dim(); ++other) {
    if (other != dim) order.push_back(other);
  }
  std::ranges::sort(order, {}, [&](int64_t other) { return std::pair(-input.stride(other), other); });
  order.push_back(dim);
  const Tensor rows = input.permute(order);
  Shape sizes = rows.sizes();
  sizes.back() = transform.domains == Domains::RealToHalf ? length / 2 + 1 : length;
  const Tensor output =
      empty(sizes, transform.domains == Domains::HalfToReal ? real : promote_types(real, DType::Complex64));
  const int64_t row_count = output.numel() / sizes.back();
  const auto points = static_cast<double>(length);
  const double divisor = transform.scaling == Scaling::ByLength ? points : std::sqrt(points);
  backend_for(input.device())
      .fourier()
      .transform_rows(rows.reshape({row_count, rows.size(-1)}),
                      {length, transform.forward, transform.scaling == Scaling::None ? 1 : 1 / divisor},
                      output.reshape({row_count, sizes.back()}));
  Shape places = order;
  for (int64_t place = 0; place < input.dim(); ++place) places[order[place]] = place;
  return output.permute(places);
}

/// `lengths` has one entry for each of `dims`, in which -1 takes the length from the input.
Tensor fourier(Tensor signal, const Shape& wanted_dims, Shape lengths, const Transform& transform) {
  const Shape dims = wrap_unique_dims(wanted_dims, signal.dim());
  MODELRUN_CHECK(!is_half(signal.dtype()) || current_context().converted_dtype, "Unsupported dtype {}", signal.dtype());
  MODELRUN_CHECK(transform.domains != Domains::RealToHalf || !is_complex(signal.dtype()),
                 "expected a real input tensor, but got {}", signal.dtype());
  if (!is_complex(signal.dtype())) signal = signal.to(promote_types(signal.dtype(), current_context().default_dtype()));
  if (dims.empty()) {
    MODELRUN_CHECK(transform.domains == Domains::Full, "a real transform must have at least one axis");
    return signal.to(promote_types(signal.dtype(), DType::Complex64)).clone();
  }
  const size_t last = dims.size() - 1;
  const bool ends_real = transform.domains == Domains::HalfToReal;
  for (size_t i = 0; i <= last; ++i) {
    if (lengths[i] == -1) lengths[i] = ends_real && i == last ? 2 * (signal.size(dims[i]) - 1) : signal.size(dims[i]);
    MODELRUN_CHECK(lengths[i] > 0, "Invalid number of data points ({}) specified", lengths[i]);
  }
  if (!ends_real) signal = transform_dimension(signal, dims[last], lengths[last], transform);
  for (size_t i = last; i-- > 0;)
    signal = transform_dimension(signal, dims[i], lengths[i], {Domains::Full, transform.forward, transform.scaling});
  return ends_real ? transform_dimension(signal, dims[last], lengths[last], transform) : signal;
}

Shape last_dims(int64_t count) {
  Shape dims;
  for (int64_t dim = -count; dim < 0; ++dim) dims.push_back(dim);
  return dims;
}

void register_transforms(std::string_view name, Domains domains, bool forward) {
  using Norm = std::optional<std::string_view>;
  const auto named = [=](Norm norm) {
    return Transform{domains, forward, scaling_from_name(norm.value_or("backward"), forward)};
  };
  register_op(fmt::format("aten::fft_{}(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor", name),
              [named](const Tensor& input, std::optional<int64_t> length, int64_t dim, Norm norm) {
                MODELRUN_CHECK(length != -1, "Invalid number of data points (-1) specified");
                return fourier(input, {dim}, {length.value_or(-1)}, named(norm));
              });
  const Kernel several = [named](const Tensor& input, const std::optional<Shape>& lengths, const Value& wanted_dims,
                                 Norm norm) {
    const Shape dims =
        wanted_dims.is_none() ? last_dims(lengths ? std::ssize(*lengths) : input.dim()) : wanted_dims.to_shape();
    MODELRUN_CHECK(!lengths || lengths->size() == dims.size(),
                   "When given, dim and shape arguments must have the same length");
    return fourier(input, dims, lengths.value_or(Shape::filled(dims.size(), -1)), named(norm));
  };
  for (const auto& [suffix, dims] : {std::pair("2", "int[1] dim=[-2, -1]"), std::pair("n", "int[1]? dim=None")})
    register_op(
        fmt::format("aten::fft_{}{}(Tensor self, SymInt[1]? s=None, {}, str? norm=None) -> Tensor", name, suffix, dims),
        several);
}

Tensor shift(const Tensor& input, const std::optional<Shape>& wanted_dims, bool inverse) {
  const Shape dims = wanted_dims.value_or(last_dims(input.dim()));
  Shape shifts;
  for (const int64_t dim : dims) shifts.push_back((input.size(dim) + (inverse ? 1 : 0)) / 2);
  return op<"aten::roll">(input, shifts, dims);
}

Tensor frequencies(int64_t length, double spacing, std::optional<DType> dtype, const Value& device, bool one_sided) {
  MODELRUN_CHECK(length >= 0, "Trying to create tensor with negative dimension {}", length);
  const DType type = dtype.value_or(current_context().default_dtype());
  MODELRUN_CHECK(is_floating(type) || is_complex(type), "frequencies require a floating point or complex dtype");
  const Tensor steps = op<"aten::arange">(one_sided ? length / 2 + 1 : length, DType::Int64, std::nullopt, device);
  if (!one_sided) op<"aten::sub_.Scalar">(steps.narrow(0, (length + 1) / 2, length / 2), length);
  return steps.to(type) * (1 / (static_cast<double>(length) * spacing));
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
              [](const Tensor& input, const Shape& dims, int64_t scaling, bool forward) {
                MODELRUN_CHECK(is_complex(input.dtype()), "expected a complex input tensor, but got {}", input.dtype());
                return fourier(input, dims, Shape::filled(dims.size(), -1),
                               {Domains::Full, forward, scaling_from_code(scaling)});
              });
  register_op("aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
              [](const Tensor& input, const Shape& dims, int64_t scaling, bool one_sided) {
                return fourier(input, dims, Shape::filled(dims.size(), -1),
                               {one_sided ? Domains::RealToHalf : Domains::Full, true, scaling_from_code(scaling)});
              });
  register_op("aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
              [](const Tensor& input, const Shape& dims, int64_t scaling, int64_t last_length) {
                Shape lengths = Shape::filled(dims.size(), -1);
                if (!dims.empty()) lengths.back() = last_length;
                return fourier(input, dims, lengths, {Domains::HalfToReal, false, scaling_from_code(scaling)});
              });
  register_transforms("fft", Domains::Full, true);
  register_transforms("ifft", Domains::Full, false);
  register_transforms("rfft", Domains::RealToHalf, true);
  register_transforms("ihfft", Domains::RealToHalf, false);
  register_transforms("hfft", Domains::HalfToReal, true);
  register_transforms("irfft", Domains::HalfToReal, false);

  for (const bool inverse : {false, true}) {
    register_op(
        fmt::format("aten::fft_{}fftshift(Tensor self, int[1]? dim=None) -> Tensor", inverse ? "i" : ""),
        [inverse](const Tensor& input, const std::optional<Shape>& dims) { return shift(input, dims, inverse); },
        kAnyDevice);
  }
  for (const bool one_sided : {false, true}) {
    register_op(
        fmt::format("aten::fft_{}fftfreq(int n, float d=1., *, ScalarType? dtype=None, Layout? layout=None, "
                    "Device? device=None, bool? pin_memory=None) -> Tensor",
                    one_sided ? "r" : ""),
        [one_sided](int64_t length, double spacing, std::optional<DType> dtype, const Value& /*layout*/,
                    const Value& device,
                    const Value& /*pin_memory*/) { return frequencies(length, spacing, dtype, device, one_sided); },
        kAnyDevice);
  }
}

}  // namespace modelrun
