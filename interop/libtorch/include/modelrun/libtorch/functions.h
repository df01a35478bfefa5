#pragma once

#include <modelrun/libtorch/containers.h>

#ifndef MODELRUN_NO_TYPED_API
namespace at {

// One function for each operator on tensors. The build writes them from the schemas.
#include <modelrun/libtorch/generated/functions.inc>

template <std::same_as<Tensor> T>
Tensor cat(const List<T>& tensors, int64_t dim = 0) {
  return cat(tensors.vec(), dim);
}

inline int64_t size(const Tensor& tensor, int64_t dim) { return tensor.size(dim); }
inline int64_t numel(const Tensor& tensor) { return tensor.numel(); }

template <class T>
concept Number = std::convertible_to<T, Scalar>;
template <class T>
concept TensorOrNumber = std::convertible_to<T, Tensor> || Number<T>;

/// `mirrored` is what `number symbol tensor` means, with the number as `a` and the tensor as `b`.
#define MODELRUN_BINARY(symbol, method, mirrored)       \
  template <TensorOrNumber T>                           \
  Tensor operator symbol(const Tensor& a, const T& b) { \
    return a.method(b);                                 \
  }                                                     \
  template <Number T>                                   \
  Tensor operator symbol(const T& a, const Tensor& b) { \
    return mirrored;                                    \
  }
#define MODELRUN_ARITHMETIC(symbol, method, mirrored)                   \
  MODELRUN_BINARY(symbol, method, mirrored)                             \
  template <class Target, TensorOrNumber T>                             \
  Tensor& operator symbol## = (Target && a, const T& b)                 \
    requires std::derived_from<std::remove_reference_t<Target>, Tensor> \
  {                                                                     \
    return a.method##_(b);                                              \
  }

// Unlike Python, libtorch first converts the number on the left of `-`, `/` and `%` to the tensor's dtype.
MODELRUN_ARITHMETIC(+, add, b.add(a))
MODELRUN_ARITHMETIC(-, sub, empty_like(b).fill_(a).sub_(b))
MODELRUN_ARITHMETIC(*, mul, b.mul(a))
MODELRUN_ARITHMETIC(/, div, empty_like(b).fill_(a).div_(b))
MODELRUN_ARITHMETIC(&, bitwise_and, b.bitwise_and(a))
MODELRUN_ARITHMETIC(|, bitwise_or, b.bitwise_or(a))
MODELRUN_ARITHMETIC(^, bitwise_xor, b.bitwise_xor(a))
MODELRUN_BINARY(%, remainder, empty_like(b).fill_(a).remainder_(b))
MODELRUN_BINARY(==, eq, b.eq(a))
MODELRUN_BINARY(!=, ne, b.ne(a))
MODELRUN_BINARY(<, lt, b.gt(a))
MODELRUN_BINARY(<=, le, b.ge(a))
MODELRUN_BINARY(>, gt, b.lt(a))
MODELRUN_BINARY(>=, ge, b.le(a))
#undef MODELRUN_ARITHMETIC
#undef MODELRUN_BINARY

template <class Lazy = void>
Tensor operator-(const Tensor& a) {
  return a.neg<Lazy>();
}

template <class Lazy = void>
Tensor operator~(const Tensor& a) {
  return a.bitwise_not<Lazy>();
}

}  // namespace at
#endif
