// What changes an Instance, and the epochs in which what was derived from its weights holds.

#include "core/base/check.h"
#include "core/dispatch/dispatch.h"
#include "runtime/module/instance.h"
#include "runtime/module/module_to.h"
#include "runtime/vm/failure.h"

namespace modelrun {

void Instance::begin_epoch(const CallOptions& options, Deadline deadline) {
  if (specializations_ && !specializations_->state().is_stale()) return;
  check_file();
  end_epoch();
  const ContextScope scope(make_context(options, deadline));
  const std::vector<NamedModule> modules = named_modules(*program_, *root_);
  module_indexes_ = index_modules(modules);
  auto analysed = std::make_shared<Specializations>(*program_, modules, *constants_, often_changed());
  initial_state_.remember(places_, analysed->state());
  specializations_ = std::move(analysed);
  ++epochs_;
}

void Instance::end_epoch() {
  if (specializations_ && specializations_->state().is_stale()) {
    const std::unordered_set<const RefCounted*> changed = specializations_->state().changed_weights();
    for (size_t place = 0; place < places_.size(); ++place) {
      if (changed.contains(memory_identity(*places_[place].value))) count_change(place);
    }
  }
  gpu_calls_.clear();
  specializations_.reset();
  warm_up_calls_ = 0;
}

void Instance::count_change(size_t place) {
  if (!was_called_) return;
  Changes& changes = changes_[place];
  if (std::exchange(changes.last_epoch, epochs_) != epochs_) ++changes.count;
}

LiveValues Instance::often_changed() const {
  // A weight is worth packing again. So is a bias or a batch norm's mean that was changed only once.
  constexpr size_t kMaxLiveBytes = size_t{16} << 10U;
  LiveValues live;
  for (const auto& [index, changes] : changes_) {
    const Place& place = places_[index];
    const Value& value = *place.value;
    if (place.owner == nullptr || value.is_object() || changes.count < (place.role == Class::Role::Parameter ? 2 : 1) ||
        (value.is_tensor() && value.to_tensor().storage()->size() > kMaxLiveBytes))
      continue;
    const size_t slot = place.value - place.owner->slots.data();
    // While this is unknown, all that training writes counts as state.
    if (place.owner->type->attributes[slot].name != "training") live.add(*place.owner, slot);
  }
  return live;
}

bool Instance::keeps_epoch(const Assignment& assignment) const {
  const Place& place = places_[assignment.place];
  const StateAnalysis& analysis = specializations_->state();
  const Value& old = *place.value;
  if (place.owner == nullptr) return false;
  if (!place.is_assigned && (memory_identity(old) == nullptr || memory_identity(assignment.value) == nullptr)) {
    return memory_identity(old) == memory_identity(assignment.value) &&
           analysis.live().contains(*place.owner, place.value - place.owner->slots.data());
  }
  if (!place.is_assigned && (old.is_object() || analysis.is_foldable(old))) return false;
  // A method must not come to write what others take to be constant, nor reach an object that was not analysed.
  const bool is_state = initial_state_.contains(assignment.place);
  const auto is_new_to_analysis = [&](const Value& part) {
    return !part.is_object() &&
           (memory_identity(part) == nullptr || !(is_state ? analysis.is_read_only(part) : analysis.is_foldable(part)));
  };
  if (assignment.value.is_tensor()) return is_new_to_analysis(assignment.value);
  bool keeps = true;
  for_each_reachable(assignment.value, [&](const Value& part) { keeps = keeps && is_new_to_analysis(part); });
  return keeps;
}

void Instance::assign(FunctionRef<std::pair<Value*, Value>()> choose) {
  lock_exclusive([&] {
    const auto [slot, value] = choose();
    // The state as it was loaded must be known before any of it is lost.
    if (epochs_ == 0) begin_epoch({}, {});
    const auto place = std::ranges::find(places_, slot, &Place::value);
    std::vector<Assignment> assignments;
    if (place != places_.end()) {
      // A tie may have to copy the old elements.
      if (slot->is_tensor() && reads_file_ && program_->file()->is_mapped(*slot->to_tensor().storage())) check_file();
      assignments = ties_->assignments(places_, place - places_.begin(), value);
    }
    // A parameter that methods write is reset to what the host last gave it.
    const auto is_written_parameter = [&](const Assignment& each) {
      return places_[each.place].role == Class::Role::Parameter && initial_state_.contains(each.place);
    };
    const bool has_new_initial_state = std::ranges::any_of(assignments, is_written_parameter);
    const bool goes_on = specializations_ && !assignments.empty() && !has_new_initial_state &&
                         std::ranges::all_of(assignments, [&](const Assignment& each) { return keeps_epoch(each); });
    if (goes_on) {
      if (!device_.is_cpu()) gpu_calls_.clear();
    } else {
      for (const Assignment& each : assignments) count_change(each.place);
      end_epoch();
    }
    is_modified_ = true;
    if (assignments.empty()) *slot = value;
    for (Assignment& each : assignments) {
      if (has_new_initial_state) initial_state_.forget(each.place);
      *places_[each.place].value = std::move(each.value);
    }
  });
}

void Instance::reset_state() {
  lock_exclusive([&] {
    if (epochs_ == 0) return;
    begin_epoch({}, {});
    std::vector<Assignment> assignments = initial_state_.restored(specializations_->state(), device_);
    // What was state in training mode, say, may be a weight by now.
    const auto is_weight = [&](const Assignment& each) {
      const Place& place = places_[each.place];
      return !place.is_assigned && specializations_->state().is_read_only(*place.value);
    };
    if (std::ranges::any_of(assignments, is_weight)) end_epoch();
    if (!device_.is_cpu()) gpu_calls_.clear();
    for (Assignment& each : assignments) *places_[each.place].value = std::move(each.value);
    is_torn_ = false;
  });
}

void Instance::modify(FunctionRef<void()> writer) {
  lock_exclusive([&] {
    translate_exceptions(writer);
    is_modified_ = true;
    end_epoch();
  });
}

void Instance::convert(DType dtype) {
  modify([&] {
    check_file();
    std::vector<Place> places = initial_state_.as_places(places_);
    places.insert(places.end(), places_.begin(), places_.end());
    convert_places(places, *package_dtypes_, dtype);
    converted_dtype_ = dtype;
  });
}

void Instance::move_to(Device device) {
  // Also reports a missing driver or device for a module that holds no tensor.
  empty({1}, DType::UInt8, device);
  modify([&] {
    check_file();
    // The state as it was loaded stays on the host, so it is cheapest to copy now.
    if (epochs_ == 0 && !device.is_cpu()) begin_epoch({}, {});
    move_places(places_, device);
    device_ = device;
  });
}

}  // namespace modelrun
