// Operators that cut a tensor into a list of views.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"

namespace modelrun {
namespace {

int64_t length_along(const Tensor& self, int64_t dim, std::string_view name) {
  MODELRUN_CHECK(self.dim() > 0, "{} expects at least a 1-dimensional tensor", name);
  return self.size(dim);
}

int64_t divide_rounding_up(int64_t dividend, int64_t divisor) {
  return dividend / divisor + (dividend % divisor != 0 ? 1 : 0);
}

/// Asks for all the memory at once, so that an absurd count fails before any work is done.
TensorList list_with_room_for(int64_t count) {
  constexpr int64_t kMaxPieces = int64_t{1} << 31;
  MODELRUN_CHECK(count <= kMaxPieces, "cannot split a tensor into {} pieces", count);
  TensorList pieces;
  pieces.reserve(count);
  return pieces;
}

TensorList split_with_sizes(const Tensor& self, const Shape& sizes, int64_t dim) {
  const int64_t length = length_along(self, dim, "split");
  int64_t total = 0;
  for (const int64_t size : sizes) {
    MODELRUN_CHECK(size >= 0,
                   "split_with_sizes expects split_sizes have only non-negative entries, but got split_sizes={}",
                   sizes);
    total = checked_add(total, size);
  }
  MODELRUN_CHECK(total == length,
                 "split_with_sizes expects split_sizes to sum exactly to {} (input tensor's size at dimension {}), "
                 "but got split_sizes={}",
                 length, dim, sizes);
  TensorList pieces = list_with_room_for(std::ssize(sizes));
  int64_t start = 0;
  for (const int64_t size : sizes) pieces.push_back(self.narrow(dim, std::exchange(start, start + size), size));
  return pieces;
}

TensorList split(const Tensor& self, int64_t size, int64_t dim) {
  const int64_t length = length_along(self, dim, "split");
  MODELRUN_CHECK(size >= 0, "split expects split_size be non-negative, but got split_size={}", size);
  MODELRUN_CHECK(size > 0 || length == 0,
                 "split_size can only be 0 if dimension size is 0, but got dimension size of {}", length);
  const int64_t count = length == 0 ? 1 : divide_rounding_up(length, size);
  TensorList pieces = list_with_room_for(count);
  for (int64_t i = 0; i < count; ++i) pieces.push_back(self.narrow(dim, i * size, std::min(size, length - i * size)));
  return pieces;
}

TensorList split_into_sections(const Tensor& self, int64_t sections, int64_t dim) {
  const int64_t length = length_along(self, dim, "tensor_split");
  MODELRUN_CHECK(sections > 0, "number of sections must be larger than 0, got {}", sections);
  TensorList pieces = list_with_room_for(sections);
  for (int64_t i = 0, start = 0; i < sections; ++i) {
    const int64_t size = length / sections + (i < length % sections ? 1 : 0);
    pieces.push_back(self.narrow(dim, std::exchange(start, start + size), size));
  }
  return pieces;
}

TensorList chunk(const Tensor& self, int64_t chunks, int64_t dim) {
  const int64_t length = length_along(self, dim, "chunk");
  MODELRUN_CHECK(chunks > 0, "chunk expects `chunks` to be greater than 0, got: {}", chunks);
  return length == 0 ? split_into_sections(self, chunks, dim) : split(self, divide_rounding_up(length, chunks), dim);
}

TensorList split_at(const Tensor& self, const Shape& places, int64_t dim) {
  length_along(self, dim, "tensor_split");
  TensorList pieces = list_with_room_for(std::ssize(places) + 1);
  int64_t start = 0;
  for (const int64_t place : places) pieces.push_back(slice_view(self, dim, std::exchange(start, place), place));
  pieces.push_back(slice_view(self, dim, start, std::nullopt));
  return pieces;
}

TensorList split_by_tensor(const Tensor& self, const Tensor& how, int64_t dim) {
  MODELRUN_CHECK(how.dtype() == DType::Int64,
                 "tensor_split expected tensor_indices_or_sections to have dtype of long, but got {}", how.dtype());
  MODELRUN_CHECK(how.dim() <= 1,
                 "tensor_split expected tensor_indices_or_sections to be a zero-dimensional or one-dimensional "
                 "tensor, but got a tensor with {} dims",
                 how.dim());
  if (how.dim() == 0) return split_into_sections(self, how.item<int64_t>(), dim);
  const Tensor places = how.to(Device()).contiguous();
  return split_at(self, std::span(places.data<const int64_t>(), places.numel()), dim);
}

TensorList unbind(const Tensor& self, int64_t dim) {
  const int64_t length = length_along(self, dim, "unbind");
  TensorList pieces = list_with_room_for(length);
  for (int64_t i = 0; i < length; ++i) pieces.push_back(self.select(dim, i));
  return pieces;
}

/// hsplit, vsplit and dsplit, which fix the dimension. A vector's hsplit uses the only one that it has.
void register_split_along(const char* name, int64_t usual_dim, int64_t least_rank) {
  const auto dim_of = [=](const Tensor& self) {
    MODELRUN_CHECK(self.dim() >= least_rank,
                   "torch.{} requires a tensor with at least {} dimension, but got a tensor with {} dimensions!", name,
                   least_rank, self.dim());
    return std::min(usual_dim, self.dim() - 1);
  };
  register_view(fmt::format("aten::{}.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", name),
                [=](const Tensor& self, const Shape& places) { return split_at(self, places, dim_of(self)); });
  register_view(fmt::format("aten::{}.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", name),
                [=](const Tensor& self, int64_t sections) {
                  const int64_t dim = dim_of(self);
                  MODELRUN_CHECK(sections > 0 && self.size(dim) % sections == 0,
                                 "torch.{} attempted to split along dimension {}, but the size of the dimension {} "
                                 "is not divisible by the split_size {}!",
                                 name, dim, self.size(dim), sections);
                  return split_into_sections(self, sections, dim);
                });
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_view("aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]", split,
                kWithCopy);
  register_view("aten::split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
                split_with_sizes);
  register_view("aten::split(Tensor(a -> *) self, int[] split_sizes, int dim=0) -> Tensor(a)[]", split_with_sizes);
  register_view("aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
                split_with_sizes, kWithCopy);
  register_view("aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]", chunk);
  register_view("aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", unbind, kWithCopy);
  register_view("aten::tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
                split_into_sections);
  register_view("aten::tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
                split_at);
  register_view(
      "aten::tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, Tensor tensor_indices_or_sections, "
      "int dim=0) -> Tensor(a)[]",
      split_by_tensor, {.traits = Trait::SpansDevices});
  register_split_along("vsplit", 0, 2);
  register_split_along("hsplit", 1, 1);
  register_split_along("dsplit", 2, 3);

  register_op("aten::unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]", split, kUnmarkedView);
  register_op("aten::unsafe_split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
              split_with_sizes, kUnmarkedView);
  register_op("aten::unsafe_chunk(Tensor self, int chunks, int dim=0) -> Tensor[]", chunk, kUnmarkedView);
}

}  // namespace modelrun
