#include <dlfcn.h>
#include <modelrun/plugin.h>

#include "core/check.h"

namespace modelrun {

void load_ops(const std::filesystem::path& library) {
  // A bare name would make dlopen search the system's folders instead of the working one.
  const void* handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  MODELRUN_CHECK(handle != nullptr, "cannot load operators from '{}': {}", library.string(), dlerror());
}

}  // namespace modelrun
