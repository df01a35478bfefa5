#pragma once

#include <modelrun/c_api.h>
#include <modelrun/module.h>

#include <stdexcept>

#include "core/base/function_ref.h"

struct modelrun_module {
  modelrun::Module module;
};

struct modelrun_value {
  modelrun::Value value;
};

/// What every function of the C API does on the way in and out.
namespace modelrun::c_api {

class NullArgument : public std::invalid_argument {
 public:
  explicit NullArgument(const char* name) : std::invalid_argument(std::string(name) + " must not be null") {}
};

/// Runs `work`, and turns whatever it throws into a status and this thread's message.
modelrun_status guarded(FunctionRef<void()> work) noexcept;

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw NullArgument(name);
  return pointer;
}

/// An array, which may be null if it is empty.
template <class T>
std::span<T> required(T* first, size_t count, const char* name) {
  return {count == 0 ? first : required(first, name), count};
}

/// Clears `output` now, and leaves the result of `make` there if that succeeds.
template <class T, class Make>
modelrun_status produce(T* output, const Make& make) noexcept {
  if (output != nullptr) *output = {};
  return guarded([&] {
    T& target = *required(output, "the output");
    target = make();
  });
}

/// produce() for a new handle to the Value that `make` returns.
modelrun_status produce_value(modelrun_value** output, FunctionRef<Value()> make) noexcept;

/// New containers, around what `replace` gives for each tensor. Objects stay themselves.
Value replace_tensors(const Value& value, FunctionRef<Value(const Value&)> replace);
/// For whatever goes into or comes out of a module's state.
Value deep_copy(const Value& value);

inline const Value& value_of(const modelrun_value* handle) { return required(handle, "value")->value; }

}  // namespace modelrun::c_api
