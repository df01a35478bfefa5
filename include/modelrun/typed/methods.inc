// The typed API's members of Tensor. This is included inside the class, and typed/methods.h defines them.

/// Python's subscripts, for reading and for assignment: `x[0]`, `x[{Slice(1, 3), -1}]`, `x[x < 0] = 0`.
inline Indexed operator[](const Index& index) const;
inline Indexed operator[](std::initializer_list<Index> indices) const;

/// Elements by position, with any strides: `x.accessor<const float, 2>()[row][column]`. Throws unless the tensor is
/// on the CPU and has that dtype and rank. As with data(), a non-const T counts as writing.
template <class T, size_t Rank>
Accessor<T, Rank> accessor() const&;
/// The accessor would outlive the tensor.
template <class T, size_t Rank>
Accessor<T, Rank> accessor() && = delete;

// One method for each operator that has a tensor named `self`. The build writes them from the schemas.
#include <modelrun/generated/methods.inc>
