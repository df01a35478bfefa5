// Values as text, and numbers read from text.

#include "ops/prims/formatting.h"

#include <fmt/printf.h>

#include <charconv>
#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/allocator.h"
#include "ops/prims/python_semantics.h"
#include "ops/prims/registration.h"

namespace modelrun::prims {
namespace {

std::string element_text(const Scalar& element) {
  if (!element.is_float() || !std::isfinite(element.to_double())) return element.str();
  const double value = element.to_double();
  if (std::abs(value) >= 1e8 || (value != 0 && std::abs(value) < 1e-4)) return fmt::format("{:.4e}", value);
  return value == std::trunc(value) ? fmt::format("{:.0f}.", value) : fmt::format("{:.4f}", value);
}

/// `budget` is how many elements may be shown. It is shared out among the rows, so that any rank stays short.
std::string rows_text(const Tensor& tensor, int64_t budget) {
  constexpr int64_t kEdgeItems = 3;
  if (tensor.dim() == 0) return element_text(tensor.item());
  if (tensor.numel() == 0 || budget == 0) return tensor.numel() == 0 ? "[]" : "[...]";
  const int64_t size = tensor.size(0);
  const bool abbreviates = tensor.numel() > budget && size > 2 * kEdgeItems;
  const int64_t shown = abbreviates ? 2 * kEdgeItems : size;
  std::string text = "[";
  for (int64_t i = 0; i < shown; ++i) {
    const bool is_tail = abbreviates && i >= kEdgeItems;
    if (i > 0) text += is_tail && i == kEdgeItems ? ", ..., " : ", ";
    text += rows_text(tensor.select(0, is_tail ? size - shown + i : i), budget / shown);
  }
  return text + "]";
}

/// As `format(value)`, which differs from `str(value)` for a tensor with no dimensions.
std::string field_text(const Value& value) {
  return value.is_tensor() && value.to_tensor().dim() == 0 ? value.to_tensor().item().str() : to_text(value);
}

/// TorchScript's format() knows only the empty field `{}`.
void format(Call call) {
  std::string_view pattern = call[0].to_string();
  std::string text;
  size_t next = 1;
  while (!pattern.empty()) {
    if (pattern.starts_with("{}")) {
      MODELRUN_CHECK(next < call.argument_count(), "IndexError: too few arguments for format string: {}",
                     call[0].repr());
      text += field_text(call[next++]);
      check_memory(text.size());
      pattern.remove_prefix(2);
    } else {
      text += pattern.front();
      pattern.remove_prefix(1);
    }
  }
  call.result() = std::move(text);
}

std::string percent_field(const std::string& specification, const Value& argument) {
  const char conversion = specification.back();
  if (conversion == 's') {
    // Signs and zeros mean nothing for text: Python ignores them, and fmt would throw.
    const size_t width = specification.find_first_not_of("%-+ 0");
    const bool is_left_aligned = specification.find('-') != std::string::npos;
    return fmt::sprintf((is_left_aligned ? "%-" : "%") + specification.substr(width), to_text(argument));
  }
  if (conversion == 'c') return to_text(argument.is_string() ? argument : invoke<"aten::chr">(argument));
  const Scalar number = argument.is_tensor() ? argument.to_tensor().item() : argument.to_scalar();
  if (conversion == 'd' || conversion == 'i') return fmt::sprintf(specification, number.to_int());
  MODELRUN_CHECK(std::string_view("eEfFgG").find(conversion) != std::string_view::npos,
                 "ValueError: unsupported format {}", Value(specification).repr());
  return fmt::sprintf(specification, number.to_double());
}

void percent_format(Call call) {
  constexpr size_t kMaxSpecificationLength = 8;
  const std::string& pattern = call[0].to_string();
  const ValueList given = arguments_from(call, 1);
  const std::span<const Value> arguments = given.size() == 1 && given[0].is_tuple() ? given[0].items() : given;
  std::string text;
  size_t next = 0;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      text += pattern[i];
      continue;
    }
    const size_t width = pattern.find_first_not_of("-+ 0", i + 1);
    const size_t point = pattern.find_first_not_of("0123456789", width);
    const bool has_point = point != std::string::npos && pattern[point] == '.';
    const size_t end = has_point ? pattern.find_first_not_of("0123456789", point + 1) : point;
    MODELRUN_CHECK(end != std::string::npos && end - i < kMaxSpecificationLength, "ValueError: incomplete format");
    if (pattern[end] == '%') {
      text += '%';
    } else {
      MODELRUN_CHECK(next < arguments.size(), "TypeError: not enough arguments for format string");
      text += percent_field(pattern.substr(i, end - i + 1), arguments[next++]);
      check_memory(text.size());
    }
    i = end;
  }
  MODELRUN_CHECK(next == arguments.size(), "TypeError: not all arguments converted during string formatting");
  call.result() = std::move(text);
}

/// Python allows spaces around a number, a plus sign, and single underscores between digits.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\r\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit_at = [&](size_t i) { return i < text.size() && text[i] >= '0' && text[i] <= '9'; };
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || !is_digit_at(i - 1) || !is_digit_at(i + 1)) digits += text[i];
  }
  T number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error == std::errc::invalid_argument || end != digits.data() + digits.size()) return std::nullopt;
  MODELRUN_CHECK(error == std::errc(), "OverflowError: {} is out of range", digits);
  return number;
}

std::string octal(int64_t number) {
  std::string text = fmt::format("{:o}", number);
  return text.insert(number < 0 ? 1 : 0, "0o");
}

}  // namespace

std::string to_text(const Value& value) {
  constexpr int64_t kElementsShown = 1000;
  if (value.is_string()) return value.to_string();
  if (value.is_device()) return value.to_device().str();
  if (value.is_tensor()) return "tensor(" + rows_text(value.to_tensor(), kElementsShown) + ")";
  if (value.is_object() && value.to_object().type->kind == Class::Kind::Enum) {
    const std::string& name = value.to_object().type->name;
    return name.substr(name.rfind('.') + 1) + "." + value.to_object().attribute("name").to_string();
  }
  return value.repr();
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::str(t elem) -> str", &to_text, kPlain);
  register_op("aten::format(str self, ...) -> str", &format, kPlain);
  register_op("aten::percentFormat(str self, ...) -> str", &percent_format, kPlain);
  register_op("aten::bin(int i) -> str", [](int64_t number) { return fmt::format("{:#b}", number); });
  register_op("aten::oct(int i) -> str", &octal);
  register_op("aten::hex(int i) -> str", [](int64_t number) { return fmt::format("{:#x}", number); });
  register_op("aten::Int.str(str a) -> int", [](const Value& text) {
    const std::optional<int64_t> number = parse_number<int64_t>(text.to_string());
    MODELRUN_CHECK(number.has_value(), "ValueError: invalid literal for int() with base 10: {}", text.repr());
    return *number;
  });
  register_op("aten::Float.str(str a) -> float", [](const Value& text) {
    const std::optional<double> number = parse_number<double>(text.to_string());
    MODELRUN_CHECK(number.has_value(), "ValueError: could not convert string to float: {}", text.repr());
    return *number;
  });
}

}  // namespace modelrun::prims
