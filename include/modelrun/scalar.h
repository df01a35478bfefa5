#pragma once

#include <modelrun/dtype.h>

#include <concepts>
#include <string>

namespace modelrun {

/// A Python number: bool, int, float or complex.
class MODELRUN_API Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value)
      : dtype_(std::is_same_v<T, bool> ? DType::Bool : DType::Int64), integer_(static_cast<int64_t>(value)) {}
  Scalar(double value) : dtype_(DType::Float64), real_(value) {}
  Scalar(std::complex<double> value) : dtype_(DType::Complex128), real_(value.real()), imaginary_(value.imag()) {}

  /// Bool, Int64, Float64 or Complex128.
  DType dtype() const { return dtype_; }
  bool is_bool() const { return dtype_ == DType::Bool; }
  bool is_int() const { return dtype_ == DType::Int64; }
  bool is_float() const { return dtype_ == DType::Float64; }
  bool is_complex() const { return dtype_ == DType::Complex128; }

  bool to_bool() const { return integer_ != 0 || real_ != 0 || imaginary_ != 0; }
  /// Truncates a float, and throws if it is not finite or does not fit.
  int64_t to_int() const;
  /// The real part.
  double to_double() const { return is_bool() || is_int() ? static_cast<double>(integer_) : real_; }
  std::complex<double> to_complex() const { return {to_double(), imaginary_}; }

  /// As a tensor element. Integers wrap; use check_fits() first where PyTorch would refuse an overflow.
  template <class T>
  T to() const {
    if constexpr (std::is_same_v<T, bool>)
      return to_bool();
    else if constexpr (std::is_integral_v<T>)
      return static_cast<T>(to_int());
    else if constexpr (modelrun::is_complex(dtype_of<T>()))
      return T(to_complex());
    else if constexpr (is_half(dtype_of<T>()))
      return T(to<float>());
    else
      return is_int() ? static_cast<T>(integer_) : static_cast<T>(to_double());
  }
  /// Throws PyTorch's "value cannot be converted to type ... without overflow" where PyTorch would.
  void check_fits(DType dtype) const;

  /// As Python's repr().
  std::string str() const;

 private:
  DType dtype_ = DType::Int64;
  int64_t integer_ = 0;
  double real_ = 0;
  double imaginary_ = 0;
};

}  // namespace modelrun
