#include "runtime/module/instance.h"

#include <modelrun/grad_mode.h>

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

namespace modelrun {
namespace {

constexpr double kLongestTimeout = 1e9;

bool is_inside_call() { return current_context().options != nullptr; }

std::optional<std::chrono::steady_clock::time_point> deadline_of(const CallOptions& options) {
  if (!options.timeout) return std::nullopt;
  const double seconds = options.timeout->count();
  MODELRUN_CHECK(seconds > 0, "a timeout must be positive, not {}", seconds);
  const std::chrono::duration<double> timeout(std::min(seconds, kLongestTimeout));
  return std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(timeout);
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
      constants_(make_ref<List>(ValueList(package.constants.begin(), package.constants.end()))) {
  const std::vector<Place> places = stored_places(*program_, *root_, *constants_);
  const std::optional<DTypeConversion>& saved = package.conversion;
  package_dtypes_ =
      std::make_shared<const std::map<std::string, DType>>(saved ? saved->original_dtypes : floating_dtypes(places));
  package_dtype_ = saved ? saved->original_dtype : main_dtype(places);
  if (saved) converted_dtype_ = saved->dtype;
}

Instance::Instance(const Instance& original, ValueCopier& copier)
    : program_(original.program_),
      options_(original.options_),
      root_(Ref<Object>::share(copier.copy(original.root_).to_object())),
      constants_(make_ref<List>()),
      package_dtypes_(original.package_dtypes_),
      package_dtype_(original.package_dtype_),
      converted_dtype_(original.converted_dtype_),
      device_(original.device_),
      specializations_(original.specializations_),
      module_indexes_(index_modules(named_modules(*program_, *root_))) {
  for (const Value& constant : *original.constants_) constants_->items.push_back(copier.copy(constant));
}

Instance::SharedAccess Instance::lock_shared() {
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
    lock_exclusive([&] {
      if (specializations_ && !specializations_->state().is_stale()) return;
      end_epoch();
      const ContextScope scope(make_context(options, deadline));
      const std::vector<NamedModule> modules = named_modules(*program_, *root_);
      module_indexes_ = index_modules(modules);
      specializations_ = std::make_shared<Specializations>(*program_, modules, *constants_);
    });
  }
}

void Instance::lock_exclusive(FunctionRef<void()> writer) {
  const Environment* running = current_environment();
  MODELRUN_CHECK(running == nullptr || running->root != root_.get(),
                 "a module cannot be changed from inside its own call");
  ++waiting_writers_;
  const std::scoped_lock queue(turnstile_);
  const std::scoped_lock lock(access_);
  --waiting_writers_;
  writer();
}

std::unique_lock<std::recursive_timed_mutex> Instance::take_turn() {
  constexpr std::chrono::milliseconds kPatience(20);
  std::unique_lock turn(state_, std::try_to_lock);
  while (!turn.owns_lock() && !turn.try_lock_for(kPatience)) check_interrupt();
  return turn;
}

void Instance::check_file() const {
  if (program_->file() != nullptr) program_->file()->check_unchanged();
}

void Instance::end_epoch() {
  gpu_calls_.clear();
  specializations_.reset();
}

void Instance::read(FunctionRef<void()> reader) {
  check_file();
  const SharedAccess lock = lock_shared();
  const std::scoped_lock turn(state_);
  translate_exceptions(reader);
}

void Instance::modify(FunctionRef<void()> writer) {
  lock_exclusive([&] {
    translate_exceptions(writer);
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
  const std::unique_lock turn = take_turn();
  bool found = false;
  for_each_reachable(Value::list({Value::list(arguments), constants_}), [&](const Value& value) {
    found = found || (value.is_tensor() && value.to_tensor().requires_grad());
  });
  return found;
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

  Specializations::Method* entry = find_method(self, method);
  const MethodEffects effects = entry != nullptr ? entry->effects : MethodEffects();
  // Fused operators and frozen weights have no gradients, so a call that wants any runs the program as it was saved.
  const bool differentiates = (program_->differentiates() && effects.differentiates) ||
                              (autograd::is_in_use() && is_grad_enabled() && reaches_gradient(arguments));
  const bool is_optimized = entry != nullptr && options_.optimize && !differentiates;
  const Specialization* optimized =
      is_optimized ? &specializations_->optimized(*entry, method, self, *constants_) : nullptr;
  std::optional<FrozenSet::Use> folded_constants;
  if (is_optimized) folded_constants.emplace(*optimized->frozen);
  std::unique_lock<std::recursive_timed_mutex> turn;
  if (effects.uses_state) turn = take_turn();
  std::optional<autograd::RecordingScope> recording;
  if (differentiates) recording.emplace();

  const size_t memory_limit = options.memory_limit ? *options.memory_limit : default_memory_limit();
  const MemoryLimitScope memory_scope(memory_limit);
  for (const Value& argument : arguments)
    for_each_tensor(argument, [](const Tensor& tensor) { check_view_size(tensor); });
  const EnvironmentScope environment({program_.get(), constants_.get(), root_.get()});
  // A model that fails inside `with torch.no_grad()` must not leave its caller there.
  const GradModeGuard grad_mode(is_grad_enabled());
  const bool casts_floats = converted_dtype_ && is_floating(*converted_dtype_);
  // A cast is a copy, which would lose what the method writes to its arguments.
  if (casts_floats && !effects.writes_arguments) {
    for (Value& argument : arguments) argument = follow_module_dtype(argument, context);
  }
  const Code& code = is_optimized ? *optimized->code : method.code();
  const ModuleState state{*root_, *constants_, specializations_->state()};
  const auto slots = [&] { return state_slots(*program_, *root_, *constants_, specializations_->state()); };
  const Value result = hand_over(
      device_.is_cpu() ? interpret(code, arguments) : gpu_calls_.run({code, arguments, effects, is_optimized, slots}),
      arguments, effects.uses_state ? &state : nullptr, memory_limit);
  return casts_floats ? follow_module_dtype(result, context) : result;
}

ir::Graph Instance::optimized_graph(Object& self, const Routine& method) {
  const CallOptions options;
  const SharedAccess lock = lock_for_call(options, {});
  const ContextScope scope(make_context(options, {}));
  Specializations::Method* entry = find_method(self, method);
  if (entry == nullptr || !options_.optimize) return method.graph().clone();
  return specializations_->optimized(*entry, method, self, *constants_).graph.clone();
}

void Instance::convert(DType dtype) {
  modify([&] {
    check_file();
    convert_places(stored_places(*program_, *root_, *constants_), *package_dtypes_, dtype);
    converted_dtype_ = dtype;
  });
}

void Instance::move_to(Device device) {
  // Also reports a missing driver or device for a module that holds no tensor.
  empty({1}, DType::UInt8, device);
  modify([&] {
    check_file();
    move_places(stored_places(*program_, *root_, *constants_), device);
    device_ = device;
  });
}

void Instance::as_package(Object& self, FunctionRef<void(Package&)> write) {
  read([&] {
    Package package = program_->package();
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
  const std::scoped_lock turn(state_);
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
