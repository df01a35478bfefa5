#include <cstdio>

#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

void write_line(std::FILE* stream, std::string_view prefix, std::string_view text) {
  const std::string line = fmt::format("{}{}\n", prefix, text);
  std::fwrite(line.data(), 1, line.size(), stream);
}

class TextChannel {
 public:
  explicit TextChannel(TextHandler handler) : handler_(std::move(handler)) {}

  TextHandler exchange(TextHandler handler) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(handler_, std::move(handler));
  }

  void send(std::string_view text) {
    std::unique_lock lock(mutex_);
    const TextHandler handler = handler_;
    lock.unlock();
    if (handler) handler(printable_lines(text));
  }

 private:
  ForkSafeMutex mutex_;
  TextHandler handler_;
};

// Never destroyed: a handler may belong to an interpreter that has shut down by then.
TextChannel& warnings() {
  static auto* const channel =
      new TextChannel([](std::string_view text) { write_line(stderr, "modelrun: warning: ", text); });
  return *channel;
}

TextChannel& prints() {
  static auto* const channel = new TextChannel([](std::string_view text) { write_line(stdout, "", text); });
  return *channel;
}

}  // namespace

void throw_formatted(fmt::string_view format, fmt::format_args args) {
  throw Error(printable_lines(fmt::vformat(format, args)));
}

TextHandler set_warning_handler(TextHandler handler) { return warnings().exchange(std::move(handler)); }

TextHandler set_print_handler(TextHandler handler) { return prints().exchange(std::move(handler)); }

void warn(std::string_view message) { warnings().send(message); }

void print_line(std::string_view text) { prints().send(text); }

}  // namespace modelrun
