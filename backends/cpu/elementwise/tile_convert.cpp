// Conversion between dtypes. What models commonly meet (half types, masks, images and the two widths of float) is SIMD.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/elementwise/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_convert.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::Rebind<uint32_t, decltype(kFloats)> kWords;
constexpr hn::Rebind<uint16_t, decltype(kFloats)> kHalfWords;
constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;
constexpr int64_t kLaneCount = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;

struct Float16Codec {
  static constexpr auto kStored = kHalfWords;
  static constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves{};
  static Floats decode(hn::Vec<decltype(kHalfWords)> bits) {
    const Floats finite = hn::PromoteTo(kFloats, hn::BitCast(kHalves, bits));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return finite;
#else
    // Highway's emulation reads infinity and NaN as numbers from 65536 up. Filling the exponent restores them.
    const Floats special = hn::Or(finite, hn::Set(kFloats, INFINITY));
    return hn::IfThenElse(hn::Ge(hn::Abs(finite), hn::Set(kFloats, 65536)), special, finite);
#endif
  }
  static auto encode(Floats x) { return hn::BitCast(kHalfWords, hn::DemoteTo(kHalves, x)); }
};

struct BFloat16Codec {
  static constexpr auto kStored = kHalfWords;
  static Floats decode(hn::Vec<decltype(kHalfWords)> bits) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
  }
  /// By hand, because the processor's own instruction flushes subnormal numbers.
  static auto encode(Floats x) {
    const auto bits = hn::BitCast(kWords, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7fff)));
    const auto is_nan = hn::RebindMask(kWords, hn::IsNaN(x));
    return hn::TruncateTo(kHalfWords, hn::IfThenElse(is_nan, hn::Set(kWords, 0x7fc0), rounded));
  }
};

struct BoolCodec {
  static constexpr auto kStored = kBytes;
  static Floats decode(hn::Vec<decltype(kBytes)> bytes) {
    const auto is_false = hn::RebindMask(kFloats, hn::Eq(hn::PromoteTo(kWords, bytes), hn::Zero(kWords)));
    return hn::IfThenZeroElse(is_false, hn::Set(kFloats, 1));
  }
  static auto encode(Floats x) {
    const auto is_false = hn::RebindMask(kWords, hn::Eq(x, hn::Zero(kFloats)));
    return hn::TruncateTo(kBytes, hn::IfThenZeroElse(is_false, hn::Set(kWords, 1)));
  }
};

template <class Codec>
void decode_row(const void* source, float* target, int64_t count) {
  const auto* stored = static_cast<const hn::TFromD<decltype(Codec::kStored)>*>(source);
  int64_t i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount) {
    hn::StoreU(Codec::decode(hn::LoadU(Codec::kStored, stored + i)), kFloats, target + i);
  }
  if (i < count)
    hn::StoreN(Codec::decode(hn::LoadN(Codec::kStored, stored + i, count - i)), kFloats, target + i, count - i);
}

template <class Codec>
void encode_row(const float* source, void* target, int64_t count) {
  auto* stored = static_cast<hn::TFromD<decltype(Codec::kStored)>*>(target);
  int64_t i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount) {
    hn::StoreU(Codec::encode(hn::LoadU(kFloats, source + i)), Codec::kStored, stored + i);
  }
  if (i < count)
    hn::StoreN(Codec::encode(hn::LoadN(kFloats, source + i, count - i)), Codec::kStored, stored + i, count - i);
}

void decode_floats(const void* source, DType from, float* target, int64_t count) {
  if (from == DType::Float16) return decode_row<Float16Codec>(source, target, count);
  if (from == DType::BFloat16) return decode_row<BFloat16Codec>(source, target, count);
  decode_row<BoolCodec>(source, target, count);
}

template <class To, class From>
void cast_each(const void* source, void* target, int64_t count) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  // A mask's elements are bytes here, any of which but 0 is true.
  constexpr bool kHasMask = std::is_same_v<To, uint8_t> || std::is_same_v<From, uint8_t>;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = kHasMask ? (from[i] != 0 ? To(1) : To(0)) : static_cast<To>(from[i]);
}

/// Converts between the widths of float, or between masks and what they are computed in, and says whether the dtypes
/// were those.
bool convert_wide(const void* source, DType from, void* target, DType to, int64_t count) {
  using enum DType;
  const auto converts = [&](DType wide, DType narrow, auto narrowing, auto widening) {
    if (from == wide && to == narrow) narrowing(source, target, count);
    if (from == narrow && to == wide) widening(source, target, count);
    return (from == wide && to == narrow) || (from == narrow && to == wide);
  };
  return converts(Float64, Float32, cast_each<float, double>, cast_each<double, float>) ||
         converts(Float64, Bool, cast_each<uint8_t, double>, cast_each<double, uint8_t>) ||
         converts(UInt8, Bool, cast_each<uint8_t, uint8_t>, cast_each<uint8_t, uint8_t>) ||
         converts(Int32, Bool, cast_each<uint8_t, int32_t>, cast_each<int32_t, uint8_t>) ||
         converts(Int64, Bool, cast_each<uint8_t, int64_t>, cast_each<int64_t, uint8_t>);
}

void encode_floats(const float* source, void* target, DType to, int64_t count) {
  if (to == DType::Float16) return encode_row<Float16Codec>(source, target, count);
  if (to == DType::BFloat16) return encode_row<BFloat16Codec>(source, target, count);
  encode_row<BoolCodec>(source, target, count);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {
namespace {

HWY_EXPORT(decode_floats);
HWY_EXPORT(encode_floats);
HWY_EXPORT(convert_wide);

template <class To, class From>
To convert(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != From(0);
  } else if constexpr (is_complex(dtype_of<To>())) {
    return To(x);
  } else if constexpr (is_complex(dtype_of<From>())) {
    return convert<To>(x.real());
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves a float that does not fit undefined. This is what PyTorch gives on x86.
    using Wide = std::conditional_t<std::is_same_v<To, int64_t> || std::is_same_v<To, uint8_t>, int64_t, int32_t>;
    constexpr Wide kMin = std::numeric_limits<Wide>::min();
    return static_cast<To>(std::abs(x) < -static_cast<From>(kMin) ? static_cast<Wide>(x) : kMin);
  } else {
    return static_cast<To>(x);
  }
}

template <class To, class From>
void convert_each(const void* source, void* target, int64_t count) {
  // A file or a view may hold any byte where a bool is expected.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  const auto* from = static_cast<const Stored*>(source);
  auto* to = static_cast<To*>(target);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(static_cast<From>(from[i]));
}

template <class Function>
void dispatch_native(DType dtype, Function&& function) {
  dispatch<float, int64_t, double, bool, int32_t, uint8_t, int8_t, int16_t, std::complex<float>, std::complex<double>>(
      dtype, function);
}

}  // namespace

void convert_row(const void* source, DType from, void* target, DType to, int64_t count) {
  if (from == to) {
    std::memcpy(target, source, count * element_size(to));
  } else if (to == DType::Float32 && (is_half(from) || from == DType::Bool)) {
    HWY_DYNAMIC_DISPATCH(decode_floats)(source, from, static_cast<float*>(target), count);
  } else if (from == DType::Float32 && (is_half(to) || to == DType::Bool)) {
    HWY_DYNAMIC_DISPATCH(encode_floats)(static_cast<const float*>(source), target, to, count);
  } else if (is_half(from) || is_half(to)) {
    constexpr int64_t kChunk = 512;
    float floats[kChunk];
    for (int64_t start = 0; start < count; start += kChunk) {
      const int64_t size = std::min(kChunk, count - start);
      convert_row(static_cast<const std::byte*>(source) + start * element_size(from), from, floats, DType::Float32,
                  size);
      convert_row(floats, DType::Float32, static_cast<std::byte*>(target) + start * element_size(to), to, size);
    }
  } else if (is_complex(from) && is_complex(to)) {
    const bool widens = to == DType::Complex128;
    convert_row(source, widens ? DType::Float32 : DType::Float64, target, widens ? DType::Float64 : DType::Float32,
                2 * count);
  } else if (!HWY_DYNAMIC_DISPATCH(convert_wide)(source, from, target, to, count)) {
    dispatch_native(from, [&]<class From>() {
      dispatch_native(to, [&]<class To>() {
        if constexpr (!std::is_same_v<From, To>) convert_each<To, From>(source, target, count);
      });
    });
  }
}

}  // namespace modelrun::cpu
#endif
