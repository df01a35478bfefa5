// The C API's functions on modules.

#include <modelrun/plugin.h>

#include "core/base/check.h"
#include "interop/c_boundary.h"
#include "runtime/module/stored_values.h"

using namespace modelrun;
using namespace modelrun::c_api;

namespace {

template <class Handle>
auto& module_of(Handle* handle) {
  return required(handle, "module")->module;
}

/// Copies those tensors of a result that the module or an argument can still reach.
Value unshared(Value result) {
  // Once the containers are new, a tensor in one that the module holds has a second owner.
  if (!result.is_tensor()) result = copy_containers(result);
  return replace_tensors(result, [](const Value& tensor) {
    const bool is_alone = tensor.identity()->is_unique() && tensor.to_tensor().storage()->is_unique();
    return is_alone ? tensor : Value(tensor.to_tensor().clone());
  });
}

Value call(const Module& module, const char* method, std::span<const modelrun_argument> arguments,
           const modelrun_call_options& limits) {
  std::vector<Value> positional;
  Kwargs keywords;
  for (const modelrun_argument& argument : arguments) {
    // A method may append to a list that it is given, which another thread may be reading.
    Value value = copy_containers(value_of(argument.value));
    if (argument.name == nullptr) {
      positional.push_back(std::move(value));
    } else {
      keywords.emplace_back(argument.name, std::move(value));
    }
  }
  CallOptions options;
  if (limits.timeout_seconds != 0) options.timeout = std::chrono::duration<double>(limits.timeout_seconds);
  if (limits.memory_limit != 0) options.memory_limit = limits.memory_limit;
  return module.run_method(method, positional, keywords, options);
}

LoadOptions load_options(const modelrun_load_options* options) {
  if (options == nullptr) return {};
  MODELRUN_CHECK(options->precision >= MODELRUN_PRECISION_HIGHEST && options->precision <= MODELRUN_PRECISION_MEDIUM,
                 "{} is not a modelrun_precision", options->precision);
  return {.threads = options->threads,
          .optimize = !options->no_optimize,
          .precision = static_cast<Precision>(options->precision)};
}

}  // namespace

const char* modelrun_version() { return MODELRUN_VERSION; }

modelrun_status modelrun_load_ops(const char* library) {
  return guarded([&] { load_ops(required(library, "library")); });
}

modelrun_status modelrun_load(const char* path, const modelrun_load_options* options, modelrun_module** module) {
  return produce(module, [&] { return new modelrun_module{load(required(path, "path"), load_options(options))}; });
}

modelrun_status modelrun_load_bytes(const void* contents, size_t size, const modelrun_load_options* options,
                                    modelrun_module** module) {
  return produce(module, [&] {
    const std::span bytes = required(static_cast<const std::byte*>(contents), size, "contents");
    return new modelrun_module{load(bytes, load_options(options))};
  });
}

modelrun_status modelrun_module_save(const modelrun_module* module, const char* path) {
  return guarded([&] { module_of(module).save(required(path, "path")); });
}

void modelrun_module_free(modelrun_module* module) { delete module; }

modelrun_status modelrun_module_clone(const modelrun_module* module, modelrun_module** clone) {
  return produce(clone, [&] { return new modelrun_module{module_of(module).clone()}; });
}

modelrun_status modelrun_module_call(modelrun_module* module, const char* method, const modelrun_argument* arguments,
                                     size_t count, const modelrun_call_options* options, modelrun_value** result) {
  return produce_value(result, [&] {
    return unshared(call(module_of(module), required(method, "method"), required(arguments, count, "arguments"),
                         options != nullptr ? *options : modelrun_call_options{}));
  });
}

modelrun_status modelrun_module_eval(modelrun_module* module) {
  return guarded([&] { module_of(module).eval(); });
}

modelrun_status modelrun_module_reset_state(modelrun_module* module) {
  return guarded([&] { module_of(module).reset_state(); });
}

modelrun_status modelrun_module_to_dtype(modelrun_module* module, const char* dtype) {
  return guarded([&] { module_of(module).to(parse_dtype(required(dtype, "dtype"))); });
}

modelrun_status modelrun_module_to_device(modelrun_module* module, const char* device) {
  return guarded([&] { module_of(module).to(Device(required(device, "device"))); });
}

modelrun_status modelrun_module_methods(const modelrun_module* module, modelrun_value** methods) {
  return produce_value(methods, [&] {
    const Module& self = module_of(module);
    Value schemas = Value::dict();
    for (const std::string& name : self.method_names()) schemas.to_dict().set(name, self.method(name).schema.str());
    return schemas;
  });
}

modelrun_status modelrun_module_metadata(const modelrun_module* module, modelrun_value** metadata) {
  return produce_value(metadata, [&] {
    const auto& notes = module_of(module).metadata();
    return Value::dict({notes.begin(), notes.end()});
  });
}

modelrun_status modelrun_module_parameter_names(const modelrun_module* module, modelrun_value** names) {
  return produce_value(names, [&] {
    ValueList paths;
    for (const auto& [path, tensor] : module_of(module).named_parameters()) paths.emplace_back(path);
    return Value::list(std::move(paths));
  });
}

modelrun_status modelrun_module_get(const modelrun_module* module, const char* path, modelrun_value** value) {
  return produce_value(value, [&] { return deep_copy(module_of(module).attr(required(path, "path"))); });
}

modelrun_status modelrun_module_set(modelrun_module* module, const char* path, const modelrun_value* value) {
  return guarded([&] { module_of(module).set_attr(required(path, "path"), deep_copy(value_of(value))); });
}
