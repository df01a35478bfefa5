// An Instance's life, its locks and its file.

#include "runtime/module/instance.h"

#include <modelrun/grad_mode.h>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/dispatch.h"
#include "runtime/module/module_to.h"
#include "runtime/vm/failure.h"
#include "runtime/vm/interpreter.h"

namespace modelrun {
namespace {

/// How much memory a module may spend to be free of its file. Calls on one thread are what real-time hosts make.
constexpr size_t kMaxDetachedBytes = size_t{16} << 20U;
constexpr size_t kMaxDetachedBytesOnOneThread = size_t{256} << 20U;

bool is_inside_call() { return current_context().options != nullptr; }

}  // namespace

std::unordered_map<const Object*, size_t> Instance::index_modules(const std::vector<NamedModule>& modules) {
  std::unordered_map<const Object*, size_t> indexes;
  for (size_t index = 0; index < modules.size(); ++index) indexes.emplace(modules[index].object.get(), index);
  return indexes;
}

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

void Instance::read(FunctionRef<void()> reader) {
  check_file();
  const SharedAccess lock = lock_shared();
  const std::scoped_lock state_lock(state_);
  translate_exceptions(reader);
}

std::optional<DType> Instance::converted_dtype() {
  const SharedAccess lock = lock_shared();
  return converted_dtype_;
}

Device Instance::device() {
  const SharedAccess lock = lock_shared();
  return device_;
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
