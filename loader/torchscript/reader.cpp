#include "loader/torchscript/reader.h"

#include <modelrun/grad_mode.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/hooks.h"
#include "loader/torchscript/compiler/quantized.h"
#include "loader/torchscript/limits.h"
#include "loader/torchscript/pickle/objects.h"
#include "runtime/passes/rewriter.h"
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

void count_calls(const Function& caller, int step, std::map<std::string, int64_t>& calls) {
  for_each_node(caller.graph.body(), [&](const ir::Node* node) {
    const NodeAttribute* name = node->find_attribute("name");
    if (node->kind == ir::kinds::kCallMethod)
      calls[node->inputs[0]->type.name() + "." + name->value.to_string()] += step;
    if (node->kind == ir::kinds::kConstant && name != nullptr) calls[name->value.to_string()] += step;
  });
}

/// Removes the functions that only make or restore objects, once nothing calls them. What they assign would otherwise
/// count as state, which is never a constant to the optimiser. In this order, each kind calls only those after it.
void drop_initializers(Definitions& definitions) {
  auto& functions = definitions.package().functions;
  std::map<std::string, int64_t> calls;
  for (const auto& [name, function] : functions) count_calls(*function, 1, calls);
  for (const std::string_view ending :
       {kSetState, {".set_weight_bias"}, {".linear_prepack_fp16"}, {".linear_prepack"}, {".__init__"}}) {
    std::erase_if(functions, [&](const auto& entry) {
      const auto& [name, function] = entry;
      if (!name.ends_with(ending) || calls[name] > 0) return false;
      ClassDefinition* owner = definitions.find_class(name.substr(0, name.size() - ending.size()));
      if (owner != nullptr && owner->layout) {
        // A model may have a method of this name too.
        if (ending == ".set_weight_bias" && !owner->slots.contains("_packed_params")) return false;
        std::erase(owner->layout->methods, ending.substr(1));
      }
      count_calls(*function, -1, calls);
      return true;
    });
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
  // Those were quantized for a phone's kernels, whose rounding is not the one that we are held to.
  const auto is_quantized = [](const auto& each) { return each->name.starts_with(kQuantizedModule); };
  MODELRUN_CHECK(!top.slots.contains("mobile_optimized") || std::ranges::none_of(package.classes, is_quantized),
                 "it is quantized and mobile-optimised: use the model as it was before optimize_for_mobile()");
  top.has_hooked_forward = top.methods.contains("forward") && !(top.pre_hooks.empty() && top.hooks.empty());
  while (FunctionDefinition* function = definitions.take_pending())
    package.functions[function->name] =
        std::make_shared<const Function>(FunctionCompiler(definitions, *function).compile());
  if (top.has_hooked_forward) add_hooked_forward(definitions, top);

  run_setstate(package, objects, archive.size());
  objects.check_objects();
  drop_initializers(definitions);
  return package;
}

}  // namespace modelrun::torchscript
