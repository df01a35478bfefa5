#pragma once

#include <modelrun/value.h>

namespace modelrun {

/// Seeds the generator that random operators use when they are given none, as torch.manual_seed does. Until then,
/// its seed is unpredictable. One generator serves the whole process. Thread-safe.
MODELRUN_API void manual_seed(uint64_t seed);

/// A generator of its own, to pass as a `Generator` argument. Threads may share it.
MODELRUN_API Value make_generator(uint64_t seed);

}  // namespace modelrun
