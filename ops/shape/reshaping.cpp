// Operators that regroup a tensor's elements, or its bytes, in their logical order.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/support/derived_forms.h"
#include "ops/support/promotion.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

/// Stands in for the first argument where its strides allow no view. They may differ from the ones that the program
/// was written for, so that is no error; but a write that was meant to reach the original must be one.
Tensor stand_in_copy(Call call) {
  const bool original_is_unobserved = call.can_overwrite(0);
  Tensor copy = contiguous_copy(call[0].to_tensor());
  if (!original_is_unobserved) {
    copy.storage()->refuse_writes(
        "cannot write through this view: the strides of its tensor allowed no view, so it is a copy. "
        "Call contiguous() before view(), or pass a contiguous input");
  }
  return copy;
}

void view_as_sizes(Call call, const Shape& requested) {
  const Tensor& self = call[0].to_tensor();
  Shape sizes = infer_sizes(requested, self.numel());
  if (std::optional<Shape> strides = view_strides(self, sizes)) {
    call.result() = self.as_strided(std::move(sizes), std::move(*strides));
  } else {
    call.result() = stand_in_copy(call).reshape(sizes);
  }
}

void view(Call call) { view_as_sizes(call, call[1].to_shape()); }

void view_as(Call call) { view_as_sizes(call, call[1].to_tensor().sizes()); }

Tensor reshape(const Tensor& self, const Shape& sizes) { return self.reshape(sizes); }

Tensor reshape_as(const Tensor& self, const Tensor& other) { return self.reshape(other.sizes()); }

Tensor ravel(const Tensor& self) { return self.contiguous().reshape({self.numel()}); }

Shape with_dims_replaced(const Shape& sizes, size_t first, size_t last, const Shape& replacement) {
  Shape result = sizes.slice(0, first);
  result.append(replacement);
  result.append(sizes.slice(last, sizes.size()));
  return result;
}

Tensor flatten(const Tensor& self, int64_t start_dim, int64_t end_dim) {
  const int64_t first = wrap_dim(start_dim, self.dim());
  const int64_t last = wrap_dim(end_dim, self.dim());
  MODELRUN_CHECK(first <= last, "flatten() has invalid args: start_dim cannot come after end_dim");
  if (self.dim() == 0) return self.reshape({1});
  if (first == last) return self;
  const int64_t merged = self.sizes().slice(first, last + 1).product();
  return self.reshape(with_dims_replaced(self.sizes(), first, last + 1, {merged}));
}

Tensor unflatten(const Tensor& self, int64_t dim, const Shape& sizes) {
  MODELRUN_CHECK(!sizes.empty(), "unflatten: sizes must be non-empty");
  MODELRUN_CHECK(self.dim() > 0, "unflatten() cannot be applied to a 0-dim tensor.");
  dim = wrap_dim(dim, self.dim());
  return self.reshape(with_dims_replaced(self.sizes(), dim, dim + 1, infer_sizes(sizes, self.size(dim))));
}

/// The same bytes as `dtype`, whose size differs, with the last dimension resized to fit. None if the strides forbid.
std::optional<Tensor> try_reinterpret(const Tensor& self, DType dtype) {
  const int64_t from = self.element_size();
  const int64_t to = element_size(dtype);
  const auto converts = [&](int64_t elements) { return checked_mul(elements, from) % to == 0; };
  Shape sizes = self.sizes();
  Shape strides = self.strides();
  strides.pop_back();
  const bool is_aligned = reinterpret_cast<uintptr_t>(self.storage()->data()) % to == 0;
  if (!is_aligned || (self.stride(-1) != 1 && sizes.back() > 1) || !converts(self.storage_offset())) return {};
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (!converts(strides[dim]) && sizes[dim] > 1 && self.numel() > 0) return {};
    strides[dim] = strides[dim] * from / to;
  }
  strides.push_back(1);
  sizes.back() = checked_mul(sizes.back(), from) / to;
  return Tensor(self.storage(), dtype, sizes, strides, self.storage_offset() * from / to);
}

Tensor reinterpret(Call call, DType dtype) {
  const std::optional<Tensor> result = try_reinterpret(call[0].to_tensor(), dtype);
  return result ? *result : try_reinterpret(stand_in_copy(call), dtype).value();
}

void view_dtype(Call call) {
  const Tensor& self = call[0].to_tensor();
  const DType dtype = call[1].to_dtype();
  if (element_size(dtype) == self.element_size()) {
    call.result() = Tensor(self.storage(), dtype, self.sizes(), self.strides(), self.storage_offset());
    return;
  }
  MODELRUN_CHECK(self.dim() > 0, "self.dim() cannot be 0 to view {} as {} (different element sizes)", self.dtype(),
                 dtype);
  const int64_t ratio = std::max<int64_t>(element_size(dtype) / self.element_size(), 1);
  MODELRUN_CHECK(self.size(-1) % ratio == 0,
                 "self.size(-1) must be divisible by {} to view {} as {} (different element sizes), but got {}", ratio,
                 self.dtype(), dtype, self.size(-1));
  call.result() = reinterpret(call, dtype);
}

void view_as_complex(Call call) {
  const Tensor& self = call[0].to_tensor();
  MODELRUN_CHECK(self.dtype() == DType::Float32 || self.dtype() == DType::Float64,
                 "view_as_complex is only supported for float and double tensors, but got a tensor of scalar type: {}",
                 self.dtype());
  MODELRUN_CHECK(self.dim() > 0 && self.size(-1) == 2, "Tensor must have a last dimension of size 2");
  call.result() = reinterpret(call, complex_dtype(self.dtype())).squeeze(-1);
}

Tensor view_as_real(const Tensor& self) {
  MODELRUN_CHECK(is_complex(self.dtype()), "view_as_real is only supported for complex tensors");
  Shape sizes = self.sizes();
  Shape strides = self.strides();
  for (int64_t& stride : strides) stride = checked_mul(stride, 2);
  sizes.push_back(2);
  strides.push_back(1);

  return {self.storage(), real_dtype(self.dtype()), sizes, strides, checked_mul(self.storage_offset(), 2)};
}

Tensor real(const Tensor& self) { return is_complex(self.dtype()) ? view_as_real(self).select(-1, 0) : self; }

Tensor imag(const Tensor& self) {
  MODELRUN_CHECK(is_complex(self.dtype()), "imag is not implemented for tensors with non-complex dtypes.");
  return view_as_real(self).select(-1, 1);
}

/// Keeps the bytes that are in the storage, as PyTorch does. New ones are zero.
Tensor resize_to(const Tensor& self, const Shape& sizes, const Value& format) {
  if (sizes == self.sizes() && format.is_none()) return self;
  const Shape strides = strides_for(sizes, to_memory_format(format));
  const auto held = static_cast<int64_t>(self.storage()->size()) / self.element_size();
  const int64_t available = std::max<int64_t>(held - self.storage_offset(), 0);
  Tensor memory = self.as_strided({available}, {1});
  if (sizes.product() > available) {
    const Tensor larger = zeros({sizes.product()}, self.dtype(), self.device());
    larger.narrow(0, 0, available).copy_(memory);
    memory = larger;
  }
  rebind(self, memory.as_strided(sizes, strides));
  return self;
}

Tensor resize_like(const Tensor& self, const Tensor& model, const Value& format) {
  const bool follows = !format.is_none() && to_memory_format(format) == MemoryFormat::Preserve;
  return resize_to(self, model.sizes(), follows ? Value(static_cast<int>(suggested_format(model))) : format);
}

Tensor set_to(const Tensor& self, const Tensor& source) {
  MODELRUN_CHECK(self.dtype() == source.dtype(), "Could not set tensor of type {} to a tensor of type {}",
                 source.dtype(), self.dtype());
  rebind(self, source);
  return self;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr ViewForms kReshapes{.traits = Trait::ViewsOrCopies | Trait::KeepsDtype};
  constexpr ViewForms kReinterprets = kWithCopy.with(Trait::ViewsOrCopies);
  register_view("aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", view, kWithCopy.with(kReshapes.traits));
  register_view("aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", view_dtype, kReinterprets);
  register_view("aten::view_as(Tensor(a) self, Tensor other) -> Tensor(a)", view_as,
                kReshapes.with(Trait::SpansDevices));
  register_view("aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", reshape, kReshapes);
  register_view("aten::reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)", reshape_as,
                kReshapes.with(Trait::SpansDevices));
  register_op("aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", reshape,
              {.may_alias = true, .any_device = true, .traits = kReshapes.traits});
  // The strides in the call were worked out for the example's layout, so only the sizes are used.
  register_view("aten::_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride) -> Tensor(a)", view,
                kWithCopy.with(kReshapes.traits));
  register_view("aten::ravel(Tensor(a) self) -> Tensor(a)", ravel, kReshapes);
  register_view("aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)", flatten,
                kReshapes);
  register_view("aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)", unflatten);
  register_view("aten::view_as_complex(Tensor(a) self) -> Tensor(a)", view_as_complex, kReinterprets);
  register_view("aten::view_as_real(Tensor(a) self) -> Tensor(a)", view_as_real, kWithCopy);
  register_view("aten::real(Tensor(a) self) -> Tensor(a)", real);
  register_view("aten::imag(Tensor(a) self) -> Tensor(a)", imag);
  register_update("aten::resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None) -> Tensor(a!)",
                  resize_to, any_device(Trait::ReadsStrides));
  register_update(
      "aten::resize_as_(Tensor(a!) self, Tensor the_template, *, MemoryFormat? memory_format=None) -> Tensor(a!)",
      resize_like, any_device(Trait::ReadsStrides | Trait::SpansDevices));
  register_op("aten::set_.source_Tensor(Tensor(a!) self, Tensor source) -> Tensor(a!)", set_to,
              {.may_alias = true, .any_device = true, .traits = Trait::ReadsStrides});
}

}  // namespace modelrun
