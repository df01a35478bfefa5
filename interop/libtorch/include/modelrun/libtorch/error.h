#pragma once

#include <modelrun/error.h>

#include <sstream>
#include <string>

namespace c10 {

/// What a call into this layer throws, unless the failure was inside a model. It holds no backtrace.
class MODELRUN_API Error : public std::exception {
 public:
  explicit Error(std::string message);

  const char* what() const noexcept override;
  const char* what_without_backtrace() const noexcept { return what(); }
  const std::string& msg() const { return message_; }

 private:
  std::string message_;
};

/// The parts as a stream prints them, one after another.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream stream;
  ((stream << parts), ...);
  return stream.str();
}

}  // namespace c10

namespace modelrun::libtorch {

/// Runs `work`, and turns a modelrun::Error from it into a c10::Error.
template <class Work>
decltype(auto) translated(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw c10::Error(error.what());
  }
}

template <class... Parts>
[[noreturn]] void fail_check(const char* fallback, const Parts&... parts) {
  throw c10::Error(sizeof...(Parts) == 0 ? fallback : c10::str(parts...));
}

}  // namespace modelrun::libtorch

#define TORCH_CHECK(condition, ...)                                                                        \
  do {                                                                                                     \
    if (!(condition))                                                                                      \
      ::modelrun::libtorch::fail_check("Expected " #condition " to be true, but got false." __VA_OPT__(, ) \
                                           __VA_ARGS__);                                                   \
  } while (false)
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_CHECK_NOT_IMPLEMENTED TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_VALUE TORCH_CHECK

#define MODELRUN_CHECK_RELATION(left, relation, right)                                                     \
  do {                                                                                                     \
    const auto& checked_left = (left);                                                                     \
    const auto& checked_right = (right);                                                                   \
    TORCH_CHECK(checked_left relation checked_right, "Check failed: " #left " " #relation " " #right " (", \
                checked_left, " vs. ", checked_right, "). ");                                              \
  } while (false)
#define TORCH_CHECK_EQ(left, right) MODELRUN_CHECK_RELATION(left, ==, right)
#define TORCH_CHECK_NE(left, right) MODELRUN_CHECK_RELATION(left, !=, right)
#define TORCH_CHECK_LT(left, right) MODELRUN_CHECK_RELATION(left, <, right)
#define TORCH_CHECK_LE(left, right) MODELRUN_CHECK_RELATION(left, <=, right)
#define TORCH_CHECK_GT(left, right) MODELRUN_CHECK_RELATION(left, >, right)
#define TORCH_CHECK_GE(left, right) MODELRUN_CHECK_RELATION(left, >=, right)

#define TORCH_INTERNAL_ASSERT(condition, ...)                                                 \
  TORCH_CHECK(condition, #condition " INTERNAL ASSERT FAILED at \"" __FILE__ "\":", __LINE__, \
              ". " __VA_OPT__(, ) __VA_ARGS__)
#ifdef NDEBUG
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY(...) \
  while (false) TORCH_INTERNAL_ASSERT(__VA_ARGS__)
#else
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY TORCH_INTERNAL_ASSERT
#endif
#define AT_ASSERT TORCH_INTERNAL_ASSERT
#define AT_ASSERTM TORCH_INTERNAL_ASSERT
#define AT_ERROR(...) ::modelrun::libtorch::fail_check("", __VA_ARGS__)

#define TORCH_WARN(...) ::modelrun::warn(::c10::str(__VA_ARGS__))
#define TORCH_WARN_ONCE(...)                                                     \
  do {                                                                           \
    [[maybe_unused]] static const bool warned = (TORCH_WARN(__VA_ARGS__), true); \
  } while (false)
