#include "core/dispatch/context.h"

#include <modelrun/grad_mode.h>

#include "core/base/check.h"

namespace modelrun {
namespace {

constinit thread_local Context thread_context;
constinit thread_local bool thread_grad_enabled = true;

/// Reached only through std::atomic_ref.
constinit Counters totals;

uint64_t read_total(uint64_t Counters::* counter) {
  return std::atomic_ref(totals.*counter).load(std::memory_order_relaxed);
}

}  // namespace

Context& current_context() { return thread_context; }

void check_interrupt() {
  const Context& context = thread_context;
  if (context.options == nullptr) return;
  MODELRUN_CHECK(!context.deadline || std::chrono::steady_clock::now() < *context.deadline,
                 "the call ran past its timeout of {} s", context.options->timeout->count());
  MODELRUN_CHECK(!context.options->cancelled || !context.options->cancelled(), "the call was cancelled");
}

bool is_grad_enabled() { return thread_grad_enabled; }

void set_grad_enabled(bool enabled) { thread_grad_enabled = enabled; }

void count_event(uint64_t Counters::* counter) {
  std::atomic_ref(totals.*counter).fetch_add(1, std::memory_order_relaxed);
}

Counters counters() {
  return {.system_allocations = read_total(&Counters::system_allocations),
          .kernels_created = read_total(&Counters::kernels_created),
          .weights_packed = read_total(&Counters::weights_packed),
          .methods_specialized = read_total(&Counters::methods_specialized),
          .host_fallbacks = read_total(&Counters::host_fallbacks)};
}

}  // namespace modelrun
