#pragma once

#include <modelrun/module.h>

#include <shared_mutex>

#include "core/dispatch/context.h"
#include "runtime/module/specializations.h"
#include "runtime/replay/gpu_calls.h"

namespace modelrun {

/// One loaded module or clone: the objects, and the locks around them. Module is a handle to this. Thread-safe.
class Instance {
 public:
  /// The package must be verified.
  Instance(Package package, const LoadOptions& options);

  const Program& program() const { return *program_; }
  const LoadOptions& options() const { return options_; }
  Object& root() const { return *root_; }
  std::optional<DType> converted_dtype();
  Device device();

  Value call(Object& self, const Routine& method, const std::vector<Value>& args, const Kwargs& kwargs,
             const CallOptions& options);
  ir::Graph optimized_graph(Object& self, const Routine& method);

  /// Runs `reader` while nothing changes the module.
  void read(FunctionRef<void()> reader);
  /// Waits for running calls, runs `writer`, and drops all that was derived from the weights.
  void modify(FunctionRef<void()> writer);

  void convert(DType dtype);
  void move_to(Device device);
  /// Calls `write` with `self` as a package of its own, while nothing changes it.
  void as_package(Object& self, FunctionRef<void(Package&)> write);
  /// The clone, and its counterpart of `self`.
  std::pair<std::shared_ptr<Instance>, Ref<Object>> clone(Object& self);

 private:
  using SharedAccess = std::shared_lock<std::shared_mutex>;
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  Instance(const Instance& original, ValueCopier& copier);

  SharedAccess lock_shared();
  void lock_exclusive(FunctionRef<void()> writer);
  /// Returns with specializations_ up to date, until the lock is released.
  SharedAccess lock_for_call(const CallOptions& options, Deadline deadline);
  /// Waits for the calls that use state, but not past the current call's deadline or cancellation.
  std::unique_lock<std::recursive_timed_mutex> take_turn();
  /// Anything that reads weights must ask first: a mapping of a file that was cut short is a bus error.
  void check_file() const;
  Context make_context(const CallOptions& options, Deadline deadline) const;
  /// Drops all that was derived from the weights.
  void end_epoch();
  /// Whether any tensor in the arguments, which include the module, requires a gradient.
  bool reaches_gradient(const ValueList& arguments);
  /// Null for a module that is state itself, and so has no place in the analysis.
  Specializations::Method* find_method(const Object& self, const Routine& method) const;

  const std::shared_ptr<const Program> program_;
  const LoadOptions options_;
  const Ref<Object> root_;
  const Ref<List> constants_;
  /// The dtype that each floating-point tensor had in the package, by its place.
  std::shared_ptr<const std::map<std::string, DType>> package_dtypes_;
  DType package_dtype_ = DType::Float32;

  /// Shared by calls, and exclusive for whatever changes the members below or the weights.
  std::shared_mutex access_;
  /// Held by a writer while it waits. Readers queue behind it, so that steady calls cannot keep it out.
  std::mutex turnstile_;
  std::atomic<int> waiting_writers_{0};
  /// Held, after access_, by calls that use state. Recursive, for handlers that look at the module during a call.
  std::recursive_timed_mutex state_;

  std::optional<DType> converted_dtype_;
  Device device_;
  std::shared_ptr<Specializations> specializations_;
  GpuCalls gpu_calls_;
  /// Each module's place in named_modules(), which is the same in clones.
  std::unordered_map<const Object*, size_t> module_indexes_;
};

}  // namespace modelrun
