#include "runtime/module/instance.h"

#include <modelrun/grad_mode.h>

#include "backends/parallel_for.h"
#include "backends/streams.h"
#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/allocator.h"
#include "runtime/module/arguments.h"
#include "runtime/module/module_to.h"
#include "runtime/module/results.h"
#include "runtime/vm/failure.h"
#include "runtime/vm/interpreter.h"
#include "runtime/vm/write_log.h"

namespace modelrun {
namespace {

constexpr double kMaxTimeout = 1e9;
/// The call that packs large weights. A process that makes only one copies nothing.
constexpr int kLastWarmUpCall = 2;
/// How much memory a module may spend to be free of its file. Calls on one thread are what real-time hosts make.
constexpr size_t kMaxDetachedBytes = size_t{16} << 20U;
constexpr size_t kMaxDetachedBytesOnOneThread = size_t{256} << 20U;

bool is_inside_call() { return current_context().options != nullptr; }

std::optional<std::chrono::steady_clock::time_point> deadline_of(const CallOptions& options) {
  if (!options.timeout) return std::nullopt;
  const double seconds = options.timeout->count();
  MODELRUN_CHECK(seconds > 0, "a timeout must be positive, not {}", seconds);
  const std::chrono::duration<double> timeout(std::min(seconds, kMaxTimeout));
  return std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(timeout);
}

bool is_interrupted() {
  try {
    check_interrupt();
    return false;
  } catch (const Error&) {
    return true;
  }
}

/// A view that was made outside the call meets the call's view_limit() when it is made again.
void check_view_size(const Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.nbytes() > tensor.storage()->size()) tensor.detach();
}

std::unordered_map<const Object*, size_t> index_modules(const std::vector<NamedModule>& modules) {
  std::unordered_map<const Object*, size_t> indexes;
  for (size_t index = 0; index < modules.size(); ++index) indexes.emplace(modules[index].object.get(), index);
  return indexes;
}

}  // namespace

Instance::Instance(Package package, const LoadOptions& options)
    : program_(std::make_shared<const Program>(package)),
      options_(options),
      root_(std::move(package.root)),
      constants_(make_ref<List>(ValueList(package.constants.begin(), package.constants.end()))),
      places_(stored_places(*program_, *root_, *constants_)),
      ties_(std::make_shared<const Ties>(places_)),
      reads_file_(program_->file() != nullptr),
      loaded_version_sum_(version_sum()) {
  const std::optional<DTypeConversion>& saved = package.conversion;
  package_dtypes_ =
      std::make_shared<const std::map<std::string, DType>>(saved ? saved->original_dtypes : floating_dtypes(places_));
  package_dtype_ = saved ? saved->original_dtype : main_dtype(places_);
  if (saved) converted_dtype_ = saved->dtype;
}

Instance::Instance(const Instance& original, ValueCopier& copier)
    : program_(original.program_),
      options_(original.options_),
      root_(Ref<Object>::share(copier.copy(original.root_).to_object())),
      constants_(make_ref<List>()),
      ties_(original.ties_),
      package_dtypes_(original.package_dtypes_),
      package_dtype_(original.package_dtype_),
      converted_dtype_(original.converted_dtype_),
      device_(original.device_),
      specializations_(original.specializations_),
      initial_state_(original.initial_state_),
      epochs_(original.epochs_),
      changes_(original.changes_),
      was_called_(original.was_called_.load()),
      reads_file_(original.reads_file_.load()),
      is_modified_(original.is_modified_ || original.version_sum() != original.loaded_version_sum_),
      is_torn_(original.is_torn_),
      module_indexes_(index_modules(named_modules(*program_, *root_))) {
  for (const Value& constant : *original.constants_) constants_->items.push_back(copier.copy(constant));
  places_ = stored_places(*program_, *root_, *constants_);
  loaded_version_sum_ = version_sum();
  ValueCopier own_modules([&](const Value& value) -> std::optional<Value> {
    if (is_module(value)) return copier.copy(value);
    return specializations_->state().is_read_only(value) ? std::optional(value) : std::nullopt;
  });
  for (const Place& place : initial_state_.as_places(places_)) *place.value = own_modules.copy(*place.value);
}

void Instance::recover_in_child() noexcept {
  if (!access_.try_lock_shared() || !state_.try_lock()) is_lost_to_fork_ = true;
  std::construct_at(&access_);
  std::construct_at(&turnstile_);
  std::construct_at(&state_);
  waiting_writers_ = 0;
  // A fork from a handler returns to its call, which will unlock.
  if (const Environment* running = current_environment(); running != nullptr && running->root == root_.get()) {
    access_.lock_shared();
  }
  if (is_lost_to_fork_ || !specializations_) return;
  const FrozenSet& weights = specializations_->state().frozen();
  weights.forget_other_threads();
  // What a call was building may be half done, so it is never destroyed. The next call begins a new epoch.
  if (weights.is_abandoned()) std::ignore = new (std::nothrow) auto(specializations_);
}

void Instance::check_survived_fork() const {
  MODELRUN_CHECK(!is_lost_to_fork_,
                 "the process was forked while another thread was changing the module or its state; load it again");
}

Instance::SharedAccess Instance::lock_shared() {
  check_survived_fork();
  if (waiting_writers_.load(std::memory_order_relaxed) > 0 && !is_inside_call())
    const std::scoped_lock queue(turnstile_);
  return SharedAccess(access_);
}

Instance::SharedAccess Instance::lock_for_call(const CallOptions& options, Deadline deadline) {
  check_file();
  for (;;) {
    SharedAccess lock = lock_shared();
    if (specializations_ && !specializations_->state().is_stale()) return lock;
    lock.unlock();
    lock_exclusive([&] { begin_epoch(options, deadline); });
  }
}

void Instance::lock_exclusive(FunctionRef<void()> writer) {
  const Environment* running = current_environment();
  MODELRUN_CHECK(running == nullptr || running->root != root_.get(),
                 "a module cannot be changed from inside its own call");
  check_survived_fork();
  ++waiting_writers_;
  const std::scoped_lock queue(turnstile_);
  const std::scoped_lock lock(access_);
  --waiting_writers_;
  writer();
}

std::unique_lock<std::recursive_timed_mutex> Instance::lock_state() {
  constexpr std::chrono::milliseconds kPollInterval(20);
  std::unique_lock lock(state_, std::try_to_lock);
  while (!lock.owns_lock() && !lock.try_lock_for(kPollInterval)) check_interrupt();
  return lock;
}

void Instance::check_file() const {
  if (reads_file_) program_->file()->check_unchanged();
}

void Instance::detach_from_file(const Value& value) const {
  if (!reads_file_ || is_module(value)) return;
  for_each_reachable(value, [&](const Value& part) {
    if (part.is_tensor()) program_->file()->detach(*part.to_tensor().storage());
  });
}

void Instance::leave_file() {
  const std::unique_lock lock = lock_state();
  const Value held = everything();
  for (const Place& place : initial_state_.as_places(places_)) held.to_list().items.push_back(*place.value);
  std::set<const Storage*> mapped;
  size_t bytes = 0;
  for_each_reachable(held, [&](const Value& part) {
    const Storage* storage = part.is_tensor() ? part.to_tensor().storage().get() : nullptr;
    if (storage != nullptr && program_->file()->is_mapped(*storage) && mapped.insert(storage).second)
      bytes += storage->size();
  });
  const int threads = options_.threads > 0 ? options_.threads : default_threads();
  if (bytes > (threads == 1 ? kMaxDetachedBytesOnOneThread : kMaxDetachedBytes)) return;
  detach_from_file(held);
  reads_file_ = false;
}

void Instance::check_state_is_whole() const {
  MODELRUN_CHECK(!is_torn_,
                 "an earlier call was stopped after it had written some of the module's state; call reset_state()");
}

uint64_t Instance::version_sum() const {
  uint64_t sum = 0;
  if (program_->file() == nullptr) return sum;
  for_each_reachable(everything(), [&](const Value& part) {
    if (part.is_tensor())
      sum += part.to_tensor().storage()->version() + (part.to_tensor().storage()->is_exposed() ? 1 : 0);
  });
  return sum;
}

std::optional<uint64_t> Instance::file_fingerprint() {
  const SharedAccess lock = lock_shared();
  const std::scoped_lock state_lock(state_);
  if (program_->file() == nullptr || is_modified_ || version_sum() != loaded_version_sum_) return std::nullopt;
  return program_->file()->fingerprint();
}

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

void Instance::read(FunctionRef<void()> reader) {
  check_file();
  const SharedAccess lock = lock_shared();
  const std::scoped_lock state_lock(state_);
  translate_exceptions(reader);
}

void Instance::modify(FunctionRef<void()> writer) {
  lock_exclusive([&] {
    translate_exceptions(writer);
    is_modified_ = true;
    end_epoch();
  });
}

std::optional<DType> Instance::converted_dtype() {
  const SharedAccess lock = lock_shared();
  return converted_dtype_;
}

Device Instance::device() {
  const SharedAccess lock = lock_shared();
  return device_;
}

Context Instance::make_context(const CallOptions& options, Deadline deadline) const {
  return {.threads = options_.threads,
          .device = device_,
          .converted_dtype = converted_dtype_,
          .package_dtype = package_dtype_,
          .precision = options_.precision,
          .options = &options,
          .deadline = deadline,
          .call_depth = current_context().call_depth};
}

Specializations::Method* Instance::find_method(const Object& self, const Routine& method) const {
  const auto index = module_indexes_.find(&self);
  return index == module_indexes_.end() ? nullptr : &specializations_->method(index->second, method);
}

bool Instance::reaches_gradient(const ValueList& arguments) {
  const std::unique_lock lock = lock_state();
  bool found = false;
  for_each_reachable(Value::list({Value::list(arguments), constants_}), [&](const Value& value) {
    found = found || (value.is_tensor() && value.to_tensor().requires_grad());
  });
  return found;
}

Instance::Plan Instance::plan_call(Object& self, const Routine& method, const ValueList& arguments) {
  Specializations::Method* entry = find_method(self, method);
  const MethodEffects effects = entry != nullptr ? entry->effects : MethodEffects();
  const bool differentiates = (program_->differentiates() && effects.differentiates) ||
                              (autograd::is_in_use() && is_grad_enabled() && reaches_gradient(arguments));
  // Frozen weights have no gradients, so a call that may want those runs the program as it was saved.
  const bool wants_weights = differentiates && autograd::is_in_use() && reaches_gradient({arguments[0]});
  if (entry == nullptr || !options_.optimize || wants_weights) return {method.code(), effects, nullptr, differentiates};
  const Specialization& optimized = specializations_->optimized(*entry, method, self, *constants_, differentiates);
  return {*optimized.code, effects, &optimized, differentiates};
}

Value Instance::execute(const Plan& plan, const ValueList& arguments) {
  const EnvironmentScope environment({program_.get(), constants_.get(), root_.get()});
  // A model that fails inside `with torch.no_grad()` must not leave its caller there.
  const GradModeGuard grad_mode(is_grad_enabled());
  if (device_.is_cpu()) return interpret(plan.code, arguments);
  const auto slots = [&] { return state_slots(*program_, *root_, *constants_, specializations_->state()); };
  return gpu_calls_.run({plan.code, arguments, plan.effects, plan.optimized != nullptr && !plan.differentiates, slots});
}

Value Instance::execute_with_state(const Plan& plan, const ValueList& arguments) {
  check_state_is_whole();
  is_modified_ = true;
  WriteLog log;
  try {
    return execute(plan, arguments);
  } catch (const std::exception& error) {
    const bool was_interrupted = is_interrupted();
    if (is_raised_by_program(error) && !was_interrupted) throw;
    // An operator may run out of time or of memory halfway.
    if (!was_interrupted && !std::string_view(error.what()).starts_with("out of memory")) log.forget_refused_writes();
    log.undo_assignments();
    // Should there be no memory to find out with, it is taken to be torn.
    is_torn_ = true;
    is_torn_ = log.has_written(*root_, *constants_);
    throw;
  }
}

Value Instance::call(Object& self, const Routine& method, const std::vector<Value>& args, const Kwargs& kwargs,
                     const CallOptions& options) {
  ValueList arguments = bind_arguments(method.function().schema, self, args, kwargs);
  const Deadline deadline = deadline_of(options);
  const SharedAccess lock = lock_for_call(options, deadline);
  const FrozenSet::Use weights(specializations_->state().frozen());
  const Context context = make_context(options, deadline);
  check_input_rules(method.function(), arguments, context);
  const ContextScope context_scope(context);
  // What a call prepares or writes is for other threads too, so it cannot be left pending on an outer call's stream.
  const OwnStreamScope own_stream(device_);

  if (warm_up_calls_ < kLastWarmUpCall) {
    was_called_ = true;
    if (++warm_up_calls_ == kLastWarmUpCall && reads_file_) leave_file();
  }

  const Plan plan = plan_call(self, method, arguments);
  std::optional<FrozenSet::Use> folded_constants;
  if (plan.optimized != nullptr) folded_constants.emplace(*plan.optimized->frozen);
  std::unique_lock<std::recursive_timed_mutex> state_lock;
  if (plan.effects.uses_state) state_lock = lock_state();
  std::optional<autograd::RecordingScope> recording;
  if (plan.differentiates) recording.emplace();

  const size_t memory_limit = options.memory_limit ? *options.memory_limit : default_memory_limit();
  const MemoryLimitScope memory_scope(memory_limit);
  for (const Value& argument : arguments)
    for_each_tensor(argument, [](const Tensor& tensor) { check_view_size(tensor); });
  const bool casts_floats = converted_dtype_ && is_floating(*converted_dtype_);
  // A cast is a copy, which would lose what the method writes to its arguments.
  if (casts_floats && !plan.effects.writes_arguments) {
    for (Value& argument : arguments) argument = follow_module_dtype(argument, context);
  }
  const ModuleState state{*root_, *constants_, specializations_->state()};
  const Value result =
      detach_result(state_lock ? execute_with_state(plan, arguments) : execute(plan, arguments), arguments,
                    state_lock ? &state : nullptr, reads_file_ ? program_->file() : nullptr, memory_limit);
  return casts_floats ? follow_module_dtype(result, context) : result;
}

ir::Graph Instance::optimized_graph(Object& self, const Routine& method) {
  const CallOptions options;
  const SharedAccess lock = lock_for_call(options, {});
  const FrozenSet::Use weights(specializations_->state().frozen());
  const ContextScope scope(make_context(options, {}));
  Specializations::Method* entry = find_method(self, method);
  if (entry == nullptr || !options_.optimize) return method.graph().clone();
  const bool differentiates = program_->differentiates() && entry->effects.differentiates;
  return specializations_->optimized(*entry, method, self, *constants_, differentiates).graph.clone();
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

void Instance::as_package(Object& self, FunctionRef<void(Package&)> write) {
  read([&] {
    check_state_is_whole();
    Package package = program_->package();
    if (!reads_file_) package.file.reset();
    package.root = Ref<Object>::share(self);
    package.constants.assign(constants_->begin(), constants_->end());
    package.conversion.reset();
    if (converted_dtype_) {
      const std::vector<NamedModule> modules = named_modules(*program_, *root_);
      const auto named = std::ranges::find(modules, package.root, &NamedModule::object);
      MODELRUN_CHECK(named != modules.end(), "a module that is part of another's state cannot be saved alone");
      package.conversion = {*converted_dtype_, package_dtype_, dtypes_below(*package_dtypes_, named->path)};
    }
    write(package);
  });
}

std::pair<std::shared_ptr<Instance>, Ref<Object>> Instance::clone(Object& self) {
  const SharedAccess lock = lock_for_call({}, {});
  const std::scoped_lock state_lock(state_);
  const NoGradGuard no_grad;
  StorageCopier storages;
  ValueCopier copier([&](const Value& value) -> std::optional<Value> {
    if (specializations_->state().is_read_only(value)) return value;
    if (!value.is_tensor()) return std::nullopt;
    return storages.copy(value.to_tensor(), value.to_tensor().dtype(), value.to_tensor().device());
  });
  std::shared_ptr<Instance> copy(new Instance(*this, copier));
  return {std::move(copy), Ref<Object>::share(copier.copy(Ref<Object>::share(self)).to_object())};
}

}  // namespace modelrun
