#pragma once

#include <modelrun/operator.h>

#include "loader/torchscript/compiler/arguments.h"

namespace modelrun::torchscript {

struct Overload {
  const Operator* op = nullptr;
  /// As match_arguments() gives them.
  Variables matched;
};

/// The overload of `name` that takes the arguments with the least conversion. Its `op` is null if none does.
Overload choose_overload(std::string_view name, const Arguments& arguments);

/// Emits the call, with the result types that TorchScript would give it.
ir::Node* emit_overload(GraphBuilder& builder, Overload overload);

}  // namespace modelrun::torchscript
