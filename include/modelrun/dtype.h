#pragma once

#include <modelrun/api.h>

#include <bit>
#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace modelrun {

/// The numbers are PyTorch's ScalarType codes, which is how programs name a dtype.
enum class DType : uint8_t {
  UInt8 = 0,
  Int8 = 1,
  Int16 = 2,
  Int32 = 3,
  Int64 = 4,
  Float16 = 5,
  Float32 = 6,
  Float64 = 7,
  Complex64 = 9,
  Complex128 = 10,
  Bool = 11,
  BFloat16 = 15,
};

/// IEEE binary16. A storage type: arithmetic happens in float, and conversion rounds to nearest even.
struct MODELRUN_API Half {
  uint16_t bits;
  Half() = default;
  Half(float value);
  operator float() const;
};

/// The upper half of a float. A storage type, like Half.
struct BFloat16 {
  uint16_t bits;
  BFloat16() = default;
  BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7fc0U : (wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U);
  }
  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }
};

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_floating(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64 || is_half(dtype); }
constexpr bool is_complex(DType dtype) { return dtype == DType::Complex64 || dtype == DType::Complex128; }
/// Bool is not integral.
constexpr bool is_integral(DType dtype) { return dtype <= DType::Int64; }

constexpr int64_t element_size(DType dtype) {
  constexpr int8_t kSizes[] = {1, 1, 2, 4, 8, 2, 4, 8, 0, 8, 16, 1, 0, 0, 0, 2};
  return kSizes[static_cast<int>(dtype)];
}

/// PyTorch's name without "torch.": "float32".
MODELRUN_API std::string_view dtype_name(DType dtype);
/// Accepts dtype_name()'s names and PyTorch's aliases ("float", "half", "long"), with or without "torch.".
MODELRUN_API DType parse_dtype(std::string_view name);
/// Throws for a ScalarType code that modelrun does not have.
MODELRUN_API DType dtype_from_code(int64_t code);
/// As torch.promote_types.
MODELRUN_API DType promote_types(DType a, DType b);

template <class T>
consteval DType dtype_of() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, bool>)
    return DType::Bool;
  else if constexpr (std::is_same_v<U, uint8_t>)
    return DType::UInt8;
  else if constexpr (std::is_same_v<U, int8_t>)
    return DType::Int8;
  else if constexpr (std::is_same_v<U, int16_t>)
    return DType::Int16;
  else if constexpr (std::is_same_v<U, int32_t>)
    return DType::Int32;
  else if constexpr (std::is_same_v<U, int64_t>)
    return DType::Int64;
  else if constexpr (std::is_same_v<U, Half>)
    return DType::Float16;
  else if constexpr (std::is_same_v<U, BFloat16>)
    return DType::BFloat16;
  else if constexpr (std::is_same_v<U, float>)
    return DType::Float32;
  else if constexpr (std::is_same_v<U, double>)
    return DType::Float64;
  else if constexpr (std::is_same_v<U, std::complex<float>>)
    return DType::Complex64;
  else {
    static_assert(std::is_same_v<U, std::complex<double>>, "not a tensor element type");
    return DType::Complex128;
  }
}

namespace detail {
[[noreturn]] MODELRUN_API void fail_unsupported_dtype(DType dtype);
}

/// Calls `function.template operator()<T>()` for the listed T that `dtype` names, and throws if there is none:
///     dispatch<float, double>(x.dtype(), [&]<class T>() { scale(x.data<T>()); });
template <class T, class... Rest, class Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != dtype_of<T>()) return dispatch<Rest...>(dtype, function);
  } else {
    if (dtype != dtype_of<T>()) detail::fail_unsupported_dtype(dtype);
  }
  return function.template operator()<T>();
}

template <class Function>
decltype(auto) dispatch_floating(DType dtype, Function&& function) {
  return dispatch<float, double, Half, BFloat16>(dtype, function);
}

/// Every dtype but the complex ones.
template <class Function>
decltype(auto) dispatch_real(DType dtype, Function&& function) {
  return dispatch<float, int64_t, bool, double, Half, BFloat16, int32_t, int16_t, int8_t, uint8_t>(dtype, function);
}

template <class Function>
decltype(auto) dispatch_all(DType dtype, Function&& function) {
  return dispatch<float, int64_t, bool, double, Half, BFloat16, int32_t, int16_t, int8_t, uint8_t, std::complex<float>,
                  std::complex<double>>(dtype, function);
}

}  // namespace modelrun
