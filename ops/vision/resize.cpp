#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"
#include "ops/vision/resize_bytes.h"

namespace modelrun {
namespace {

/// One of PyTorch's resize operators.
struct Method {
  std::string_view name;
  /// What torch.nn.functional.interpolate calls it.
  std::string_view mode;
  int64_t rank;
  ResizeFilter filter;
  bool antialias = false;
};

constexpr Method kMethods[] = {
    {"upsample_nearest1d", "nearest", 1, ResizeFilter::Nearest},
    {"upsample_nearest2d", "nearest", 2, ResizeFilter::Nearest},
    {"upsample_nearest3d", "nearest", 3, ResizeFilter::Nearest},
    {"_upsample_nearest_exact1d", "nearest-exact", 1, ResizeFilter::NearestExact},
    {"_upsample_nearest_exact2d", "nearest-exact", 2, ResizeFilter::NearestExact},
    {"_upsample_nearest_exact3d", "nearest-exact", 3, ResizeFilter::NearestExact},
    {"upsample_linear1d", "linear", 1, ResizeFilter::Linear},
    {"upsample_bilinear2d", "bilinear", 2, ResizeFilter::Linear},
    {"upsample_trilinear3d", "trilinear", 3, ResizeFilter::Linear},
    {"upsample_bicubic2d", "bicubic", 2, ResizeFilter::Cubic},
    {"_upsample_bilinear2d_aa", "bilinear", 2, ResizeFilter::Linear, true},
    {"_upsample_bicubic2d_aa", "bicubic", 2, ResizeFilter::Cubic, true},
    {"_upsample_lanczos2d_aa", "lanczos", 2, ResizeFilter::Lanczos, true},
};

/// Output positions for each input position along each axis. Any that is not positive follows from the sizes.
using Scales = std::array<double, 3>;

void check_input(const Method& method, const Tensor& input) {
  MODELRUN_CHECK(input.dim() == method.rank + 2 && input.sizes().slice(1, input.dim()).product() > 0,
                 "Non-empty {}D data tensor expected but got a tensor with sizes {}", method.rank + 2, input.sizes());
  const bool takes_bytes = is_nearest(method.filter) || method.rank == 2;
  MODELRUN_CHECK(is_floating(input.dtype()) || (takes_bytes && input.dtype() == DType::UInt8),
                 "{} is not implemented for {}", method.name, input.dtype());
}

/// Whether PyTorch ignores the scale of an axis whose size stays the same or doubles. It does in the kernel that it
/// chooses for small two-dimensional outputs.
bool snaps_to_sizes(const Method& method, const Shape& size) {
  constexpr int64_t kSmallOutput = 128;
  return method.filter == ResizeFilter::Nearest && method.rank == 2 && size[0] <= kSmallOutput - size[1];
}

ResizeAxis make_axis(const Method& method, int64_t input, int64_t output, bool align_corners, double scale) {
  ResizeAxis axis{input, output, static_cast<double>(input) / static_cast<double>(output), method.filter};
  axis.align_corners = align_corners;
  axis.antialias = method.antialias;
  if (align_corners) {
    axis.step = output > 1 ? static_cast<double>(input - 1) / static_cast<double>(output - 1) : 0;
  } else if (scale > 0) {
    axis.step = 1 / scale;
    MODELRUN_CHECK(axis.step <= 0x1p62, "scale factor {} is too small", scale);
  }
  axis.unchanged = input == output && (axis.step == 1 || method.antialias || method.filter == ResizeFilter::Linear);
  return axis;
}

Tensor resize(const Method& method, const Tensor& input, const Shape& size, bool align_corners, const Scales& scales) {
  check_input(method, input);
  MODELRUN_CHECK(std::ssize(size) == method.rank, "It is expected output_size equals to {}, but got size {}",
                 method.rank, size.size());
  ResizeAxes axes;
  for (int64_t i = 0; i < method.rank; ++i) {
    const int64_t from = input.size(2 + i);
    MODELRUN_CHECK(size[i] > 0, "Input and output sizes should be greater than 0, but got input {} and output {}",
                   input.sizes(), size);
    const bool snaps = snaps_to_sizes(method, size) && (size[i] == from || size[i] == 2 * from);
    axes[3 - method.rank + i] = make_axis(method, from, size[i], align_corners, snaps ? 0 : scales[i]);
  }
  const bool is_bytes = input.dtype() == DType::UInt8;
  const bool fixed_point = is_bytes && !is_nearest(method.filter);
  const ImagePlanes planes(fixed_point ? input.to(Device()) : input.to(is_bytes ? DType::Float32 : input.dtype()),
                           method.rank);
  const Tensor output = planes.allocate(size, planes.tensor().dtype());
  if (output.numel() > 0 && fixed_point) {
    for (ResizeAxis& axis : axes) axis.unchanged = axis.input == axis.output;
    resize_bytes(planes.tensor(), planes.layout(), axes, output);
  } else if (output.numel() > 0) {
    backend_for(input.device()).pooling().resize(planes.tensor(), planes.layout(), axes, output);
  }
  return output.to(input.dtype()).to(input.device());
}

/// An output size, and the scales that it came from if it was not given.
struct Target {
  Shape size;
  Scales scales{};
};

/// Either argument may be one number for all axes.
Target parse_target(const Tensor& input, const Value& size, const Value& scale_factors) {
  const int64_t rank = input.dim() - 2;
  MODELRUN_CHECK(rank >= 1 && rank <= 3, "Only 3D, 4D and 5D input Tensors supported (got {}D)", input.dim());
  MODELRUN_CHECK(size.is_none() != scale_factors.is_none(),
                 "Must specify exactly one of output_size and scale_factors");
  if (!size.is_none()) return {size.is_int() ? Shape::filled(rank, size.to_int()) : size.to_shape()};
  MODELRUN_CHECK(scale_factors.is_scalar() || std::ssize(scale_factors.items()) == rank,
                 "Expected {} scale factors, but got {}", rank, scale_factors.repr());
  Target target;
  for (int64_t i = 0; i < rank; ++i) {
    target.scales[i] = (scale_factors.is_scalar() ? scale_factors : scale_factors.items()[i]).to_double();
    target.size.push_back(Scalar(static_cast<double>(input.size(2 + i)) * target.scales[i]).to_int());
  }
  return target;
}

void register_method(const Method& method) {
  constexpr std::string_view kScales[] = {"float? scales=None", "float? scales_h=None, float? scales_w=None",
                                          "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  const bool aligns = !is_nearest(method.filter);
  const std::string_view align_argument = aligns ? "bool align_corners, " : "";
  const size_t first_scale = aligns ? 3 : 2;
  register_op(
      fmt::format("aten::{}(Tensor self, SymInt[{}] output_size, {}{}) -> Tensor", method.name, method.rank,
                  align_argument, kScales[method.rank - 1]),
      [&method, aligns, first_scale](Call call) {
        Scales scales{};
        for (int64_t i = 0; i < method.rank; ++i)
          if (!call[first_scale + i].is_none()) scales[i] = call[first_scale + i].to_double();
        call.result() = resize(method, call[0].to_tensor(), call[1].to_shape(), aligns && call[2].to_bool(), scales);
      },
      kAnyDevice);
  register_op(
      fmt::format("aten::{}.vec(Tensor input, SymInt[]? output_size, {}float[]? scale_factors) -> Tensor", method.name,
                  align_argument),
      [&method, aligns, first_scale](Call call) {
        const Target target = parse_target(call[0].to_tensor(), call[1], call[first_scale]);
        call.result() = resize(method, call[0].to_tensor(), target.size, aligns && call[2].to_bool(), target.scales);
      },
      kAnyDevice);
}

/// TorchScript's stand-in for torch.nn.functional.interpolate. Unlike that, it recomputes the scales by default.
Tensor interpolate(const Tensor& input, const Value& size, const Value& scale_factor, std::string_view mode,
                   std::optional<bool> align_corners, std::optional<bool> recompute_scale_factor, bool antialias) {
  Target target = parse_target(input, size, scale_factor);
  if (recompute_scale_factor.value_or(true)) target.scales = {};
  const int64_t rank = input.dim() - 2;
  MODELRUN_CHECK(!align_corners || !(mode == "area" || mode.starts_with("nearest")),
                 "align_corners option can only be set with the interpolating modes: linear | bilinear | bicubic | "
                 "trilinear");
  if (mode == "area" && !antialias) {
    if (rank == 1) return op<"aten::adaptive_avg_pool1d">(input, target.size);
    return rank == 2 ? op<"aten::adaptive_avg_pool2d">(input, target.size)
                     : op<"aten::adaptive_avg_pool3d">(input, target.size);
  }
  for (const Method& method : kMethods)
    if (method.mode == mode && method.rank == rank && method.antialias == antialias)
      return resize(method, input, target.size, align_corners.value_or(false), target.scales);
  fail("Got {}D input, which the mode {:?} does not support{}", input.dim(), mode, antialias ? " with antialias" : "");
}

/// Registers the overloads of one of TorchScript's functions, which differ in taking a number or a list.
void register_scripted(std::string_view name, std::string_view scale_type, bool has_scale_lists,
                       std::string_view other_arguments, const Kernel& kernel) {
  constexpr std::string_view kOverloads[] = {"", ".size_list", ".scale_list", ".size_list_scale_list"};
  for (size_t i = 0; i < (has_scale_lists ? 4 : 2); ++i) {
    register_op(fmt::format("aten::{}{}(Tensor input, int{}? size=None, {}{}? scale_factor=None{}) -> Tensor", name,
                            kOverloads[i], i % 2 == 1 ? "[]" : "", scale_type, i >= 2 ? "[]" : "", other_arguments),
                kernel, kAnyDevice);
  }
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const Method& method : kMethods) register_method(method);
  register_scripted("__interpolate", "float", true,
                    ", str mode=\"nearest\", bool? align_corners=None, bool? recompute_scale_factor=None, "
                    "bool antialias=False",
                    interpolate);
  register_scripted("__upsample", "int", false, ", str mode=\"nearest\", bool? align_corners=None",
                    [](const Tensor& input, const Value& size, const Value& scale, std::string_view mode,
                       std::optional<bool> align) { return interpolate(input, size, scale, mode, align, {}, false); });
  register_scripted("__upsample_nearest", "int", false, "",
                    [](const Tensor& input, const Value& size, const Value& scale) {
                      return interpolate(input, size, scale, "nearest", {}, {}, false);
                    });
  register_scripted("__upsample_bilinear", "int", true, "",
                    [](const Tensor& input, const Value& size, const Value& scale) {
                      return interpolate(input, size, scale, "bilinear", true, {}, false);
                    });
}

}  // namespace modelrun
