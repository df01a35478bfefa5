#pragma once

#include <modelrun/module.h>

#include <shared_mutex>

#include "core/dispatch/context.h"
#include "runtime/module/initial_state.h"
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
  /// Makes `value` safe for a caller to keep, whatever becomes of the file. Only inside read().
  void detach_from_file(const Value& value) const;
  /// Waits for running calls, runs `writer`, and drops all that was derived from the weights.
  void modify(FunctionRef<void()> writer);
  /// Waits for running calls, and stores a value in a slot and in those tied to it. `choose` checks and names both.
  void assign(FunctionRef<std::pair<Value*, Value>()> choose);
  void reset_state();
  std::optional<uint64_t> file_fingerprint();

  void convert(DType dtype);
  void move_to(Device device);
  /// Calls `write` with `self` as a package of its own, while nothing changes it.
  void as_package(Object& self, FunctionRef<void(Package&)> write);
  /// The clone, and its counterpart of `self`.
  std::pair<std::shared_ptr<Instance>, Ref<Object>> clone(Object& self);

 private:
  using SharedAccess = std::shared_lock<std::shared_mutex>;
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  /// How often the host has changed a place, counting once in each epoch that had calls.
  struct Changes {
    int count = 0;
    uint64_t last_epoch = 0;
  };

  /// What one call runs.
  struct Plan {
    const Code& code;
    MethodEffects effects;
    /// Null unless the code is optimised.
    const Specialization* optimized;
    bool differentiates;
  };

  Instance(const Instance& original, ValueCopier& copier);

  SharedAccess lock_shared();
  void lock_exclusive(FunctionRef<void()> writer);
  /// Returns with specializations_ up to date, until the lock is released.
  SharedAccess lock_for_call(const CallOptions& options, Deadline deadline);
  /// Waits for the calls that use state, but not past the current call's deadline or cancellation.
  std::unique_lock<std::recursive_timed_mutex> lock_state();
  /// Anything that reads weights must ask first: a mapping of a file that was cut short is a bus error.
  void check_file() const;
  /// Copies what is still mapped, if that is little enough, so that later calls need not ask the system about the file.
  void leave_file();
  void check_state_is_whole() const;
  /// Frees the locks of the threads that a fork has left behind, and notes what they were in the middle of.
  void recover_in_child() noexcept;
  void check_survived_fork() const;
  Context make_context(const CallOptions& options, Deadline deadline) const;

  Plan plan_call(Object& self, const Routine& method, const ValueList& arguments);
  Value execute(const Plan& plan, const ValueList& arguments);
  /// execute(), which restores the state or marks it as torn if it is stopped. The state must be locked.
  Value execute_with_state(const Plan& plan, const ValueList& arguments);

  // These need the exclusive lock.
  /// Analyses the module, unless the last analysis still holds.
  void begin_epoch(const CallOptions& options, Deadline deadline);
  /// Drops all that was derived from the weights.
  void end_epoch();
  void count_change(size_t place);
  LiveValues often_changed() const;
  /// Whether the epoch can go on after the assignment.
  bool keeps_epoch(const Assignment& assignment) const;

  static std::unordered_map<const Object*, size_t> index_modules(const std::vector<NamedModule>& modules);
  /// The root and the constants.
  Value everything() const { return Value::list({root_, constants_}); }
  uint64_t version_sum() const;
  /// Whether any tensor in the arguments, which include the module, requires a gradient.
  bool reaches_gradient(const ValueList& arguments);
  /// Null for a module that is state itself, and so has no place in the analysis.
  Specializations::Method* find_method(const Object& self, const Routine& method) const;

  const std::shared_ptr<const Program> program_;
  const LoadOptions options_;
  const Ref<Object> root_;
  const Ref<List> constants_;
  std::vector<Place> places_;
  std::shared_ptr<const Ties> ties_;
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
  InitialState initial_state_;
  /// How many have begun.
  uint64_t epochs_ = 0;
  std::map<size_t, Changes> changes_;
  std::atomic<bool> was_called_{false};
  /// Counts the first few calls of an epoch.
  std::atomic<int> warm_up_calls_{0};
  /// Whether anything that it holds may be mapped from the file.
  std::atomic<bool> reads_file_;
  /// Whether it may differ from its file, other than by a write through a tensor's handle.
  std::atomic<bool> is_modified_{false};
  uint64_t loaded_version_sum_ = 0;
  /// Whether a call was stopped between its writes. Guarded by state_, or by the exclusive lock.
  bool is_torn_ = false;
  /// Each module's place in named_modules(), which is the same in clones.
  std::unordered_map<const Object*, size_t> module_indexes_;
  /// Whether this is a child that was forked while another thread was changing the module.
  bool is_lost_to_fork_ = false;
  /// Last, so that it sees only a whole object.
  ChildHandler in_child_{[this] { recover_in_child(); }};
};

}  // namespace modelrun
