#pragma once

#include <modelrun/containers.h>
#include <modelrun/operator.h>

#include <algorithm>
#include <array>

#include "core/base/family.h"

namespace modelrun {

/// For an operator that reaches memory only through other operators or a backend.
inline constexpr OperatorOptions kAnyDevice{.any_device = true};
constexpr OperatorOptions any_device(Trait traits) { return {.any_device = true, .traits = traits}; }

/// A family of built-in operators, whose registrations run when the registry is first used.
struct BuiltinFamily {
  explicit BuiltinFamily(void (*function)()) noexcept;

  void (*register_operators)();
  const BuiltinFamily* next;
};

/// Opens the block in which a source file calls register_op().
#define MODELRUN_BUILTIN_OPERATORS() MODELRUN_FAMILY(::modelrun::BuiltinFamily)

template <size_t N>
struct OperatorName {
  consteval OperatorName(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N]{};
};

/// Calls another operator, looked up once: invoke<"aten::add.Tensor">(a, b).to_tensor().
template <OperatorName Name, class... Args>
Value invoke(const Args&... args) {
  static const Operator& op = get_operator(Name.text);
  const std::array<Value, sizeof...(Args)> arguments{Value(args)...};
  return op(arguments);
}

/// invoke() for an operator that returns one tensor.
template <OperatorName Name, class... Args>
Tensor op(const Args&... args) {
  return invoke<Name>(args...).to_tensor();
}

}  // namespace modelrun
