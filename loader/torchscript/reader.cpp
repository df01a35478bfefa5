#include "loader/torchscript/reader.h"

#include <modelrun/grad_mode.h>

#include "core/base/check.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/hooks.h"
#include "loader/torchscript/limits.h"
#include "loader/torchscript/pickle/objects.h"
#include "runtime/vm/interpreter.h"

namespace modelrun::torchscript {
namespace {

constexpr std::string_view kSetState = ".__setstate__";

void run_setstate(const Package& package, const ObjectReader& objects, uint64_t file_bytes) {
  if (objects.pending_states().empty()) return;
  verify_package(package);
  const auto program = std::make_shared<Program>(package);
  const Ref<List> constants = make_ref<List>(ValueList(package.constants.begin(), package.constants.end()));
  const CallOptions options{.timeout = kSetStateTime, .memory_limit = max_setstate_bytes(file_bytes)};
  const ContextScope context({.options = &options, .deadline = std::chrono::steady_clock::now() + kSetStateTime});
  const MemoryLimitScope memory(*options.memory_limit);
  const NoGradGuard no_grad;
  const EnvironmentScope environment({program.get(), constants.get(), nullptr});
  for (const auto& [object, state] : objects.pending_states()) {
    try {
      check_interrupt();
      interpret(program->routine(object->type->name + std::string(kSetState)).code(), std::array{Value(object), state});
    } catch (const Error& error) {
      fail("in the __setstate__ of '{}': {}", object->type->name, error.what());
    }
  }
}

}  // namespace

Package read_package(Archive& archive) {
  Package package;
  Definitions definitions(archive, read_file_version(archive), package);
  ObjectReader objects(archive, definitions);
  objects.read_constants();
  package.root = objects.read_module();
  package.metadata = read_extra_files(archive);

  ClassDefinition& top = *definitions.find_class(package.root->type->name);
  top.has_hooked_forward = top.methods.contains("forward") && !(top.pre_hooks.empty() && top.hooks.empty());
  while (FunctionDefinition* function = definitions.take_pending())
    package.functions[function->name] =
        std::make_shared<const Function>(FunctionCompiler(definitions, *function).compile());
  if (top.has_hooked_forward) add_hooked_forward(definitions, top);

  run_setstate(package, objects, archive.size());
  objects.check_objects();
  // What these assign would otherwise count as state for good.
  std::erase_if(package.functions, [](const auto& entry) { return entry.first.ends_with(kSetState); });
  return package;
}

}  // namespace modelrun::torchscript
