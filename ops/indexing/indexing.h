#pragma once

#include "backends/indexing.h"

/// What the indexing, sorting and rearranging operators share.
namespace modelrun {

/// The places of a tensor that some index tensors pick out, to be read or written.
class Picks {
 public:
  /// `sizes` are those of the operation. Its dimension i walks `tensor` with `strides[i]`, which is 0 where only the
  /// indices move.
  Picks(Tensor tensor, Shape sizes, Shape strides);

  /// One index of any rank that takes the place of `dim`, as in `tensor[:, index]`.
  static Picks slices(const Tensor& tensor, int64_t dim, const Tensor& index, bool allows_negative = false);
  /// An index of the tensor's own rank that gives each element's place along `dim`, as in torch.gather.
  static Picks elements(const Tensor& tensor, int64_t dim, const Tensor& index);

  /// Lets `index`, an integer tensor that broadcasts to sizes(), choose along the tensor's dimension `dim`.
  void choose(int64_t dim, const Tensor& index, bool allows_negative);

  const Shape& sizes() const { return sizes_; }
  /// A new contiguous tensor.
  Tensor read() const;
  void read_into(const Tensor& out) const;
  /// `values` has the tensor's dtype and broadcasts to sizes(). It and the indices may overlap the tensor.
  void write(const Tensor& values, Combine combine = Combine::Assign) const;

 private:
  /// The tensor as the kernels see it.
  Tensor walked() const;

  Tensor tensor_;
  Shape sizes_;
  Shape strides_;
  CachedVector<Subscript> subscripts_;
};

/// 0, 1, ... count - 1, as int64.
Tensor positions_up_to(int64_t count, Device device);
/// The flat positions of the elements that are not zero, ascending.
Tensor nonzero_positions(const Tensor& tensor);
/// For each dimension, the coordinates of the elements that are not zero.
TensorList nonzero_coordinates(const Tensor& tensor);
/// The same as the rows of one matrix.
Tensor nonzero_coordinate_rows(const Tensor& tensor);

/// Throws unless `index` is int32 or int64.
void check_index_dtype(const Tensor& index, std::string_view operation);
/// Throws PyTorch's message, naming both devices, unless they are the same.
void check_on_device_of(const Tensor& tensor, const Tensor& other);
/// `source` with the dtype of `self`. Throws unless it had it, or Module::to() made two float dtypes differ.
Tensor matching_source(const Tensor& self, const Tensor& source, std::string_view operation);

}  // namespace modelrun
