#include "display/terminal.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstring>

namespace modelrun::cli {
namespace {

void log(spdlog::level::level_enum level, std::string_view message) {
  spdlog::default_logger_raw()->log(level, printable_lines(message));
}

}  // namespace

void start_logging() {
  auto logger = std::make_shared<spdlog::logger>("modelrun", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger->set_pattern("%n: %^%l%$: %v");
  spdlog::set_default_logger(std::move(logger));
  set_warning_handler([](std::string_view message) { log(spdlog::level::warn, message); });
}

void route_model_prints(bool to_log) {
  if (to_log) {
    set_print_handler([](std::string_view line) { log(spdlog::level::info, line); });
  } else {
    set_print_handler([](std::string_view line) { print(printable_lines(line) + '\n'); });
  }
}

void log_error(std::string_view message) { log(spdlog::level::err, message); }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

ProgressBar::ProgressBar(int64_t total) : total_(total), visible_(::isatty(STDERR_FILENO) == 1 && total > 0) {}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::show(int64_t done) {
  const Clock::time_point now = Clock::now();
  if (!visible_ || now < next_drawing_) return;
  next_drawing_ = now + std::chrono::milliseconds(100);

  constexpr int kWidth = 30;
  const double share = static_cast<double>(done) / static_cast<double>(total_);
  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const std::string left = done > 0 ? fmt::format(", {:.0f} s left", elapsed / share - elapsed) : "";
  const std::string filled(static_cast<size_t>(share * kWidth), '#');
  std::fputs(fmt::format("\r[{:<{}}] {}/{}{}\x1b[K", filled, kWidth, done, total_, left).c_str(), stderr);
}

}  // namespace modelrun::cli
