#include "commands/session.h"

#include <algorithm>

#include "commands/profiler.h"
#include "display/text.h"

namespace modelrun::cli {

void check_method_exists(const std::string& name, const std::vector<std::string>& methods) {
  if (std::ranges::find(methods, name) != methods.end()) return;
  fail("the model has no method '{}' (it has {}){}", name, methods.empty() ? "none" : join(methods),
       did_you_mean(name, methods));
}

Session::Session(const Options& options)
    : module_(load(options.file, {.threads = options.threads,
                                  .optimize = !options.no_optimize,
                                  .precision = parse_precision(options.precision)})),
      method_name_(options.method_name()) {
  check_method_exists(method_name_, module_.method_names());
  if (options.eval) module_.eval();
  if (!options.dtype.empty()) module_.to(parse_dtype(options.dtype));
  if (!options.device.empty()) module_.to(Device(options.device));
  if (options.timeout) call_options_.timeout.emplace(*options.timeout);
  call_options_.memory_limit = options.memory_limit;
}

Value Session::call(const Arguments& arguments) const {
  return module_.run_method(method_name_, arguments.positional, arguments.named, call_options_);
}

void Session::observe(Profiler& profiler) {
  call_options_.observer = [&profiler](const OperatorEvent& event) { profiler.record(event); };
}

}  // namespace modelrun::cli
