#pragma once

#include <modelrun/module.h>

namespace modelrun::cli {

/// Adds up where the time of some calls went.
class Profiler {
 public:
  void record(const OperatorEvent& event);

  /// {"total_ms", "operators", "submodules"}, with the slowest rows first.
  Value report() const;
  /// The slowest rows, as tables.
  std::string summary() const;
  /// In Chrome's trace event format, which Perfetto opens.
  void write_trace(const std::string& path) const;

 private:
  struct Total {
    int64_t calls = 0;
    double milliseconds = 0;
    double flops = 0;
  };
  /// By name and kernel.
  using Totals = std::map<std::pair<std::string, std::string>, Total>;

  static Value rows(const Totals& totals);

  Totals by_operator_;
  Totals by_submodule_;
  double total_milliseconds_ = 0;
  std::optional<std::chrono::steady_clock::time_point> origin_;
  /// Each in JSON.
  std::vector<std::string> events_;
  int64_t dropped_events_ = 0;
};

}  // namespace modelrun::cli
