#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// A tensor's elements as nested arrays. It checks no index, and the tensor must outlive it.
template <class T, size_t Rank>
class Accessor {
  static_assert(Rank > 0, "use item() for a tensor with no dimensions");

 public:
  Accessor(T* data, const int64_t* sizes, const int64_t* strides) : data_(data), sizes_(sizes), strides_(strides) {}

  T* data() const { return data_; }
  int64_t size(int64_t dim) const { return sizes_[dim]; }
  int64_t stride(int64_t dim) const { return strides_[dim]; }

  /// An element at rank 1, and otherwise an accessor of one rank less.
  decltype(auto) operator[](int64_t index) const {
    if constexpr (Rank == 1) {
      return data_[index * strides_[0]];
    } else {
      return Accessor<T, Rank - 1>(data_ + index * strides_[0], sizes_ + 1, strides_ + 1);
    }
  }

 private:
  T* data_;
  const int64_t* sizes_;
  const int64_t* strides_;
};

namespace detail {
MODELRUN_API void check_accessible(const Tensor& tensor, size_t rank);
}

}  // namespace modelrun
