// Operators that look at a tensor's memory in another order or in part, without touching it.

#include "ops/shape/views.h"

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

Tensor alias(const Tensor& self) { return self.as_strided(self.sizes(), self.strides()); }

Tensor itself(const Tensor& self) { return self; }

Tensor permute(const Tensor& self, const Shape& dims) { return self.permute(dims); }

Tensor transpose(const Tensor& self, int64_t dim0, int64_t dim1) { return self.transpose(dim0, dim1); }

Tensor transpose_matrix(const Tensor& self) {
  MODELRUN_CHECK(self.dim() <= 2, "t() expects a tensor with <= 2 dimensions, but self is {}D", self.dim());
  return self.dim() < 2 ? alias(self) : self.transpose(0, 1);
}

Tensor transpose_last_two(const Tensor& self) {
  MODELRUN_CHECK(self.dim() != 1, "tensor.mT is only supported on matrices or batches of matrices. Got 1-D tensor.");
  return self.dim() == 0 ? alias(self) : self.transpose(-2, -1);
}

Tensor adjoint(const Tensor& self) {
  const Tensor transposed = transpose_last_two(self);
  return is_complex(self.dtype()) ? op<"aten::conj">(transposed) : transposed;
}

Tensor matrix_adjoint(const Tensor& self) {
  MODELRUN_CHECK(self.dim() == 0 || self.dim() == 2,
                 "tensor.H is only supported on matrices (2-D tensors). Got {}-D tensor.", self.dim());
  return adjoint(self);
}

Tensor reverse_dims(const Tensor& self) {
  Shape dims;
  for (int64_t dim = self.dim(); dim-- > 0;) dims.push_back(dim);
  return self.permute(dims);
}

Tensor move_dims(const Tensor& self, const Shape& source, const Shape& destination) {
  MODELRUN_CHECK(source.size() == destination.size(),
                 "movedim: Invalid source or destination dims: source ({} dims) should contain the same number of "
                 "dims as destination ({} dims)",
                 source, destination);
  const int64_t rank = self.dim();
  const auto moved = distinct_dims(source, rank);
  const auto taken = distinct_dims(destination, rank);
  if (rank == 0) return alias(self);
  Shape order = Shape::filled(rank, 0);
  for (size_t i = 0; i < source.size(); ++i) order[wrap_dim(destination[i], rank)] = wrap_dim(source[i], rank);
  for (int64_t place = 0, dim = 0; place < rank; ++place) {
    if (taken[place]) continue;
    while (moved[dim]) ++dim;
    order[place] = dim++;
  }
  return self.permute(order);
}

Tensor squeeze_among(const Tensor& self, const std::bitset<kMaxRank>& candidates) {
  Shape sizes;
  Shape strides;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (candidates[dim] && self.size(dim) == 1) continue;
    sizes.push_back(self.size(dim));
    strides.push_back(self.stride(dim));
  }
  return self.as_strided(sizes, strides);
}

Tensor squeeze_all(const Tensor& self) { return squeeze_among(self, std::bitset<kMaxRank>().set()); }

Tensor squeeze_dims(const Tensor& self, const Shape& dims) {
  return squeeze_among(self, distinct_dims(dims, self.dim()));
}

Tensor squeeze_dim(const Tensor& self, int64_t dim) { return squeeze_dims(self, {dim}); }

Tensor unsqueeze(const Tensor& self, int64_t dim) { return self.unsqueeze(dim); }

Tensor expand(const Tensor& self, const Shape& sizes, bool /*implicit*/) { return self.expand(sizes); }

Tensor broadcast_to(const Tensor& self, const Shape& sizes) { return self.expand(sizes); }

Tensor expand_as(const Tensor& self, const Tensor& other) { return self.expand(other.sizes()); }

Tensor select(const Tensor& self, int64_t dim, int64_t index) { return self.select(dim, index); }

Tensor narrow(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  MODELRUN_CHECK(self.dim() > 0, "narrow() cannot be applied to a 0-dim tensor.");
  const int64_t size = self.size(dim);
  MODELRUN_CHECK(start >= -size && start <= size,
                 "start out of range (expected to be in range of [{}, {}], but got {})", -size, size, start);
  return self.narrow(dim, start < 0 ? start + size : start, length);
}

Tensor narrow_at_tensor(const Tensor& self, int64_t dim, const Tensor& start, int64_t length) {
  MODELRUN_CHECK(start.dim() == 0 && is_integral(start.dtype()), "start must be an 0-dim integral Tensor.");
  return narrow(self, dim, start.item<int64_t>(), length);
}

Tensor unfold(const Tensor& self, int64_t dimension, int64_t size, int64_t step) {
  const int64_t dim = wrap_dim(dimension, self.dim());
  const int64_t length = self.dim() == 0 ? 1 : self.size(dim);
  MODELRUN_CHECK(size >= 0, "size is {} but must be >= 0", size);
  MODELRUN_CHECK(size <= length, "maximum size for tensor at dimension {} is {} but size is {}", dim, length, size);
  MODELRUN_CHECK(step > 0, "step is {} but must be > 0", step);
  if (self.dim() == 0) return self.as_strided({size}, {1});
  Shape sizes = self.sizes();
  Shape strides = self.strides();
  sizes.push_back(size);
  strides.push_back(strides[dim]);
  sizes[dim] = (length - size) / step + 1;
  strides[dim] = checked_mul(strides[dim], step);
  return self.as_strided(sizes, strides);
}

Tensor as_strided(const Tensor& self, const Shape& sizes, const Shape& strides, std::optional<int64_t> offset) {
  return self.as_strided(sizes, strides, offset);
}

TensorList broadcast_tensors(TensorList tensors) {
  Shape sizes;
  for (const Tensor& tensor : tensors) sizes = broadcast_sizes(sizes, tensor.sizes());
  for (Tensor& tensor : tensors) {
    if (tensor.sizes() != sizes) tensor = tensor.expand(sizes);
  }
  return tensors;
}

TensorList meshgrid(TensorList tensors, std::string_view indexing) {
  MODELRUN_CHECK(!tensors.empty(), "meshgrid expects a non-empty TensorList");
  MODELRUN_CHECK(indexing == "ij" || indexing == "xy",
                 "torch.meshgrid: indexing must be one of \"xy\" or \"ij\", but received: {}", indexing);
  const bool swaps = indexing == "xy" && tensors.size() >= 2;
  if (swaps) std::swap(tensors[0], tensors[1]);
  Shape sizes;
  for (const Tensor& tensor : tensors) {
    MODELRUN_CHECK(tensor.dtype() == tensors[0].dtype(), "meshgrid expects all tensors to have the same dtype");
    MODELRUN_CHECK(tensor.device() == tensors[0].device(), "meshgrid expects all tensors to have the same device");
    MODELRUN_CHECK(tensor.dim() <= 1, "torch.meshgrid: Expected 0D or 1D tensor in the tensor list but got sizes {}",
                   tensor.sizes());
    sizes.push_back(tensor.numel());
  }
  for (int64_t dim = 0; dim < std::ssize(tensors); ++dim) tensors[dim] = spread_along(tensors[dim], dim, sizes);
  if (swaps) std::swap(tensors[0], tensors[1]);
  return tensors;
}

/// A copy with the same strides and offset, over a copy of the whole storage, for as_strided_scatter.
Tensor clone_with_storage(const Tensor& self) {
  const auto length = static_cast<int64_t>(self.storage()->size()) / self.element_size();
  return self.as_strided({length}, {1}, 0).clone().as_strided(self.sizes(), self.strides(), self.storage_offset());
}

/// Registers `select_scatter(self, src, ...)` or its like: a copy of self in which `view(self, ...)` holds src.
void register_view_scatter(std::string_view schema, const Operator& view, Tensor (*copy)(const Tensor&)) {
  const auto kernel = [&view, copy](Call call) {
    const Tensor& self = call[0].to_tensor();
    const Tensor& source = call[1].to_tensor();
    const Tensor result = call.can_overwrite(0) && is_dense(self) ? self : copy(self);
    ValueList arguments{result};
    for (size_t index = 2; index < call.argument_count(); ++index) arguments.push_back(call[index]);
    const Tensor part = view(arguments).to_tensor();
    MODELRUN_CHECK(part.sizes() == source.sizes(),
                   "expected src to have a size equal to the slice of self. src size = {}, slice size = {}",
                   source.sizes(), part.sizes());
    part.copy_(source);
    call.result() = result;
  };
  register_op(schema, kernel, any_device(view.has(Trait::ReadsStrides) ? Trait::ReadsStrides : Trait::None));
}

void register_partial_views() {
  const auto clone = +[](const Tensor& self) { return self.clone(); };
  register_view_scatter(
      "aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
      register_view("aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", select, kWithCopy), clone);
  register_view_scatter(
      "aten::slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1) "
      "-> Tensor",
      register_view("aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
                    "SymInt step=1) -> Tensor(a)",
                    slice_view, kWithCopy),
      clone);
  register_view_scatter(
      "aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
      register_view("aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)", diagonal_view,
                    kWithCopy),
      clone);
  register_view_scatter(
      "aten::as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) "
      "-> Tensor",
      register_view(
          "aten::as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> Tensor(a)",
          as_strided, kAllForms.with(Trait::ReadsStrides)),
      clone_with_storage);
  register_view("aten::linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
                diagonal_view);
  register_view("aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)", narrow, kWithCopy);
  register_view("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)",
                narrow_at_tensor);
  register_view("aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", unfold, kWithCopy);
}

void register_permutations() {
  register_view("aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)", permute, kWithCopy.with(Trait::KeepsDtype));
  register_view("aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose,
                kWithCopy.with(Trait::KeepsDtype));
  register_op(
      "aten::transpose_(Tensor(a!) self, int dim0, int dim1) -> Tensor(a!)",
      [](const Tensor& self, int64_t dim0, int64_t dim1) {
        rebind(self, self.transpose(dim0, dim1));
        return self;
      },
      kAnyDevice);
  register_view("aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", transpose, {.in_place = true});
  register_view("aten::swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose, {.in_place = true});
  register_view("aten::t(Tensor(a) self) -> Tensor(a)", transpose_matrix, kAllForms);
  register_view("aten::adjoint(Tensor(a) self) -> Tensor(a)", adjoint);
  // TorchScript reads these attributes through an overload of its own.
  for (const char* overload : {"", ".a"}) {
    register_view(fmt::format("aten::numpy_T{}(Tensor(a) self) -> Tensor(a)", overload), reverse_dims);
    register_view(fmt::format("aten::mT{}(Tensor(a) self) -> Tensor(a)", overload), transpose_last_two);
    register_view(fmt::format("aten::mH{}(Tensor(a) self) -> Tensor(a)", overload), adjoint);
    register_view(fmt::format("aten::matrix_H{}(Tensor(a) self) -> Tensor(a)", overload), matrix_adjoint);
  }
  for (const char* name : {"movedim", "moveaxis"}) {
    register_view(fmt::format("aten::{}.int(Tensor(a) self, int source, int destination) -> Tensor(a)", name),
                  move_dim);
    register_view(fmt::format("aten::{}.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)", name),
                  move_dims);
  }
}

void register_rank_changes() {
  register_view("aten::squeeze(Tensor(a) self) -> Tensor(a)", squeeze_all, kAllForms);
  register_view("aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)", squeeze_dim, kAllForms);
  register_view("aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", squeeze_dims, kAllForms);
  register_view("aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", unsqueeze, kAllForms);
  register_view("aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)", expand, kWithCopy);
  register_view("aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", expand_as,
                {.traits = Trait::SpansDevices});
  register_view("aten::broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", broadcast_to);
  register_op("aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]", broadcast_tensors, kUnmarkedView);
  register_op("aten::meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]", meshgrid, kUnmarkedView);
  register_op(
      "aten::meshgrid(Tensor[] tensors) -> Tensor[]",
      +[](TensorList tensors) { return meshgrid(std::move(tensors), "ij"); }, kUnmarkedView);
  for (const int64_t rank : {1, 2, 3}) {
    const auto one = [rank](const Tensor& self) { return at_least(self, rank); };
    const auto each = [rank](TensorList tensors) {
      for (Tensor& tensor : tensors) tensor = at_least(tensor, rank);
      return tensors;
    };
    register_op(fmt::format("aten::atleast_{}d(Tensor self) -> Tensor", rank), one, kUnmarkedView);
    register_op(fmt::format("aten::atleast_{}d.Sequence(Tensor[] tensors) -> Tensor[]", rank), each, kUnmarkedView);
  }
}

}  // namespace

std::bitset<kMaxRank> distinct_dims(const Shape& dims, int64_t rank) {
  std::bitset<kMaxRank> seen;
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(given, rank);
    MODELRUN_CHECK(!seen[dim], "dim {} appears multiple times in the list of dims", dim);
    seen[dim] = true;
  }
  return seen;
}

Tensor slice_view(const Tensor& self, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
                  int64_t step) {
  MODELRUN_CHECK(self.dim() > 0, "slice() cannot be applied to a 0-dim tensor.");
  MODELRUN_CHECK(step > 0, "slice step must be positive");
  dim = wrap_dim(dim, self.dim());
  Shape sizes = self.sizes();
  Shape strides = self.strides();
  const int64_t size = sizes[dim];
  const auto place = [size](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
  const int64_t first = place(start.value_or(0));
  const int64_t span = place(end.value_or(size)) - first;
  const int64_t offset = self.storage_offset() + first * strides[dim];
  sizes[dim] = span > 0 ? (span - 1) / step + 1 : 0;
  // A step so long that its stride overflows takes one element, whose stride does not matter.
  if (int64_t stride = 0; !__builtin_mul_overflow(strides[dim], step, &stride)) strides[dim] = stride;
  return self.as_strided(std::move(sizes), std::move(strides), offset);
}

Tensor diagonal_view(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t row_dim = wrap_dim(dim1, self.dim());
  const int64_t column_dim = wrap_dim(dim2, self.dim());
  MODELRUN_CHECK(row_dim != column_dim, "diagonal dimensions cannot be identical {}, {}", dim1, dim2);
  const int64_t rows = self.size(row_dim);
  const int64_t columns = self.size(column_dim);
  offset = std::clamp(offset, -rows, columns);
  const int64_t length = offset >= 0 ? std::min(rows, columns - offset) : std::min(rows + offset, columns);
  const int64_t shift = offset >= 0 ? offset * self.stride(column_dim) : -offset * self.stride(row_dim);
  Shape sizes = self.sizes();
  Shape strides = self.strides();
  for (const int64_t dim : {std::max(row_dim, column_dim), std::min(row_dim, column_dim)}) {
    sizes.erase_at(dim);
    strides.erase_at(dim);
  }
  sizes.push_back(length);
  strides.push_back(self.stride(row_dim) + self.stride(column_dim));
  return self.as_strided(sizes, strides, self.storage_offset() + (length > 0 ? shift : 0));
}

Tensor move_dim(const Tensor& self, int64_t source, int64_t destination) {
  return move_dims(self, {source}, {destination});
}

Tensor at_least(const Tensor& self, int64_t rank) {
  Tensor result = self;
  while (result.dim() < rank) result = result.unsqueeze(result.dim() == 2 ? 2 : 0);
  return result;
}

Tensor spread_along(const Tensor& vector, int64_t dim, const Shape& sizes) {
  Shape strides = Shape::filled(sizes.size(), 0);
  strides[dim] = vector.dim() == 0 ? 1 : vector.stride(0);
  return vector.as_strided(sizes, strides);
}

MODELRUN_BUILTIN_OPERATORS() {
  register_view("aten::alias(Tensor(a) self) -> Tensor(a)", alias, kWithCopy);
  register_view("aten::detach(Tensor(a) self) -> Tensor(a)", alias, kAllForms);
  register_view("aten::lift_fresh(Tensor(a) self) -> Tensor(a)", itself, kWithCopy);

  register_view("aten::resolve_neg(Tensor(a) self) -> Tensor(a)", itself);
  register_partial_views();
  register_permutations();
  register_rank_changes();
}

}  // namespace modelrun
