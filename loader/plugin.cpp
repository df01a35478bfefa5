#include <dlfcn.h>
#include <modelrun/operator.h>
#include <modelrun/plugin.h>

#include <map>
#include <mutex>

#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/dispatch/registry.h"

namespace modelrun {
namespace {

static_assert(std::string_view(MODELRUN_HEADER_VERSION) == MODELRUN_VERSION,
              "plugin.h must name the project's version");

/// Why a library that has just been opened cannot be used, or nothing.
std::string start_plugin(void* handle) {
  const auto* version = static_cast<const char*>(dlsym(handle, "modelrun_header_version"));
  if (version == nullptr) return "it is not a modelrun plug-in";
  if (std::string_view(version) != MODELRUN_VERSION) {
    return fmt::format("it was built for modelrun {}, but this is {}: rebuild it", version, MODELRUN_VERSION);
  }
  try {
    if (void* entry = dlsym(handle, "modelrun_register_operators")) reinterpret_cast<void (*)()>(entry)();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

}  // namespace

void load_ops(const std::filesystem::path& library) {
  static std::recursive_mutex mutex;
  /// What went wrong with each open library, which a second attempt must hear too.
  static std::map<void*, std::string> failures;
  const ForkGuard no_fork;
  const std::scoped_lock lock(mutex);
  MODELRUN_CHECK(!library.empty(), "cannot load operators from an empty path");
  // A bare name would make dlopen search the system's folders instead of the working one.
  const std::filesystem::path path = std::filesystem::absolute(library);
  find_overloads("");  // The built-in operators come first, and their errors are not the library's.
  void* handle = nullptr;
  std::string failure = hold_registration_errors([&] { handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); });
  if (handle == nullptr) {
    failure = dlerror();
    if (failure.starts_with("libmodelrun.so"))
      failure =
          fmt::format("it was built for another version than modelrun {}: rebuild it ({})", MODELRUN_VERSION, failure);
  } else if (const auto known = failures.find(handle); known != failures.end()) {
    failure = known->second;
  } else {
    if (failure.empty()) failure = start_plugin(handle);
    failures.emplace(handle, failure);
  }
  MODELRUN_CHECK(failure.empty(), "cannot load operators from '{}': {}", library.string(), failure);
}

}  // namespace modelrun
