#pragma once

#include <chrono>

#include "display/text.h"

/// Results go to standard output, and everything else to standard error.
namespace modelrun::cli {

/// Starts the log, and sends it the library's warnings.
void start_logging();
/// A model's print() goes with the results, unless those must be JSON.
void route_model_prints(bool to_log);
void log_error(std::string_view message);

/// Writes text that is already printable. Throws if standard output does not take it.
void print(std::string_view text);

/// Writes one line, and makes it printable.
template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  print(printable(fmt::format(format, std::forward<Args>(args)...)) + '\n');
}

/// Shows only if standard error is a terminal, and erases itself.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  bool visible_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_drawing_ = start_;
};

}  // namespace modelrun::cli
