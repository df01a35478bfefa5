#pragma once

#include <modelrun/tensor.h>
#include <modelrun/typed/accessor.h>
#include <modelrun/typed/subscripts.h>

#include <iosfwd>

/// Tensor's subscripts, operators and printing. <modelrun/tensor_math.h> has `+`, `-`, `*` and `/`.
namespace modelrun {

/// The tensor that a subscript gives. Assigning to the expression `x[i]` writes to `x`. Once it has a name, as in
/// `auto row = x[i]`, it is a handle like any other, which assignment rebinds.
class Indexed : public Tensor {
 public:
  Indexed(const Tensor& base, std::span<const Index> indices)
      : Tensor(get_item(base, indices)), base_(base), indices_(indices.begin(), indices.end()) {}
  Indexed(const Indexed&) = default;
  Indexed(Indexed&&) = default;
  ~Indexed() = default;

  Indexed& operator=(const Indexed&) & = default;
  Indexed& operator=(const Tensor& other) & {
    Tensor::operator=(other);
    return *this;
  }
  void operator=(const Tensor& value) && { set_item(base_, indices_, value); }
  void operator=(const Scalar& value) && { set_item(base_, indices_, value); }

  /// Stores the elements, after they were changed in place, if they are a copy.
  void write_back() const {
    if (storage() != base_.storage()) set_item(base_, indices_, *this);
  }

 private:
  Tensor base_;
  CachedVector<Index> indices_;
};

Indexed Tensor::operator[](const Index& index) const { return {*this, {&index, 1}}; }

Indexed Tensor::operator[](std::initializer_list<Index> indices) const { return {*this, indices}; }

template <class T, size_t Rank>
Accessor<T, Rank> Tensor::accessor() const& {
  detail::check_accessible(*this, Rank);
  return {data<T>(), sizes().data(), strides().data()};
}

namespace detail {

template <class T>
struct Boxing;
/// Lets a kernel return `x[0]`.
template <std::same_as<Indexed> T>
struct Boxing<T> : Boxing<std::common_type_t<T, Tensor>> {};

}  // namespace detail

template <class T>
concept TensorOrScalar = std::derived_from<T, Tensor> || std::convertible_to<T, Scalar>;

#define MODELRUN_BINARY(symbol, method)                 \
  template <TensorOrScalar T>                           \
  Tensor operator symbol(const Tensor& a, const T& b) { \
    return a.method(b);                                 \
  }
#define MODELRUN_MIRRORED(symbol, method, mirrored)     \
  MODELRUN_BINARY(symbol, method)                       \
  template <std::convertible_to<Scalar> T>              \
  Tensor operator symbol(const T& a, const Tensor& b) { \
    return b.mirrored(a);                               \
  }
#define MODELRUN_COMPOUND(symbol, method)                      \
  template <TensorOrScalar T>                                  \
  const Tensor& operator symbol(const Tensor& a, const T& b) { \
    return a.method(b);                                        \
  }                                                            \
  template <TensorOrScalar T>                                  \
  void operator symbol(Indexed&& a, const T& b) {              \
    a.method(b);                                               \
    a.write_back();                                            \
  }

MODELRUN_MIRRORED(==, eq, eq)
MODELRUN_MIRRORED(!=, ne, ne)
MODELRUN_MIRRORED(<, lt, gt)
MODELRUN_MIRRORED(<=, le, ge)
MODELRUN_MIRRORED(>, gt, lt)
MODELRUN_MIRRORED(>=, ge, le)
MODELRUN_MIRRORED(&, bitwise_and, bitwise_and)
MODELRUN_MIRRORED(|, bitwise_or, bitwise_or)
MODELRUN_MIRRORED(^, bitwise_xor, bitwise_xor)
MODELRUN_BINARY(%, remainder)
MODELRUN_COMPOUND(+=, add_)
MODELRUN_COMPOUND(-=, sub_)
MODELRUN_COMPOUND(*=, mul_)
MODELRUN_COMPOUND(/=, div_)
MODELRUN_COMPOUND(%=, remainder_)
MODELRUN_COMPOUND(&=, bitwise_and_)
MODELRUN_COMPOUND(|=, bitwise_or_)
MODELRUN_COMPOUND(^=, bitwise_xor_)
#undef MODELRUN_BINARY
#undef MODELRUN_MIRRORED
#undef MODELRUN_COMPOUND

template <std::derived_from<Tensor> T>
Tensor operator~(const T& a) {
  return a.bitwise_not();
}

/// The elements as a model's print() shows them, with the middle of a large tensor left out.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Tensor& tensor) {
  return stream << detail::tensor_text(tensor);
}

template <class Traits, class T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const T& value)
  requires std::derived_from<T, Shape> || std::same_as<T, Scalar> || std::same_as<T, Device>
{
  return stream << value.str();
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, DType dtype) {
  return stream << dtype_name(dtype);
}

template <class Traits, std::same_as<Value> T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const T& value) {
  return stream << value.repr();
}

}  // namespace modelrun
