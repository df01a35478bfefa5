#include "ops/prims/python_semantics.h"

#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/syntax/lexer.h"

namespace modelrun::prims {
namespace {

constexpr double kTwoToThe63 = 0x1p63;

bool are_like_sequences(const Value& a, const Value& b) {
  return a.kind() == b.kind() && (a.is_list() || a.is_tuple());
}

/// Lists may hold themselves, or share their items so widely that comparing them never ends.
void check_depth(int depth) {
  check_interrupt();
  MODELRUN_CHECK(depth < kMaxNesting, "RecursionError: maximum recursion depth exceeded in comparison");
}

bool equal_at_depth(const Value& a, const Value& b, int depth) {
  if (a.identity() != nullptr && a.identity() == b.identity()) return true;
  if (a.is_tensor() && b.is_tensor()) return is_true(invoke<"aten::eq.Tensor">(a, b));
  if (!are_like_sequences(a, b)) return values_equal(a, b);
  check_depth(depth);
  return std::ranges::equal(a.items(), b.items(),
                            [&](const Value& x, const Value& y) { return equal_at_depth(x, y, depth + 1); });
}

bool less_at_depth(const Value& a, const Value& b, int depth) {
  if (a.is_scalar() && b.is_scalar()) return compare_numbers(a.to_scalar(), b.to_scalar()) < 0;
  if (a.is_string() && b.is_string()) return a.to_string() < b.to_string();
  if (a.is_tensor() && b.is_tensor()) return is_true(invoke<"aten::lt.Tensor">(a, b));
  MODELRUN_CHECK(are_like_sequences(a, b), "TypeError: '<' not supported between instances of '{}' and '{}'",
                 Type::of(a).python_str(), Type::of(b).python_str());
  check_depth(depth);
  const std::span<const Value> left = a.items();
  const std::span<const Value> right = b.items();
  const auto [x, y] = std::ranges::mismatch(left, right, items_equal);
  return y != right.end() && (x == left.end() || less_at_depth(*x, *y, depth + 1));
}

std::partial_ordering compare_int_to_float(int64_t a, double b) {
  const auto rounded = static_cast<double>(a);
  if (rounded != b) return rounded <=> b;
  return b == kTwoToThe63 ? std::partial_ordering::less : a <=> static_cast<int64_t>(b);
}

}  // namespace

bool is_true(const Value& value) {
  if (value.is_scalar()) return value.to_scalar().to_bool();
  if (value.is_string()) return !value.to_string().empty();
  if (value.is_list() || value.is_tuple()) return !value.items().empty();
  if (value.is_dict()) return value.to_dict().size() > 0;
  if (!value.is_tensor()) return !value.is_none();
  const Tensor& tensor = value.to_tensor();
  MODELRUN_CHECK(tensor.numel() == 1, "Boolean value of Tensor with {} is ambiguous",
                 tensor.numel() == 0 ? "no values" : "more than one value");
  return tensor.item().to_bool();
}

bool items_equal(const Value& a, const Value& b) { return equal_at_depth(a, b, 0); }

std::partial_ordering compare_numbers(const Scalar& a, const Scalar& b) {
  MODELRUN_CHECK(!a.is_complex() && !b.is_complex(), "TypeError: complex numbers have no order");
  if (a.is_float() && b.is_float()) return a.to_double() <=> b.to_double();
  if (b.is_float()) return compare_int_to_float(a.to_int(), b.to_double());
  if (a.is_float()) return 0 <=> compare_int_to_float(b.to_int(), a.to_double());
  return a.to_int() <=> b.to_int();
}

bool is_less(const Value& a, const Value& b) { return less_at_depth(a, b, 0); }

size_t wrap_index(int64_t index, size_t length, std::string_view what) {
  const auto position = static_cast<size_t>(index < 0 ? index + static_cast<int64_t>(length) : index);
  MODELRUN_CHECK(position < length, "IndexError: {} index out of range (index {}, length {})", what, index, length);
  return position;
}

Slice::Slice(size_t length, std::optional<int64_t> start, std::optional<int64_t> end, int64_t stride) : step(stride) {
  MODELRUN_CHECK(step != 0, "ValueError: slice step cannot be zero");
  const auto size = static_cast<int64_t>(length);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto clamp = [&](int64_t bound) { return std::clamp(bound < 0 ? bound + size : bound, lowest, highest); };
  first = start ? clamp(*start) : step > 0 ? lowest : highest;
  count = range_length(first, end ? clamp(*end) : step > 0 ? highest : lowest, step);
}

int64_t range_length(int64_t start, int64_t end, int64_t step) {
  MODELRUN_CHECK(step != 0, "ValueError: range() arg 3 must not be zero");
  if (step > 0 ? start >= end : start <= end) return 0;
  const auto distance = static_cast<uint64_t>(std::max(start, end)) - static_cast<uint64_t>(std::min(start, end));
  const uint64_t stride = step > 0 ? static_cast<uint64_t>(step) : 0 - static_cast<uint64_t>(step);
  const uint64_t further_steps = (distance - 1) / stride;
  MODELRUN_CHECK(further_steps < INT64_MAX, "OverflowError: the range has too many items");
  return static_cast<int64_t>(further_steps) + 1;
}

int64_t truncate_to_int(double value) {
  MODELRUN_CHECK(!std::isnan(value), "ValueError: cannot convert float NaN to integer");
  MODELRUN_CHECK(!std::isinf(value), "OverflowError: cannot convert float infinity to integer");
  MODELRUN_CHECK(value >= -kTwoToThe63 && value < kTwoToThe63, "OverflowError: {} does not fit in a 64-bit int", value);
  return static_cast<int64_t>(value);
}

}  // namespace modelrun::prims
