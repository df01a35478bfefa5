#include "ops/indexing/indexing.h"

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"
#include "ops/pointwise/expression.h"

namespace modelrun {

Picks::Picks(Tensor tensor, Shape sizes, Shape strides)
    : tensor_(std::move(tensor)), sizes_(std::move(sizes)), strides_(std::move(strides)) {}

Picks Picks::slices(const Tensor& tensor, int64_t dim, const Tensor& index, bool allows_negative) {
  Shape sizes = tensor.sizes();
  Shape strides = tensor.strides();
  Shape index_strides = Shape::filled(sizes.size() - 1, 0);
  sizes.erase_at(dim);
  strides.erase_at(dim);
  const Tensor positions = index.to(DType::Int64);
  for (int64_t each = 0; each < positions.dim(); ++each) {
    sizes.insert_at(dim + each, positions.size(each));
    strides.insert_at(dim + each, 0);
    index_strides.insert_at(dim + each, positions.stride(each));
  }
  Picks picks(tensor, sizes, std::move(strides));
  picks.choose(dim, positions.as_strided(std::move(sizes), std::move(index_strides)), allows_negative);
  return picks;
}

Picks Picks::elements(const Tensor& tensor, int64_t dim, const Tensor& index) {
  Shape strides = tensor.strides();
  strides[dim] = 0;
  Picks picks(tensor, index.sizes(), std::move(strides));
  picks.choose(dim, index, false);
  return picks;
}

void Picks::choose(int64_t dim, const Tensor& index, bool allows_negative) {
  check_on_device_of(tensor_, index);
  const int64_t size = tensor_.size(dim);
  MODELRUN_CHECK(size > 0 || sizes_.product() == 0, "index is out of bounds for dimension {} with size 0", dim);
  Tensor positions = index.to(DType::Int64);
  if (positions.sizes() != sizes_) positions = positions.expand(sizes_);
  subscripts_.push_back({std::move(positions), dim, size, tensor_.stride(dim), allows_negative});
}

Tensor Picks::walked() const { return tensor_.as_strided(sizes_, strides_); }

Tensor Picks::read() const {
  Tensor out = empty(sizes_, tensor_.dtype(), tensor_.device());
  read_into(out);
  return out;
}

void Picks::read_into(const Tensor& out) const {
  backend_for(out.device()).indexing().gather(out, walked(), subscripts_);
}

void Picks::write(const Tensor& values, Combine combine) const {
  check_on_device_of(tensor_, values);
  const auto apart = [&](const Tensor& operand) {
    const Tensor separate = operand.storage() == tensor_.storage() ? operand.clone() : operand;
    return separate.sizes() == sizes_ ? separate : separate.expand(sizes_);
  };
  CachedVector<Subscript> subscripts = subscripts_;
  for (Subscript& subscript : subscripts) subscript.positions = apart(subscript.positions);
  backend_for(tensor_.device()).indexing().scatter(walked(), apart(values), subscripts, combine);
}

Tensor positions_up_to(int64_t count, Device device) {
  Tensor positions = empty({count}, DType::Int64, device);
  backend_for(device).indexing().progression(positions, 0, 1);
  return positions;
}

Tensor nonzero_positions(const Tensor& tensor) {
  return backend_for(tensor.device()).indexing().true_positions(tensor.to(DType::Bool).contiguous());
}

Tensor nonzero_coordinate_rows(const Tensor& tensor) {
  Tensor rest = nonzero_positions(tensor);
  if (tensor.dim() == 1) return rest.reshape({1, rest.numel()});
  Tensor rows = empty({tensor.dim(), rest.numel()}, DType::Int64, rest.device());
  for (int64_t dim = tensor.dim() - 1; dim > 0; --dim) {
    const Scalar size = std::max<int64_t>(tensor.size(dim), 1);
    const Tensor outer = rows.select(0, dim - 1);
    // Doubles hold any position, and divide far faster.
    Expression quotient(DType::Float64), remainder(DType::Int64);
    quotient.evaluate_into(quotient(rest) / quotient(size), outer);
    remainder.evaluate_into(remainder(rest) - remainder(outer) * remainder(size), rows.select(0, dim));
    rest = outer;
  }
  return rows;
}

TensorList nonzero_coordinates(const Tensor& tensor) {
  const Tensor rows = nonzero_coordinate_rows(tensor);
  TensorList coordinates;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) coordinates.push_back(rows.select(0, dim));
  return coordinates;
}

void check_index_dtype(const Tensor& index, std::string_view operation) {
  MODELRUN_CHECK(index.dtype() == DType::Int64 || index.dtype() == DType::Int32,
                 "{}(): Expected dtype int32 or int64 for index, but got {}", operation, index.dtype());
}

void check_on_device_of(const Tensor& tensor, const Tensor& other) {
  MODELRUN_CHECK(tensor.device() == other.device(),
                 "Expected all tensors to be on the same device, but found at least two devices, {} and {}!",
                 tensor.device(), other.device());
}

Tensor matching_source(const Tensor& self, const Tensor& source, std::string_view operation) {
  if (self.dtype() == source.dtype()) return source;
  MODELRUN_CHECK(current_context().converted_dtype && is_floating(self.dtype()) && is_floating(source.dtype()),
                 "{}(): self and source expected to have the same dtype, but got {} and {}", operation, self.dtype(),
                 source.dtype());
  return source.to(self.dtype());
}

}  // namespace modelrun
