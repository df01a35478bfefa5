#pragma once

#include <fmt/format.h>
#include <modelrun/device.h>
#include <modelrun/dtype.h>
#include <modelrun/error.h>
#include <modelrun/shape.h>

// Unlike format_as(), this also holds where <fmt/ranges.h> would take a Shape for a range.
template <>
struct fmt::formatter<modelrun::Shape> : formatter<string_view> {
  auto format(const modelrun::Shape& shape, format_context& context) const {
    return formatter<string_view>::format(shape.str(), context);
  }
};

namespace modelrun {

// Let fmt print these.
inline std::string_view format_as(DType dtype) { return dtype_name(dtype); }
inline std::string format_as(Device device) { return device.str(); }

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args args);

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_formatted(format.get(), fmt::make_format_args(args...));
}

/// Throws unless `condition` holds. The message's arguments are evaluated only then.
#define MODELRUN_CHECK(condition, ...) \
  do {                                 \
    if (!(condition)) [[unlikely]]     \
      ::modelrun::fail(__VA_ARGS__);   \
  } while (false)

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  MODELRUN_CHECK(!__builtin_add_overflow(a, b, &sum), "size overflows: {} + {}", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  MODELRUN_CHECK(!__builtin_mul_overflow(a, b, &product), "size overflows: {} * {}", a, b);
  return product;
}

}  // namespace modelrun
