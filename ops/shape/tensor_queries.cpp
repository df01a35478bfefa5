// Operators that ask about a tensor, and the assertions that torch.export leaves in a program.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/conjugate_views.h"
#include "core/dispatch/context.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

bool is_contiguous_as(const Tensor& self, const Value& format) { return has_format(self, to_memory_format(format)); }

bool is_nonzero(const Tensor& self) {
  MODELRUN_CHECK(self.numel() != 0, "Boolean value of Tensor with no values is ambiguous");
  MODELRUN_CHECK(self.numel() == 1, "Boolean value of Tensor with more than one value is ambiguous");
  return self.item().to_bool();
}

bool is_set_to(const Tensor& self, const Tensor& other) {
  return self.storage() == other.storage() && self.storage_offset() == other.storage_offset() &&
         self.sizes() == other.sizes() && self.strides() == other.strides();
}

Tensor shape_as_tensor(const Tensor& self) {
  Tensor sizes = empty({self.dim()}, DType::Int64);
  std::ranges::copy(self.sizes(), sizes.data<int64_t>());
  return sizes;
}

void constrain_range(const Scalar& value, std::optional<int64_t> min, std::optional<int64_t> max) {
  const int64_t least = min.value_or(std::numeric_limits<int64_t>::min());
  const int64_t most = max.value_or(std::numeric_limits<int64_t>::max());
  MODELRUN_CHECK(least <= value.to_int() && value.to_int() <= most, "Invalid value range for {} between [{}, {}].",
                 value.to_int(), least, most);
}

void constrain_size(const Scalar& value, std::optional<int64_t> min, std::optional<int64_t> max) {
  constrain_range(value, min.value_or(0), max);
}

/// Strides and devices are the runtime's to choose, and so are float dtypes once the module has been converted.
void assert_metadata(Call call) {
  const Tensor& tensor = call[0].to_tensor();
  const Value& sizes = call[1];
  const Value& dtype = call[3];
  MODELRUN_CHECK(sizes.is_none() || sizes.to_shape() == tensor.sizes(), "Tensor sizes mismatch! Expected: {}, Got: {}",
                 sizes.to_shape(), tensor.sizes());
  if (dtype.is_none()) return;
  const DType expected = dtype.to_dtype();
  const bool may_differ = current_context().converted_dtype && (is_floating(expected) || is_complex(expected));
  MODELRUN_CHECK(may_differ || expected == tensor.dtype(), "Tensor dtype mismatch! Expected: {}, Got: {}", expected,
                 tensor.dtype());
}

/// Each query has a second name that torch.export uses.
void register_size_queries(std::string_view prefix, std::string_view integer) {
  const auto add = [&](std::string_view call, std::string_view list, const Kernel& kernel, Trait traits = {}) {
    register_op(fmt::format("aten::{}{} -> {}{}", prefix, call, integer, list), kernel, any_device(traits));
  };
  add("size(Tensor self)", "[]", +[](const Tensor& self) { return self.sizes(); });
  add("stride(Tensor self)", "[]", +[](const Tensor& self) { return self.strides(); }, Trait::ReadsStrides);
  add("size.int(Tensor self, int dim)", "", +[](const Tensor& self, int64_t dim) { return self.size(dim); });
  add(
      "stride.int(Tensor self, int dim)", "", +[](const Tensor& self, int64_t dim) { return self.stride(dim); },
      Trait::ReadsStrides);
  add("numel(Tensor self)", "", +[](const Tensor& self) { return self.numel(); });
  add(
      "storage_offset(Tensor self)", "", +[](const Tensor& self) { return self.storage_offset(); },
      Trait::ReadsStrides);
}

void register_predicate(std::string_view name, bool (*predicate)(const Tensor&), Trait traits = {}) {
  register_op(fmt::format("aten::{}(Tensor self) -> bool", name), predicate, any_device(traits));
}

void register_assertions() {
  constexpr OperatorOptions kRaises{.effects = Effects::Observable, .any_device = true};
  register_op(
      "aten::_assert_scalar(Scalar self, str assert_msg) -> ()",
      [](const Scalar& holds, std::string_view message) {
        MODELRUN_CHECK(holds.to_bool(), "{}", message.empty() ? "Assertion is failed" : message);
      },
      kRaises);
  register_op(
      "aten::_assert_async(Tensor self) -> ()",
      [](const Tensor& holds) {
        MODELRUN_CHECK(is_nonzero(holds), "Expected Tensor with single nonzero value, but got zero");
      },
      kRaises);
  register_op(
      "aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
      [](const Tensor& holds, std::string_view message) {
        MODELRUN_CHECK(is_nonzero(holds), "{}", message.empty() ? "Assertion is failed" : message);
      },
      kRaises);
  register_op(
      "aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? dtype=None, *, "
      "Device? device=None, Layout? layout=None) -> ()",
      assert_metadata, kRaises);
  register_op("aten::sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()", constrain_range,
              kRaises);
  register_op("aten::sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None) -> ()", constrain_size,
              kRaises);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_size_queries("", "int");
  register_size_queries("sym_", "SymInt");
  register_op("aten::dim(Tensor self) -> int", +[](const Tensor& self) { return self.dim(); }, kAnyDevice);
  register_op(
      "aten::element_size(Tensor self) -> int", +[](const Tensor& self) { return self.element_size(); }, kAnyDevice);
  register_op("aten::_shape_as_tensor(Tensor self) -> Tensor", shape_as_tensor, kAnyDevice);
  register_op(
      "aten::_local_scalar_dense(Tensor self) -> Scalar", [](const Tensor& self) { return self.item(); }, kAnyDevice);

  register_predicate("is_contiguous", [](const Tensor& self) { return self.is_contiguous(); }, Trait::ReadsStrides);
  register_predicate("is_floating_point", [](const Tensor& self) { return is_floating(self.dtype()); });
  register_predicate("is_complex", [](const Tensor& self) { return is_complex(self.dtype()); });
  register_predicate("is_signed",
                     [](const Tensor& self) { return self.dtype() != DType::UInt8 && self.dtype() != DType::Bool; });
  register_predicate("is_nonzero", is_nonzero);
  register_predicate("is_conj", [](const Tensor& self) { return is_complex(self.dtype()) && is_conjugate_view(self); });
  // Negation is never deferred here.
  register_predicate("is_neg", [](const Tensor& /*self*/) { return false; });
  register_op("aten::is_contiguous.memory_format(Tensor self, MemoryFormat memory_format) -> bool", is_contiguous_as,
              any_device(Trait::ReadsStrides));
  register_op("aten::sym_is_contiguous(Tensor self, MemoryFormat memory_format=0) -> SymBool", is_contiguous_as,
              any_device(Trait::ReadsStrides));
  register_op(
      "aten::is_same_size(Tensor self, Tensor other) -> bool",
      +[](const Tensor& self, const Tensor& other) { return self.sizes() == other.sizes(); },
      any_device(Trait::SpansDevices));
  register_op("aten::is_set_to(Tensor self, Tensor tensor) -> bool", is_set_to,
              any_device(Trait::ReadsStrides | Trait::SpansDevices));
  register_assertions();
}

}  // namespace modelrun
