#pragma once

#include "loader/torchscript/compiler/arguments.h"

namespace modelrun::torchscript {

/// A call of an operator by its name alone, as an archive's code makes them.
struct OperatorCall {
  /// "aten::add".
  std::string name;
  Arguments arguments;
  /// How many results the code takes, which is all that it tells about an operator that is not registered.
  size_t result_count = 1;
  /// Emits whether the module that makes the call is in training mode.
  std::function<ir::Variable*()> in_training;
};

/// Emits the call and returns its results. An operator that is not registered becomes a node of that name, whose
/// results are of type Any. Throws if it is registered and no overload fits.
Variables emit_operator(GraphBuilder& builder, const OperatorCall& call);

/// For a call with one result that the compiler itself makes.
ir::Variable* emit_operator(GraphBuilder& builder, std::string name, Variables arguments);

/// Emits a call whose meaning was another when the archive was written. Null if it has not changed.
ir::Variable* emit_old_meaning(GraphBuilder& builder, const OperatorCall& call);

/// nn.TransformerEncoder packs a padded batch into a nested tensor, and unpacks it with zeros for the padding.
/// This makes it keep the batch and its mask, and zero the padding itself.
void replace_nested_tensors(GraphBuilder& builder);
bool is_nested_tensor_operator(std::string_view name);

}  // namespace modelrun::torchscript
