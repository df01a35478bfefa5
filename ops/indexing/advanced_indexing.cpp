// `tensor[i, :, mask]`, for reading and for writing, and the coordinates of a mask.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

bool is_mask(const Tensor& index) { return index.dtype() == DType::Bool || index.dtype() == DType::UInt8; }

/// A tensor with one integer index for each leading dimension. An undefined index keeps its dimension whole.
struct Subscripted {
  Tensor tensor;
  TensorList indices;
};

void append_mask(Subscripted& subscripted, const Tensor& mask) {
  const int64_t first = std::ssize(subscripted.indices);
  // A scalar mask indexes a new dimension of size 1.
  if (mask.dim() == 0) subscripted.tensor = subscripted.tensor.unsqueeze(first);
  const Tensor& tensor = subscripted.tensor;
  MODELRUN_CHECK(first + mask.dim() <= tensor.dim(), "too many indices for tensor of dimension {}", tensor.dim());
  for (int64_t dim = 0; dim < mask.dim(); ++dim) {
    MODELRUN_CHECK(mask.size(dim) == tensor.size(first + dim),
                   "The shape of the mask {} at index {} does not match the shape of the indexed tensor {} at index {}",
                   mask.sizes(), dim, tensor.sizes(), first + dim);
  }
  for (Tensor& coordinates : nonzero_coordinates(at_least(mask, 1))) {
    subscripted.indices.push_back(std::move(coordinates));
  }
}

Subscripted resolve_masks(const Tensor& self, const Value& indices) {
  Subscripted result{self, {}};
  for (const Value& item : indices.items()) {
    if (item.is_none()) {
      result.indices.emplace_back();
    } else {
      // As in PyTorch, indices may stay on the CPU.
      const Tensor index = item.to_tensor().device().is_cpu() ? item.to_tensor().to(self.device()) : item.to_tensor();
      MODELRUN_CHECK(is_mask(index) || index.dtype() == DType::Int64 || index.dtype() == DType::Int32,
                     "tensors used as indices must be long, int, byte or bool tensors");
      is_mask(index) ? append_mask(result, index) : result.indices.push_back(index);
    }
    MODELRUN_CHECK(std::ssize(result.indices) <= result.tensor.dim(),
                   "too many indices for tensor of dimension {} (got {})", self.dim(), indices.items().size());
  }
  return result;
}

/// The indices broadcast together. Their dimensions replace the indexed ones if those are neighbours, and otherwise
/// come first.
Picks picks_for(const Tensor& self, const Value& index_list) {
  const auto [tensor, indices] = resolve_masks(self, index_list);
  Shape indexed_dims;
  Shape index_sizes;
  Shape sizes;
  Shape strides;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (dim < std::ssize(indices) && indices[dim].defined()) {
      indexed_dims.push_back(dim);
      index_sizes = broadcast_sizes(index_sizes, indices[dim].sizes());
    } else {
      sizes.push_back(tensor.size(dim));
      strides.push_back(tensor.stride(dim));
    }
  }
  MODELRUN_CHECK(!indexed_dims.empty(), "at least one index must be provided");
  const bool are_neighbours = indexed_dims.back() - indexed_dims.front() + 1 == std::ssize(indexed_dims);
  const size_t place = are_neighbours ? indexed_dims.front() : 0;
  const size_t dims_after = sizes.size() - place;
  for (size_t dim = 0; dim < index_sizes.size(); ++dim) {
    sizes.insert_at(place + dim, index_sizes[dim]);
    strides.insert_at(place + dim, 0);
  }
  Picks picks(tensor, std::move(sizes), std::move(strides));
  for (const int64_t dim : indexed_dims) {
    Shape padded = indices[dim].sizes();
    padded.append(Shape::filled(dims_after, 1));
    picks.choose(dim, indices[dim].reshape(padded), true);
  }
  return picks;
}

Tensor index(const Tensor& self, const Value& indices) { return picks_for(self, indices).read(); }

/// The mask of `tensor[mask]`, or null for any other list of indices.
const Tensor* only_mask(const Tensor& self, const Value& indices) {
  const std::span<const Value> items = indices.items();
  if (items.size() != 1 || !items[0].is_tensor()) return nullptr;
  const Tensor& mask = items[0].to_tensor();
  const bool fits = mask.dim() <= self.dim() && mask.sizes() == self.sizes().slice(0, mask.dim());
  return fits && mask.dtype() == DType::Bool && mask.device() == self.device() ? &mask : nullptr;
}

Tensor index_put(const Tensor& self, const Value& indices, const Tensor& source, bool accumulate) {
  // One number under a mask needs no coordinates, and on a GPU no wait for their count.
  const Tensor* mask =
      source.numel() == 1 && source.device().is_cpu() && !accumulate ? only_mask(self, indices) : nullptr;
  if (mask != nullptr && mask->storage() != self.storage()) {
    Shape padded = mask->sizes();
    padded.append(Shape::filled(self.dim() - mask->dim(), 1));
    return op<"aten::masked_fill_.Scalar">(self, mask->reshape(padded), source.item());
  }
  const Picks picks = picks_for(self, indices);
  Tensor values = matching_source(self, source.numel() == 1 ? source.to(self.device()) : source, "index_put_");
  const Shape& sizes = picks.sizes();
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  MODELRUN_CHECK(values.sizes().size() <= sizes.size() &&
                     std::equal(values.sizes().begin(), values.sizes().end(), sizes.end() - values.dim(), fits),
                 "shape mismatch: value tensor of shape {} cannot be broadcast to indexing result of shape {}",
                 values.sizes(), sizes);
  picks.write(values, accumulate ? Combine::Add : Combine::Assign);
  return self;
}

Tensor nonzero(const Tensor& self) { return nonzero_coordinate_rows(self).transpose(0, 1); }

TensorList nonzero_as_tuple(const Tensor& self) { return nonzero_coordinates(at_least(self, 1)); }

Tensor nonzero_static(const Tensor& self, int64_t size, int64_t fill_value) {
  MODELRUN_CHECK(size >= 0, "nonzero_static: 'size' must be an non-negative integer");
  const Tensor found = nonzero(self);
  Tensor result = full({size, self.dim()}, fill_value, DType::Int64, self.device());
  const int64_t kept = std::min(size, found.size(0));
  result.narrow(0, 0, kept).copy_(found.narrow(0, 0, kept));
  return result;
}

/// TorchScript has a twin of each operator for lists that hold no None.
void register_for_list_type(std::string_view list, std::string_view index_overload, std::string_view put_overload) {
  constexpr OperatorOptions kHostIndices = any_device(Trait::SpansDevices);
  for (const char* name : {"index", "_unsafe_index"}) {
    register_op(fmt::format("aten::{}.{}(Tensor self, {} indices) -> Tensor", name, index_overload, list), index,
                kHostIndices);
  }
  const std::string arguments = fmt::format("{} indices, Tensor values, bool accumulate=False", list);
  register_update(fmt::format("aten::index_put_{}(Tensor(a!) self, {}) -> Tensor(a!)", put_overload, arguments),
                  index_put, kHostIndices);
  register_op(fmt::format("aten::_unsafe_index_put{}(Tensor self, {}) -> Tensor", put_overload, arguments),
              on_a_copy(get_operator("aten::index_put_")), kHostIndices);
  register_op(
      fmt::format("aten::_index_put_impl_{}(Tensor(a!) self, {}, bool unsafe=False) -> Tensor(a!)", put_overload,
                  arguments),
      [](const Tensor& self, const Value& indices, const Tensor& values, bool accumulate, bool /*unsafe*/) {
        return index_put(self, indices, values, accumulate);
      },
      kHostIndices);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_for_list_type("Tensor?[]", "Tensor", "");
  register_for_list_type("Tensor[]", "Tensor_hacked_twin", ".hacked_twin");
  register_op("aten::nonzero(Tensor self) -> Tensor", nonzero, kAnyDevice);
  register_op("aten::argwhere(Tensor self) -> Tensor", nonzero, kAnyDevice);
  register_op("aten::nonzero_numpy(Tensor self) -> Tensor[]", nonzero_as_tuple, kAnyDevice);
  register_op("aten::where(Tensor condition) -> Tensor[]", nonzero_as_tuple, kAnyDevice);
  register_op("aten::nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor", nonzero_static,
              kAnyDevice);
}

}  // namespace modelrun
