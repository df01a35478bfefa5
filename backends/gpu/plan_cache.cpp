#include "backends/gpu/plan_cache.h"

#include <algorithm>

namespace modelrun::gpu {

PlanCache::Entry& PlanCache::entry_for(const Problem& problem, uint64_t ticket) {
  constexpr size_t kMaxEntries = 1024;
  Entry& entry = entries_.try_emplace(problem, Entry{.first_ticket = ticket}).first->second;
  entry.last_use = ++clock_;
  if (entries_.size() > kMaxEntries) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_use; }));
  }
  return entry;
}

}  // namespace modelrun::gpu
