#pragma once

#include "io/arguments.h"

namespace modelrun::cli {

class Profiler;

/// Throws, with a suggestion, unless `name` is one of a module's `methods`.
void check_method_exists(const std::string& name, const std::vector<std::string>& methods);

/// A module that is loaded, converted and limited as the options say, and the method that they name.
class Session {
 public:
  explicit Session(const Options& options);

  const Module& module() const { return module_; }
  const Function& method() const { return module_.method(method_name_); }
  Value call(const Arguments& arguments) const;
  /// Shows every later call to `profiler`, which must outlive them.
  void observe(Profiler& profiler);

 private:
  Module module_;
  std::string method_name_;
  CallOptions call_options_;
};

}  // namespace modelrun::cli
