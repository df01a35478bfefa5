#pragma once

#include "runtime/analysis/state_analysis.h"
#include "runtime/module/ties.h"

namespace modelrun {

/// A copy of each place that methods write, from before they first could. Its tensors are on the host, where zeros
/// take no memory, and are never written. Weights and submodules inside such a place are referred to, not copied.
class InitialState {
 public:
  /// Copies the places that `analysis` finds to be state, unless they were copied before.
  void remember(const std::vector<Place>& places, const StateAnalysis& analysis);
  bool contains(size_t place) const { return values_.contains(place); }
  /// Makes the next remember() copy the place again.
  void forget(size_t place) { values_.erase(place); }

  /// New copies, on `device`, to store in the places.
  std::vector<Assignment> restored(const StateAnalysis& analysis, Device device) const;
  /// The remembered values, under the names and roles of their places, for whatever changes all stored values alike.
  std::vector<Place> as_places(const std::vector<Place>& places);

 private:
  /// By the index of the place.
  std::map<size_t, Value> values_;
};

}  // namespace modelrun
