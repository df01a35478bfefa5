#pragma once

#include "backends/parallel_for.h"

namespace modelrun::cpu {

/// How many threads the current call may use here: 1 inside a parallel region, and in a forked child.
int thread_count();

/// Runs body(thread, threads) on up to `threads` threads at once: on fewer while other work holds some of the cores.
/// The first exception is rethrown afterwards.
/// Workers have the default Context, so read the caller's beforehand. Each may allocate what the caller still may.
void parallel_region(int threads, FunctionRef<void(int, int)> body);

/// thread_count(), less those for which other work leaves no core. For threads that parallel_region() does not start.
int free_thread_count();

/// Waits for all threads of the enclosing parallel_region(). Nothing in such a region may throw.
void barrier();

/// The workers of regions that start while it lives soon sleep when they have nothing to do.
class BriefSpinScope {
 public:
  BriefSpinScope();
  BriefSpinScope(const BriefSpinScope&) = delete;
  BriefSpinScope& operator=(const BriefSpinScope&) = delete;
  ~BriefSpinScope();

 private:
  int previous_;
};

/// Makes OpenMP code that we do not own, which is oneDNN, use so many threads while it lives.
class OpenMpScope {
 public:
  explicit OpenMpScope(int threads);
  OpenMpScope(const OpenMpScope&) = delete;
  OpenMpScope& operator=(const OpenMpScope&) = delete;
  ~OpenMpScope();

 private:
  BriefSpinScope brief_spin_;
  int previous_;
};

}  // namespace modelrun::cpu
