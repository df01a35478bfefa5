#pragma once

#include "runtime/module/program.h"

namespace modelrun {

/// The module whose code is running on a thread. None of it is owned.
struct Environment {
  const Program* program;
  List* constants;
  /// For naming submodules in messages. May be null.
  Object* root;
};

/// Null outside an EnvironmentScope.
const Environment* current_environment();

class EnvironmentScope {
 public:
  explicit EnvironmentScope(const Environment& environment);
  EnvironmentScope(const EnvironmentScope&) = delete;
  EnvironmentScope& operator=(const EnvironmentScope&) = delete;
  ~EnvironmentScope();

 private:
  Environment environment_;
  const Environment* previous_;
};

/// Runs `code` in the current environment. Whatever goes wrong comes out as an Error that says where.
Value interpret(const Code& code, std::span<const Value> arguments);

}  // namespace modelrun
