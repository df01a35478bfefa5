#include <modelrun/module.h>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "loader/link_check.h"
#include "runtime/module/instance.h"
#include "runtime/vm/failure.h"

namespace modelrun {

Module load(const std::filesystem::path& path, const LoadOptions& options) {
  return translate_exceptions([&] {
    Package package = read_package(path);
    try {
      return load(std::move(package), options);
    } catch (const Error& error) {
      fail("cannot load '{}': {}", path.string(), error.what());
    }
  });
}

Module load(Package package, const LoadOptions& options) {
  check_thread_count(options.threads);
  return translate_exceptions([&] {
    verify_package(package);
    check_operators(package);
    const Ref<Object> root = package.root;
    return Module(std::make_shared<Instance>(std::move(package), options), root);
  });
}

}  // namespace modelrun
