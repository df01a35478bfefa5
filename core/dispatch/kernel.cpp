#include <modelrun/kernel.h>

#include "core/base/check.h"

namespace modelrun {

int detail::unbox_int32(const Value& value) {
  const int64_t wide = value.to_int();
  MODELRUN_CHECK(std::in_range<int>(wide), "{} does not fit the kernel's 32-bit int parameter", wide);
  return static_cast<int>(wide);
}

// Out of line, so that a registration compiles to a few calls.
Kernel::Kernel(const Kernel& other) = default;
Kernel& Kernel::operator=(const Kernel& other) = default;
Kernel::~Kernel() = default;

void Kernel::own(const void* closure, void (*deleter)(const void*)) { closure_.reset(closure, deleter); }

}  // namespace modelrun
