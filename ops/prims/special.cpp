// What scripted code emits for the parts of torch that are not tensor arithmetic.

#include <modelrun/grad_mode.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/prims/registration.h"
#include "ops/support/promotion.h"

namespace modelrun::prims {
namespace {

/// The levels that torch.backends.cpu.get_cpu_capability() reports.
std::string_view cpu_capability() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return "AVX512";
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "AVX2";
#endif
  return "DEFAULT";
}

template <OperatorName Name, class... Args>
Tensor without_grad(const Tensor& target, const Args&... arguments) {
  const NoGradGuard no_grad;
  invoke<Name>(target, arguments...);
  return target;
}

void constant_chunk(Call call) {
  const Value chunks =
      invoke<"aten::chunk">(call[0], site_attribute(call, "chunks").value, site_attribute(call, "dim").value);
  MODELRUN_CHECK(chunks.items().size() == call.result_count(), "Expected chunk to return {} outputs, but got {}",
                 call.result_count(), chunks.items().size());
  for (size_t i = 0; i < call.result_count(); ++i) call.result(i) = chunks.items()[i];
}

/// Fills in each None of an adaptive pooling's output size from the end of the input's sizes.
Shape with_defaults(const Value& sizes, const Shape& defaults) {
  const std::span<const Value> given = sizes.items();
  MODELRUN_CHECK(defaults.size() > given.size(), "ValueError: Input dimension should be at least {}", given.size() + 1);
  Shape result = defaults.slice(defaults.size() - given.size(), defaults.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i].is_none()) result[i] = given[i].to_int();
  }
  return result;
}

/// Whether each row of a padding mask has its true entries first.
bool is_left_aligned(const Tensor& batch, const Tensor& mask) {
  MODELRUN_CHECK(mask.dtype() == DType::Bool && batch.dim() == 3 && mask.sizes() == batch.sizes().slice(0, 2),
                 "Expected a bool mask for the first two of three dimensions, but got {} for {}", mask.sizes(),
                 batch.sizes());
  const Tensor rises =
      op<"aten::gt.Tensor">(op<"aten::slice.Tensor">(mask, 1, 1), op<"aten::slice.Tensor">(mask, 1, 0, -1));
  return !op<"aten::any">(rises).item<bool>();
}

void register_modes() {
  register_op("aten::is_scripting() -> bool", [] { return true; });
  for (const std::string_view name :
       {"_get_tracing_state", "is_autocast_enabled", "is_autocast_cpu_enabled", "is_vulkan_available"}) {
    register_op(fmt::format("aten::{}() -> bool", name), [] { return false; });
  }
  register_op("aten::has_torch_function(...) -> bool", [](Call call) { call.result() = false; }, kPlain);
  register_op("aten::_get_cpu_capability() -> str", &cpu_capability);
  register_op("aten::is_grad_enabled() -> bool", &is_grad_enabled, kObservable);
  register_op("aten::set_grad_enabled(bool val) -> ()", &set_grad_enabled, kObservable);
}

void register_initialisers() {
  register_op("aten::_no_grad_uniform_(Tensor(a!) tensor, float a, float b, Generator? generator=None) -> Tensor(a!)",
              &without_grad<"aten::uniform_", double, double, Value>, kObservable);
  register_op(
      "aten::_no_grad_normal_(Tensor(a!) tensor, float mean, float std, Generator? generator=None) -> Tensor(a!)",
      &without_grad<"aten::normal_", double, double, Value>, kObservable);
  register_op("aten::_no_grad_fill_(Tensor(a!) tensor, float val) -> Tensor(a!)",
              &without_grad<"aten::fill_.Scalar", double>, kPlain);
  register_op("aten::_no_grad_zero_(Tensor(a!) tensor) -> Tensor(a!)", &without_grad<"aten::zero_">, kPlain);
  // PyTorch's schema leaves out the marks, although the weight is written.
  register_op(
      "aten::_no_grad_embedding_renorm_(Tensor(a!) weight, Tensor input, float max_norm, float norm_type) -> "
      "Tensor(a!)",
      &without_grad<"aten::embedding_renorm_", Tensor, double, double>, kPlain);
}

DType result_type(const Value& a, const Value& b) {
  ResultType result;
  result.add(a);
  result.add(b);
  return result.dtype();
}

void register_dtypes() {
  register_op("aten::promote_types(ScalarType type1, ScalarType type2) -> ScalarType", &promote_types);
  register_op("aten::can_cast(ScalarType from_, ScalarType to) -> bool", &can_cast);
  for (const std::string_view form :
       {"Tensor(Tensor tensor, Tensor other)", "Scalar(Tensor tensor, Scalar other)",
        "Scalar_Tensor(Scalar scalar, Tensor tensor)", "Scalar_Scalar(Scalar scalar1, Scalar scalar2)"}) {
    register_op(fmt::format("aten::result_type.{} -> ScalarType", form), &result_type, kPlain);
  }
  register_op("aten::get_autocast_dtype(str device_type) -> ScalarType",
              [](std::string_view device) { return device == "cpu" ? DType::BFloat16 : DType::Float16; });
}

void register_devices() {
  register_op(
      "aten::get_device(Tensor self) -> int",
      [](const Tensor& self) { return self.device().is_cpu() ? -1 : self.device().index(); }, kPlain);
  register_op(
      "aten::pin_memory(Tensor(a) self, Device? device=None) -> Tensor(a)",
      [](const Tensor& self, const Value& /*device*/) { return self.clone(); }, kPlain);
  register_op(
      "aten::is_pinned(Tensor self, Device? device=None) -> bool",
      [](const Tensor& /*self*/, const Value& /*device*/) { return false; }, kPlain);
  register_op("aten::device(str a) -> Device", [](std::string_view name) { return Device(name); });
  register_op("aten::device.with_index(str type, int index) -> Device",
              [](std::string_view type, int64_t index) { return Device(fmt::format("{}:{}", type, index)); });
  register_op("aten::eq.device(Device a, Device b) -> bool", [](Device a, Device b) { return a == b; });
  register_op("aten::ne.device(Device a, Device b) -> bool", [](Device a, Device b) { return a != b; });
  register_op("prim::type(Device self) -> str", [](Device self) { return std::string(self.kind().name); });
  register_op("prim::index(Device self) -> int?",
              [](Device self) { return self.is_cpu() ? Value() : Value(self.index()); });
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_modes();
  register_initialisers();
  register_dtypes();
  register_devices();
  register_op("aten::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool", is_left_aligned, kPlain);
  register_op("aten::to_dense(Tensor self, ScalarType? dtype=None, *, bool? masked_grad=None) -> Tensor",
              [](const Tensor& self, std::optional<DType> dtype, const Value& /*masked_grad*/) {
                return self.to(dtype.value_or(self.dtype()));
              },
              {.may_alias = true, .any_device = true});
  register_op("aten::_infer_size(int[] a, int[] b) -> int[]", &broadcast_sizes);
  register_op("aten::broadcast_shapes(int[] a, int[] b) -> int[]", &broadcast_sizes);
  register_op("aten::list_with_default(int?[] list, int[] defaults) -> int[]", &with_defaults);
  register_op("prim::ConstantChunk(Tensor(a -> *) self) -> ...", &constant_chunk,
              {.may_alias = true, .reads_site = true, .any_device = true});
  register_op(
      "aten::_pack_sequence(Tensor output, Tensor batch_sizes, Tensor? sorted_indices, Tensor? unsorted_indices) -> "
      "(Tensor, Tensor, Tensor?, Tensor?)",
      [](const Value& data, const Value& batch_sizes, const Value& sorted, const Value& unsorted) {
        return std::tuple(data, batch_sizes, sorted, unsorted);
      },
      {.may_alias = true, .any_device = true, .traits = Trait::SpansDevices});
}

}  // namespace modelrun::prims
