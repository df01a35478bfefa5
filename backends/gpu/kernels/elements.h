#pragma once

#include <modelrun/dtype.h>

#include <bit>
#include <cmath>
#include <limits>

#include "core/base/rounding.h"

// The kernels in this folder are plain structs of parameters with a body that a GPU and a host can both run.
//
// One kind has `count`, and `operator()(index)` for each index below it, in any order.
//
// The other has `run(team)`, where a team is one block of threads, called lanes (see team.h):
//   team.index(), team.size()    which team this is, and how many lanes it has: a multiple of 32, up to kMaxLanes
//   team.each(f)                 calls f(lane) for every lane, in any order, and waits for all of them
//   team.reduce(f, combine)      likewise, and combines what they return
//   team.shared()                the kernel's `Shared`, uninitialised
//   Private<T>                   a T for each lane, indexed by it
// Outside each() and reduce(), every lane must do the same, and write no memory.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define MODELRUN_DEVICE __device__ __forceinline__
#define MODELRUN_DEVICE_COLD __device__ __noinline__
#define MODELRUN_UNROLL _Pragma("unroll")
#define MODELRUN_NO_UNROLL _Pragma("unroll 1")
#else
#define MODELRUN_DEVICE inline
#define MODELRUN_DEVICE_COLD __attribute__((noinline))
#define MODELRUN_UNROLL
#define MODELRUN_NO_UNROLL
#endif

namespace modelrun::gpu {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr int kQuad = 4;

/// Neighbouring elements, which a thread moves at once.
template <class V>
struct alignas(sizeof(V) == 2 ? 8 : 16) Quad {
  V items[kQuad];

  MODELRUN_DEVICE V& operator[](int index) { return items[index]; }
  MODELRUN_DEVICE V operator[](int index) const { return items[index]; }
  static MODELRUN_DEVICE Quad of(V value) { return {{value, value, value, value}}; }
};

/// How many elements of a quad that starts at `first` lie before `end`.
MODELRUN_DEVICE int quad_count(int64_t first, int64_t end) {
  return end - first >= kQuad ? kQuad : (end > first ? static_cast<int>(end - first) : 0);
}

MODELRUN_DEVICE float widen_half(uint16_t bits, DType dtype) {
  if (dtype == DType::BFloat16) return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U);
#ifdef __CUDACC__
  return __half2float(__ushort_as_half(bits));
#else
  return std::bit_cast<_Float16>(bits);
#endif
}

MODELRUN_DEVICE uint16_t round_to_half(float value, DType dtype) {
#ifdef __CUDACC__
  return dtype == DType::BFloat16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                  : __half_as_ushort(__float2half_rn(value));
#else
  return dtype == DType::BFloat16 ? BFloat16(value).bits : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
#endif
}

MODELRUN_DEVICE Quad<float> widen_quad(Quad<uint16_t> bits, DType dtype) {
  Quad<float> quad;
  MODELRUN_UNROLL
  for (int i = 0; i < kQuad; ++i) quad[i] = widen_half(bits[i], dtype);
  return quad;
}

MODELRUN_DEVICE Quad<uint16_t> round_quad(Quad<float> quad, DType dtype) {
  Quad<uint16_t> bits;
  MODELRUN_UNROLL
  for (int i = 0; i < kQuad; ++i) bits[i] = round_to_half(quad[i], dtype);
  return bits;
}

/// Returns what was there, which it replaces only if that was `expected`.
template <class Word>
MODELRUN_DEVICE Word compare_and_swap(Word* place, Word expected, Word wanted) {
#ifdef __CUDACC__
  return atomicCAS(place, expected, wanted);
#else
  return __sync_val_compare_and_swap(place, expected, wanted);
#endif
}

/// An element of a real dtype, from the low bits.
template <class V>
MODELRUN_DEVICE V decode(uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return static_cast<uint8_t>(bits) != 0 ? V(1) : V(0);
    case DType::UInt8:
      return static_cast<V>(static_cast<uint8_t>(bits));
    case DType::Int8:
      return static_cast<V>(static_cast<int8_t>(bits));
    case DType::Int16:
      return static_cast<V>(static_cast<int16_t>(bits));
    case DType::Int32:
      return static_cast<V>(static_cast<int32_t>(bits));
    case DType::Int64:
      return static_cast<V>(static_cast<int64_t>(bits));
    case DType::Float32:
      return static_cast<V>(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    case DType::Float64:
      return static_cast<V>(std::bit_cast<double>(bits));
    default:
      return static_cast<V>(widen_half(static_cast<uint16_t>(bits), dtype));
  }
}

/// The reverse of decode(). The bits above the element's are arbitrary.
template <class V>
MODELRUN_DEVICE uint64_t encode(V value, DType dtype) {
  if (dtype == DType::Bool) return value != V(0) ? 1 : 0;
  if (dtype == DType::Float32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::Float64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (is_half(dtype)) return round_to_half(static_cast<float>(value), dtype);
  if constexpr (std::is_floating_point_v<V>) {
    // C++ leaves a float that does not fit undefined. This is what the CPU gives.
    const V limit = dtype == DType::Int64 || dtype == DType::UInt8 ? V(0x1p63) : V(0x1p31);
    return static_cast<uint64_t>(static_cast<int64_t>(std::abs(value) < limit ? value : -limit));
  } else {
    return static_cast<uint64_t>(value);
  }
}

/// Device memory whose dtype is known only when the kernel runs, which keeps the kernels few.
struct Array {
  /// Null for an operand that is absent.
  void* data = nullptr;
  DType dtype = DType::Float32;
  uint8_t element_bytes = 4;

  template <class T>
  MODELRUN_DEVICE T* as(int64_t index = 0) const {
    return static_cast<T*>(data) + index;
  }

  MODELRUN_DEVICE uint64_t read_bits(int64_t index) const {
    if (element_bytes == 4) return *as<uint32_t>(index);
    if (element_bytes == 8) return *as<uint64_t>(index);
    return element_bytes == 2 ? *as<uint16_t>(index) : *as<uint8_t>(index);
  }

  MODELRUN_DEVICE void write_bits(int64_t index, uint64_t bits) const {
    if (element_bytes == 4) {
      *as<uint32_t>(index) = static_cast<uint32_t>(bits);
    } else if (element_bytes == 8) {
      *as<uint64_t>(index) = bits;
    } else if (element_bytes == 2) {
      *as<uint16_t>(index) = static_cast<uint16_t>(bits);
    } else {
      *as<uint8_t>(index) = static_cast<uint8_t>(bits);
    }
  }
};

template <class V>
MODELRUN_DEVICE V load(Array array, int64_t index) {
  if constexpr (std::is_floating_point_v<V>) {
    if (array.dtype == DType::Float32) return *array.as<float>(index);
  }
  return decode<V>(array.read_bits(index), array.dtype);
}

template <class V>
MODELRUN_DEVICE void store(Array array, int64_t index, V value) {
  array.write_bits(index, encode(value, array.dtype));
}

template <class V>
MODELRUN_DEVICE_COLD Quad<V> load_one_by_one(Array array, int64_t index, int count, int64_t stride) {
  if (stride == 0 && count > 0) return Quad<V>::of(load<V>(array, index));
  Quad<V> quad = Quad<V>::of(0);
  MODELRUN_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (i < count) quad[i] = load<V>(array, index + i * stride);
  }
  return quad;
}

template <class V>
MODELRUN_DEVICE_COLD void store_one_by_one(Array array, int64_t index, Quad<V> quad, int count, int64_t stride) {
  MODELRUN_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (i < count) store(array, index + i * stride, quad[i]);
  }
}

/// The quad of T at `index`, or null if it is not aligned.
template <class T>
MODELRUN_DEVICE Quad<T>* quad_at(Array array, int64_t index) {
  T* first = array.as<T>(index);
  return reinterpret_cast<uintptr_t>(first) % alignof(Quad<T>) == 0 ? reinterpret_cast<Quad<T>*>(first) : nullptr;
}

template <class V>
inline constexpr DType kDTypeOf = dtype_of<V>();

/// Reads `count` elements. The rest of the quad means nothing, and is zero unless the stride is.
template <class V>
MODELRUN_DEVICE Quad<V> load_quad(Array array, int64_t index, int count, int64_t stride = 1) {
  if (count == kQuad && stride == 1) {
    if (array.dtype == kDTypeOf<V>) {
      if (const Quad<V>* whole = quad_at<V>(array, index)) return *whole;
    } else if constexpr (std::is_same_v<V, float>) {
      if (const Quad<uint16_t>* whole = is_half(array.dtype) ? quad_at<uint16_t>(array, index) : nullptr) {
        return widen_quad(*whole, array.dtype);
      }
    }
  }
  return load_one_by_one<V>(array, index, count, stride);
}

template <class V>
MODELRUN_DEVICE void store_quad(Array array, int64_t index, Quad<V> quad, int count, int64_t stride = 1) {
  if (count == kQuad && stride == 1) {
    if (array.dtype == kDTypeOf<V>) {
      if (Quad<V>* whole = quad_at<V>(array, index)) {
        *whole = quad;
        return;
      }
    } else if constexpr (std::is_same_v<V, float>) {
      if (Quad<uint16_t>* whole = is_half(array.dtype) ? quad_at<uint16_t>(array, index) : nullptr) {
        *whole = round_quad(quad, array.dtype);
        return;
      }
    }
  }
  store_one_by_one(array, index, quad, count, stride);
}

MODELRUN_DEVICE float add_dot(float sum, const Quad<float>& a, const Quad<float>& b) {
  MODELRUN_UNROLL
  for (int i = 0; i < kQuad; ++i) sum = std::fma(a[i], b[i], sum);
  return sum;
}

struct Plus {
  template <class V>
  MODELRUN_DEVICE V operator()(V a, V b) const {
    return a + b;
  }
};

/// Passes over NaN.
struct Larger {
  MODELRUN_DEVICE float operator()(float a, float b) const { return std::fmax(a, b); }
};

}  // namespace modelrun::gpu
