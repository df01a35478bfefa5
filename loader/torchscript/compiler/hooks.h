#pragma once

#include "loader/torchscript/compiler/definitions.h"

/// The top module's forward hooks. TorchScript compiles a submodule's hooks into its callers, but leaves these to
/// Python.
namespace modelrun::torchscript {

/// What the top module's own `forward` is called once a hooked one takes its name.
inline constexpr std::string_view kPlainForward = "_forward_without_hooks";

/// Renames the compiled `forward` of `top`, and adds one that calls it between the hooks.
void add_hooked_forward(Definitions& definitions, ClassDefinition& top);

}  // namespace modelrun::torchscript
