#pragma once

#include "backends/gpu/kernels/fault.h"
#include "backends/gpu/kernels/walk.h"
#include "backends/indexing.h"
#include "backends/scalar_formulas.h"

namespace modelrun::gpu {

inline constexpr size_t kMaxSubscripts = 6;

/// A gather or a scatter, an element to a thread.
struct Transfer {
  enum class Mode : uint8_t { Gather, CheckBounds, Scatter };
  struct Choice {
    Strided positions;
    int64_t dim = 0;
    int64_t size = 0;
    int64_t stride = 0;
    bool allows_negative = false;
  };

  int64_t count = 0;
  Walk walk;
  Fault fault;
  Mode mode = Mode::Gather;
  /// Anything but Assign needs a real dtype.
  Combine combine = Combine::Assign;
  Strided indexed;
  Strided plain;
  int choice_count = 0;
  Choice choices[kMaxSubscripts];

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const Position at = walk.position(index);
    int64_t chosen = indexed.offset(at);
    for (int k = 0; k < choice_count; ++k) {
      const Choice& choice = choices[k];
      const int64_t position = *choice.positions.array.as<int64_t>(choice.positions.offset(at));
      const int64_t place = position < 0 && choice.allows_negative ? position + choice.size : position;
      if (place < 0 || place >= choice.size) return fault.raise(position, choice.dim, choice.size);
      chosen += place * choice.stride;
    }
    if (mode == Mode::CheckBounds || fault.halts()) return;
    if (mode == Mode::Gather) return move(plain.array, plain.offset(at), indexed.array, chosen);
    if (combine == Combine::Assign) return move(indexed.array, chosen, plain.array, plain.offset(at));
    const uint64_t value = plain.array.read_bits(plain.offset(at));
    if (indexed.array.element_bytes == 8) return update<unsigned long long>(chosen, value);
    update<unsigned>(chosen, value);
  }

  static MODELRUN_DEVICE void move(Array to, int64_t target, Array from, int64_t source) {
    if (to.element_bytes <= 8) return to.write_bits(target, from.read_bits(source));
    for (int part = 0; part < 2; ++part) *to.as<uint64_t>(2 * target + part) = *from.as<uint64_t>(2 * source + part);
  }

  /// Atomically, on the aligned word that holds the element.
  template <class Word>
  MODELRUN_DEVICE void update(int64_t chosen, uint64_t value) const {
    const int bytes = indexed.array.element_bytes;
    auto* element = indexed.array.as<uint8_t>(chosen * bytes);
    const auto before = static_cast<unsigned>(reinterpret_cast<uintptr_t>(element) % sizeof(Word));
    auto* word = reinterpret_cast<Word*>(element - before);
    const Word mask = ~Word{0} >> (8 * (sizeof(Word) - bytes)) << (8 * before);
    for (Word seen = *word;;) {
      const DType dtype = indexed.array.dtype;
      const uint64_t old = seen >> (8 * before);
      const uint64_t bits = is_integral(dtype) ? combined<int64_t>(combine, dtype, old, value)
                                               : combined<double>(combine, dtype, old, value);
      const Word wanted = (seen & ~mask) | (static_cast<Word>(bits << (8 * before)) & mask);
      const Word found = compare_and_swap(word, seen, wanted);
      if (found == seen) return;
      seen = found;
    }
  }

  template <class V>
  static MODELRUN_DEVICE_COLD uint64_t combined(Combine how, DType dtype, uint64_t first, uint64_t second) {
    const V a = decode<V>(first, dtype);
    const V b = decode<V>(second, dtype);
    if (how == Combine::Add) return encode<V>(a + b, dtype);
    if (how == Combine::Multiply) return encode<V>(a * b, dtype);
    return encode(how == Combine::Minimum ? scalar::minimum(a, b) : scalar::maximum(a, b), dtype);
  }
};

/// Turns the elements of contiguous rows into unsigned keys of the same order, beside their flat positions.
/// A key of up to 32 bits has its row's number above it, so that one sort orders every row.
struct MakeSortKeys {
  int64_t count = 0;
  Array input;
  uint64_t* keys = nullptr;
  int64_t* positions = nullptr;
  int64_t row_length = 1;
  bool descending = false;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const bool is_wide = input.element_bytes == 8;
    const uint64_t sign = uint64_t{1} << (is_wide ? 63U : 31U);
    const uint64_t all = sign | (sign - 1);
    uint64_t key = 0;
    if (is_floating(input.dtype)) {
      // Adding zero turns -0 into +0, which it must equal.
      const double value = load<double>(input, index) + 0.0;
      const uint64_t bits = encode(value, is_wide ? DType::Float64 : DType::Float32);
      key = std::isnan(value) ? all : ((bits & sign) != 0 ? ~bits : bits | sign);
    } else {
      key = static_cast<uint64_t>(load<int64_t>(input, index)) ^ sign;
    }
    key = (descending ? ~key : key) & all;
    keys[index] = is_wide ? key : key | static_cast<uint64_t>(index / row_length) << 32U;
    positions[index] = index;
  }
};

/// Writes each position at which a running count of true values rises.
struct ListRises {
  int64_t count = 0;
  const int64_t* running = nullptr;
  int64_t* out = nullptr;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const int64_t before = index == 0 ? 0 : running[index - 1];
    if (running[index] != before) out[before] = index;
  }
};

template <class V>
struct Progression {
  int64_t count = 0;
  V* out = nullptr;
  V start = 0;
  V step = 0;

  MODELRUN_DEVICE void operator()(int64_t index) const { out[index] = start + static_cast<V>(index) * step; }
};

}  // namespace modelrun::gpu
