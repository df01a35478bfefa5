#pragma once

#include <modelrun/modelrun.h>

#include <string>

namespace modelrun::fuzz {

/// A broken promise other than a crash. It is no std::exception, so that nothing takes it for a refusal.
struct Finding {
  std::string text;
};

/// Prints and throws a Finding unless `condition` holds.
void require(bool condition, const std::string& text);

/// Runs `work`, which may be refused with an Error and nothing else. Returns whether it finished.
template <class Work>
bool attempt(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Tight enough that no input takes long.
const CallOptions& limits();

/// Silences what programs print and warn while it lives.
class Silence {
 public:
  Silence() : print_(set_print_handler({})), warning_(set_warning_handler({})) {}
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;
  ~Silence() {
    set_print_handler(print_);
    set_warning_handler(warning_);
  }

 private:
  TextHandler print_;
  TextHandler warning_;
};

/// Loads the package and calls each method with made-up arguments: again after clone(), and after to().
void exercise(Package package, const LoadOptions& options);

/// A package's program and weights in one string, with no archive around them and so no checksum to defeat.
std::string flatten(const Package& package);
Package unflatten(std::string_view bytes);

}  // namespace modelrun::fuzz
