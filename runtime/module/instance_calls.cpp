// How an Instance runs a method.

#include <modelrun/grad_mode.h>

#include "backends/streams.h"
#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/allocator.h"
#include "runtime/module/arguments.h"
#include "runtime/module/instance.h"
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

}  // namespace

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

}  // namespace modelrun
