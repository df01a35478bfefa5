// Operators that copy or fill a tensor, or change its dtype, device or memory format.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

Tensor convert(const Tensor& self, const TensorOptions& options, bool always_copy) {
  const TensorOptions wanted = options.or_like(self);
  const bool is_done = wanted.dtype == self.dtype() && wanted.device == self.device() &&
                       (wanted.format == MemoryFormat::Preserve || wanted.format == suggested_format(self));
  return is_done && !always_copy ? self : copy_as(self, wanted);
}

/// The overloads of `to` name their arguments alike, and differ in which they have and in what order.
void register_to(std::string_view text) {
  const Schema schema = Schema::parse(text);
  // 0, the place of self, stands for an argument that is absent.
  const auto place_of = [&](std::string_view name) {
    const auto found = std::ranges::find(schema.arguments, name, &Argument::name);
    return found == schema.arguments.end() ? size_t{0} : static_cast<size_t>(found - schema.arguments.begin());
  };
  const auto kernel = [other = place_of("other"), dtype = place_of("dtype"), layout = place_of("layout"),
                       device = place_of("device"), format = place_of("memory_format"),
                       copy = place_of("copy")](Call call) {
    const auto is_given = [&](size_t place) { return place != 0 && !call[place].is_none(); };
    TensorOptions options = layout != 0 ? TensorOptions::read(call, dtype) : TensorOptions();
    if (is_given(dtype)) options.dtype = widen_literal(call[dtype].to_dtype());
    if (is_given(device)) options.device = call[device].to_device();
    if (is_given(format)) options.format = to_memory_format(call[format]);
    if (is_given(other)) options = options.or_like(call[other].to_tensor());
    call.result() = convert(call[0].to_tensor(), options, copy == 0 || call[copy].to_bool());
  };
  register_op(text, kernel, any_device(Trait::SpansDevices));
}

Tensor type_as(const Tensor& self, const Tensor& other) { return convert(self, TensorOptions().or_like(other), false); }

Tensor to_cpu(const Tensor& self) { return self.to(Device()); }

Tensor to_cuda(const Tensor& self) { return self.device().is_cuda() ? self : self.to(Device(DeviceType::Cuda)); }

Tensor contiguous(const Tensor& self, const Value& code) {
  const MemoryFormat format = to_memory_format(code);
  if (has_format(self, format)) return self;
  MODELRUN_CHECK(format != MemoryFormat::Preserve, "preserve memory format is unsupported by the contiguous operator");
  return copy_as(self, {.format = format});
}

Tensor clone(const Tensor& self, const Value& format) { return copy_as(self, {.format = to_memory_format(format)}); }

Tensor copy_from(const Tensor& self, const Tensor& source) { return self.copy_(source); }

Tensor fill_with_scalar(const Tensor& self, const Scalar& value) { return self.fill_(value); }

Tensor fill_with_tensor(const Tensor& self, const Tensor& value) {
  MODELRUN_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with {} dimensions.",
                 value.dim());
  return self.copy_(value.storage() == self.storage() ? value.clone() : value);
}

Tensor fill_diagonal(const Tensor& self, const Scalar& value, bool wrap) {
  MODELRUN_CHECK(self.dim() >= 2, "dimensions must larger than 1");
  const int64_t width = self.size(1);
  int64_t stride = 0;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    MODELRUN_CHECK(self.dim() == 2 || self.size(dim) == width, "all dimensions of input must be of equal length");
    stride += self.stride(dim);
  }
  if (self.numel() == 0) return self;
  // In a tall matrix, a wrapped diagonal starts again after skipping a row.
  for (int64_t row = 0; row < (wrap ? self.size(0) : 1); row += width + 1) {
    const int64_t length = std::min(width, self.size(0) - row);
    fill_with_scalar(self.as_strided({length}, {stride}, self.storage_offset() + row * self.stride(0)), value);
  }
  return self;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr std::string_view kFlags = "bool non_blocking=False, bool copy=False";
  constexpr std::string_view kFormat = "MemoryFormat? memory_format=None";
  constexpr std::string_view kOptions =
      "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";
  register_to(fmt::format("aten::to.device(Tensor(a) self, Device device, ScalarType dtype, {}, {}) -> Tensor(a)",
                          kFlags, kFormat));
  register_to(fmt::format("aten::to.dtype(Tensor(a) self, ScalarType dtype, {}, {}) -> Tensor(a)", kFlags, kFormat));
  register_to(fmt::format("aten::to.other(Tensor(a) self, Tensor other, {}, {}) -> Tensor(a)", kFlags, kFormat));
  register_to(fmt::format("aten::to.dtype_layout(Tensor(a) self, {}, {}, {}) -> Tensor(a)", kOptions, kFlags, kFormat));
  register_to(
      fmt::format("aten::to.prim_Device(Tensor(a) self, Device? device, int? dtype=None, {}) -> Tensor(b|a)", kFlags));
  register_to(fmt::format("aten::to.prim_dtype(Tensor(a) self, int? dtype=None, {}) -> Tensor(b|a)", kFlags));
  register_to(fmt::format("aten::to.prim_other(Tensor(a) self, {}) -> Tensor(b|a)", kFlags));
  register_to(fmt::format("aten::_to_copy(Tensor self, {}, bool non_blocking=False, {}) -> Tensor", kOptions, kFormat));
  register_op("aten::type_as(Tensor self, Tensor other) -> Tensor", type_as,
              {.may_alias = true, .any_device = true, .traits = Trait::SpansDevices});
  register_op("aten::cpu(Tensor(a) self) -> Tensor(b|a)", to_cpu, kAnyDevice);
  register_op("aten::cuda(Tensor(a) self) -> Tensor(b|a)", to_cuda, kAnyDevice);
  register_op("aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)", contiguous,
              any_device(Trait::ViewsOrCopies | Trait::SetsStrides));
  register_op("aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", clone, kAnyDevice);

  register_update(
      "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
      [](const Tensor& self, const Tensor& source, bool /*non_blocking*/) { return self.copy_(source); },
      any_device(Trait::SpansDevices));
  register_op("aten::copy_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", copy_from,
              any_device(Trait::SpansDevices));
  register_op(
      "aten::copy_.int(Tensor(a!) self, int other) -> Tensor(a!)",
      [](const Tensor& self, int64_t value) { return fill_with_scalar(self, value); }, kAnyDevice);
  const auto fill_with_float = +[](const Tensor& self, double value) { return fill_with_scalar(self, value); };
  register_op("aten::copy_.float(Tensor(a!) self, float other) -> Tensor(a!)", fill_with_float, kAnyDevice);
  register_update("aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)", fill_with_scalar);
  register_update("aten::fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)", fill_with_tensor);
  register_update("aten::zero_(Tensor(a!) self) -> Tensor(a!)", +[](const Tensor& self) { return self.fill_(0); });
  register_op("aten::fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)", fill_diagonal,
              kAnyDevice);
}

}  // namespace modelrun
