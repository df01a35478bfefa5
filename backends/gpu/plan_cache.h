#pragma once

#include <map>
#include <optional>

#include "backends/gpu/driver.h"

namespace modelrun::gpu {

/// What one queue knows of the problems that it met most recently.
class PlanCache {
 public:
  struct Entry {
    /// Empty until the library has been asked, and null if it refused or its plan failed.
    std::optional<std::shared_ptr<const Plan>> plan;
    /// The lease in which the problem was first met.
    uint64_t first_ticket = 0;
    uint64_t last_use = 0;
    bool has_repeated = false;
  };

  /// Adds an entry for a new problem. The result is good until the next call.
  Entry& entry_for(const Problem& problem, uint64_t ticket);

 private:
  std::map<Problem, Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace modelrun::gpu
