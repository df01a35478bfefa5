#include <cstdio>
#include <mutex>

#include "core/check.h"
#include "core/context.h"

namespace modelrun {
namespace {

/// A model's text must not be able to drive the terminal, so control characters are spelled out.
void write_line(std::FILE* stream, std::string_view prefix, std::string_view text) {
  std::string line(prefix);
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    const bool is_control = (code < 0x20 && character != '\n' && character != '\t') || code == 0x7f;
    line += is_control ? fmt::format("\\x{:02x}", code) : std::string(1, character);
  }
  line += '\n';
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
    if (handler) handler(text);
  }

 private:
  std::mutex mutex_;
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

void throw_formatted(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

TextHandler set_warning_handler(TextHandler handler) { return warnings().exchange(std::move(handler)); }

TextHandler set_print_handler(TextHandler handler) { return prints().exchange(std::move(handler)); }

void warn(std::string_view message) { warnings().send(message); }

void print_line(std::string_view text) { prints().send(text); }

}  // namespace modelrun
