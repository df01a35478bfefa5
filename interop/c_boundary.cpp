#include "interop/c_boundary.h"

#include <modelrun/error.h>

#include "runtime/module/stored_values.h"

namespace modelrun::c_api {
namespace {

constexpr const char* kOutOfMemory = "out of memory";

thread_local std::string kept_message;
constinit thread_local const char* last_message = "";

modelrun_status report(modelrun_status status, const char* message) noexcept {
  try {
    last_message = kept_message.assign(message).c_str();
  } catch (const std::bad_alloc&) {
    last_message = kOutOfMemory;
  }
  return status;
}

/// A device reaches C as its name.
modelrun_value* new_handle(const Value& value) {
  return new modelrun_value{value.is_device() ? Value(value.to_device().str()) : value};
}

}  // namespace

modelrun_status guarded(FunctionRef<void()> work) noexcept {
  try {
    work();
    return MODELRUN_OK;
  } catch (const Error& error) {
    return report(MODELRUN_FAILED, error.what());
  } catch (const std::bad_alloc&) {
    return report(MODELRUN_FAILED, kOutOfMemory);
  } catch (const NullArgument& error) {
    return report(MODELRUN_NULL_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return report(MODELRUN_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(MODELRUN_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

modelrun_status produce_value(modelrun_value** output, FunctionRef<Value()> make) noexcept {
  return produce(output, [&] { return new_handle(make()); });
}

Value replace_tensors(const Value& value, FunctionRef<Value(const Value&)> replace) {
  const auto substitute = [&](const Value& part) -> std::optional<Value> {
    if (part.is_object()) return part;
    if (part.is_tensor()) return replace(part);
    return std::nullopt;
  };
  return ValueCopier(substitute).copy(value);
}

Value deep_copy(const Value& value) {
  return replace_tensors(value, [](const Value& tensor) -> Value { return tensor.to_tensor().clone(); });
}

}  // namespace modelrun::c_api

const char* modelrun_last_error() { return modelrun::c_api::last_message; }
