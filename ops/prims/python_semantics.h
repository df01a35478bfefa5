#pragma once

#include <modelrun/containers.h>

#include <compare>

/// Python's rules for the values that programs hold.
namespace modelrun::prims {

/// The most items or bytes that repetition and padding may produce.
inline constexpr int64_t kMaxSequenceLength = INT32_MAX;

/// `bool(value)`. Throws for a tensor that has not exactly one element.
bool is_true(const Value& value);
/// `a == b` as containers ask it: tensors are equal if they are one object, or their single elements are equal.
bool items_equal(const Value& a, const Value& b);
/// Exact, also between a large int and a float. Throws for a complex number.
std::partial_ordering compare_numbers(const Scalar& a, const Scalar& b);
/// `a < b`, for numbers, strings, tensors of one element, and lists and tuples of those.
bool is_less(const Value& a, const Value& b);

/// Resolves a negative index, or throws "IndexError: <what> index out of range".
size_t wrap_index(int64_t index, size_t length, std::string_view what);

/// The positions that `[start:end:step]` picks.
struct Slice {
  Slice(size_t length, std::optional<int64_t> start, std::optional<int64_t> end, int64_t stride);
  size_t operator[](int64_t index) const { return static_cast<size_t>(first + index * step); }

  int64_t first;
  int64_t step;
  int64_t count;
};

/// `len(range(start, end, step))`.
int64_t range_length(int64_t start, int64_t end, int64_t step);
/// `int(value)`. Throws for NaN, and for what does not fit in 64 bits.
int64_t truncate_to_int(double value);

}  // namespace modelrun::prims
