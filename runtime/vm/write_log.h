#pragma once

#include <modelrun/containers.h>
#include <modelrun/operator.h>

namespace modelrun {

/// What this thread's programs change in place while it lives, by memory_identity(), so that a call that is stopped
/// can undo its assignments, and tell whether it has still left a module's state half written.
class WriteLog {
 public:
  WriteLog();
  WriteLog(const WriteLog&) = delete;
  WriteLog& operator=(const WriteLog&) = delete;
  ~WriteLog();

  /// The innermost on this thread, or null.
  static WriteLog* current();

  void add(const RefCounted* identity);
  /// Says that an attribute is about to be assigned.
  void add_assignment(Object& object, Value& slot);
  /// Gives the attributes of modules their values back, except where those were too large to keep.
  void undo_assignments();
  /// Adds the arguments that `op` is about to write. Until finish_operator(), it may yet refuse to.
  void start_operator(const Operator& op, Call call);
  void finish_operator() { refusable_count_ = 0; }
  /// Takes back the writes of an operator that has failed, if it is built in: those check before they write.
  void forget_refused_writes();

  /// Whether anything that a module holds was written.
  bool has_written(Object& root, List& constants);

 private:
  struct Assignment {
    Ref<Object> owner;
    Value* slot;
    Value old;
  };

  void reserve(size_t count);

  /// The first to each slot.
  CachedVector<Assignment> assignments_;
  CachedVector<const RefCounted*> written_;
  /// How many of the last entries belong to the running operator.
  size_t refusable_count_ = 0;
  WriteLog* outer_;
};

}  // namespace modelrun
