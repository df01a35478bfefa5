#include "core/base/fork.h"

#include <pthread.h>

#include <ctime>
#include <unordered_set>
#include <utility>

namespace modelrun {
namespace {

/// Guards share it, and a fork takes it whole. It lets readers pass a waiting writer, since a guard's owner may itself
/// be waiting for a thread that is about to take one.
constinit pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
constinit thread_local int guard_depth = 0;
constinit thread_local bool has_closed_gate = false;

constinit ForkSafeMutex handlers_mutex;
/// Never destroyed: modules in static variables may outlive any destructor of ours.
constinit std::unordered_set<const std::function<void()>*>* child_handlers = nullptr;

void close_gate() {
  // Another library's handler may hold a lock that a guard's owner needs, and the parent must never hang.
  constexpr time_t kPatienceSeconds = 5;
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += kPatienceSeconds;
  has_closed_gate = guard_depth == 0 && pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
}

void open_gate_in_parent() {
  if (std::exchange(has_closed_gate, false)) pthread_rwlock_unlock(&gate);
}

void start_child() {
  // The lock knows its writer by a thread id, which is another in the child.
  has_closed_gate = false;
  pthread_rwlock_init(&gate, nullptr);
  if (guard_depth > 0) pthread_rwlock_rdlock(&gate);
  if (child_handlers == nullptr) return;
  for (const std::function<void()>* handler : *child_handlers) (*handler)();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(close_gate, open_gate_in_parent, start_child);

}  // namespace

// Other handlers of a fork run on its thread while the gate is closed.
void ForkGuard::enter() noexcept {
  if (guard_depth++ == 0 && !has_closed_gate) pthread_rwlock_rdlock(&gate);
}

void ForkGuard::leave() noexcept {
  if (--guard_depth == 0 && !has_closed_gate) pthread_rwlock_unlock(&gate);
}

bool ForkGuard::is_held() noexcept { return guard_depth > 0; }

ChildHandler::ChildHandler(std::function<void()> handler) : handler_(std::move(handler)) {
  const std::scoped_lock lock(handlers_mutex);
  if (child_handlers == nullptr) child_handlers = new std::unordered_set<const std::function<void()>*>;
  child_handlers->insert(&handler_);
}

ChildHandler::~ChildHandler() {
  const std::scoped_lock lock(handlers_mutex);
  child_handlers->erase(&handler_);
}

}  // namespace modelrun
