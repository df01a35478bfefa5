#include "runtime/module/initial_state.h"

#include <modelrun/grad_mode.h>

namespace modelrun {
namespace {

void copy_state(std::vector<Assignment>& state, const StateAnalysis& analysis, Device device) {
  const NoGradGuard no_grad;
  StorageCopier storages;
  ValueCopier copier([&](const Value& value) -> std::optional<Value> {
    if (is_module(value) || analysis.is_read_only(value)) return value;
    if (!value.is_tensor()) return std::nullopt;
    return storages.copy(value.to_tensor(), value.to_tensor().dtype(), device);
  });
  // The copier goes by addresses, so the originals stay until it is done.
  std::vector<Assignment> copies;
  copies.reserve(state.size());
  for (const auto& [place, value] : state) copies.push_back({place, copier.copy(value)});
  state = std::move(copies);
}

}  // namespace

void InitialState::remember(const std::vector<Place>& places, const StateAnalysis& analysis) {
  std::vector<Assignment> state;
  for (size_t place = 0; place < places.size(); ++place) {
    const Value& value = *places[place].value;
    if (!contains(place) && (places[place].is_assigned || analysis.is_written(value))) state.push_back({place, value});
  }
  copy_state(state, analysis, Device());
  for (auto& [place, value] : state) values_.emplace(place, std::move(value));
}

std::vector<Assignment> InitialState::restored(const StateAnalysis& analysis, Device device) const {
  std::vector<Assignment> state;
  state.reserve(values_.size());
  for (const auto& [place, value] : values_) state.push_back({place, value});
  copy_state(state, analysis, device);
  return state;
}

std::vector<Place> InitialState::as_places(const std::vector<Place>& places) {
  std::vector<Place> result;
  result.reserve(values_.size());
  for (auto& [place, value] : values_) result.emplace_back(places[place]).value = &value;
  return result;
}

}  // namespace modelrun
