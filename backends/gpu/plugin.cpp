#include "backends/gpu/plugin.h"

#include <dlfcn.h>
#include <modelrun/device.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun::gpu {
namespace {

struct Plugin {
  Driver* driver = nullptr;
  int device_count = 0;
  /// Why there is no device.
  std::string failure;
};

constinit std::atomic<bool> is_open{false};

std::filesystem::path plugin_path() {
  if (const char* chosen = secure_getenv("MODELRUN_GPU_PLUGIN"); chosen != nullptr && *chosen != '\0') {
    return std::filesystem::absolute(chosen);
  }
  Dl_info library{};
  MODELRUN_CHECK(dladdr(&is_open, &library) != 0, "the modelrun library cannot find its own file");
  return std::filesystem::absolute(library.dli_fname).replace_filename("libmodelrun_cuda.so");
}

Driver& load_driver() {
  const std::filesystem::path path = plugin_path();
  std::error_code ignored;
  MODELRUN_CHECK(std::filesystem::exists(path, ignored),
                 "the GPU plug-in '{}' is missing; `make build` installs it where it finds the CUDA toolkit",
                 path.string());
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  MODELRUN_CHECK(handle != nullptr, "the GPU plug-in, which needs CUDA 13 and cuDNN 9, does not load: {}", dlerror());
  auto* entry = reinterpret_cast<decltype(&modelrun_gpu_driver)>(dlsym(handle, "modelrun_gpu_driver"));
  Driver* driver = entry != nullptr ? entry(MODELRUN_VERSION) : nullptr;
  MODELRUN_CHECK(driver != nullptr, "'{}' is not the GPU plug-in of modelrun {}", path.string(), MODELRUN_VERSION);
  return *driver;
}

const Plugin& plugin() {
  static const Plugin& opened = *new Plugin([]() -> Plugin {
    is_open = true;
    try {
      Driver& driver = load_driver();
      return {&driver, driver.device_count(), ""};
    } catch (const Error& error) {
      return {.failure = error.what()};
    }
  }());
  return opened;
}

}  // namespace

Driver& driver_for(int index) {
  // A package never causes a library to be opened.
  MODELRUN_CHECK(is_open || current_context().options == nullptr,
                 "cannot use cuda:{} in a module that is on the CPU: move the module with to()", index);
  const Plugin& opened = plugin();
  MODELRUN_CHECK(opened.driver != nullptr, "cannot use cuda:{}: {}", index, opened.failure);
  MODELRUN_CHECK(index >= 0 && index < opened.device_count, "cannot use cuda:{}: the last GPU is cuda:{}", index,
                 opened.device_count - 1);
  return *opened.driver;
}

}  // namespace modelrun::gpu

int modelrun::device_count() { return gpu::plugin().device_count; }
