#include <algorithm>
#include <cmath>

#include "core/base/check.h"

namespace modelrun {
namespace {

struct DTypeNames {
  DType dtype;
  std::string_view name;
  std::string_view alias;
};

constexpr DTypeNames kDTypes[] = {
    {DType::Bool, "bool", "bool"},
    {DType::UInt8, "uint8", "uint8"},
    {DType::Int8, "int8", "int8"},
    {DType::Int16, "int16", "short"},
    {DType::Int32, "int32", "int"},
    {DType::Int64, "int64", "long"},
    {DType::Float16, "float16", "half"},
    {DType::BFloat16, "bfloat16", "bfloat16"},
    {DType::Float32, "float32", "float"},
    {DType::Float64, "float64", "double"},
    {DType::Complex64, "complex64", "cfloat"},
    {DType::Complex128, "complex128", "cdouble"},
};

int category(DType dtype) {
  if (dtype == DType::Bool) return 0;
  if (is_integral(dtype)) return 1;
  return is_floating(dtype) ? 2 : 3;
}

}  // namespace

Half::Half(float value) {
  const auto wide = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = wide & 0x7fffffffU;
  uint32_t narrow = 0;
  if (magnitude > 0x7f800000U) {
    narrow = 0x7e00U;
  } else if (magnitude >= 0x477ff000U) {  // 65520 and above round to infinity.
    narrow = 0x7c00U;
  } else if (magnitude < 0x38800000U) {  // Below 2^-14: adding 0.5 rounds to a multiple of 2^-24 in the low bits.
    narrow = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    narrow = (magnitude - (112U << 23U) + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
  }
  bits = static_cast<uint16_t>(((wide >> 16U) & 0x8000U) | narrow);
}

Half::operator float() const {
  const uint32_t magnitude = bits & 0x7fffU;
  uint32_t wide = (magnitude << 13U) + (112U << 23U);
  if (magnitude >= 0x7c00U) wide |= 0x7f800000U;
  if (magnitude < 0x400U) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(wide | (static_cast<uint32_t>(bits & 0x8000U) << 16U));
}

std::string_view dtype_name(DType dtype) {
  const auto* found = std::ranges::find(kDTypes, dtype, &DTypeNames::dtype);
  return found == std::end(kDTypes) ? "unknown" : found->name;
}

DType parse_dtype(std::string_view name) {
  const std::string_view bare = name.starts_with("torch.") ? name.substr(6) : name;
  std::string known;
  for (const DTypeNames& entry : kDTypes) {
    if (bare == entry.name || bare == entry.alias) return entry.dtype;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", entry.name);
  }
  fail("unknown dtype '{}': expected one of {}", name, known);
}

DType dtype_from_code(int64_t code) {
  for (const DTypeNames& entry : kDTypes) {
    if (code == static_cast<int64_t>(entry.dtype)) return entry.dtype;
  }
  fail("the dtype with ScalarType code {} is not supported", code);
}

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (category(a) < category(b)) std::swap(a, b);
  if (category(a) != category(b)) return a == DType::Complex64 && b == DType::Float64 ? DType::Complex128 : a;
  // Two of one width are uint8 and int8, or float16 and bfloat16. Neither holds the other.
  if (element_size(a) == element_size(b)) return is_integral(a) ? DType::Int16 : DType::Float32;
  return element_size(a) > element_size(b) ? a : b;
}

void detail::fail_unsupported_dtype(DType dtype) { fail("not implemented for dtype {}", dtype); }

}  // namespace modelrun
