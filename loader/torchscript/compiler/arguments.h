#pragma once

#include "loader/torchscript/compiler/graph_builder.h"

/// Matching a call's arguments to a declaration, with the conversions that TorchScript makes unasked.
namespace modelrun::torchscript {

struct Arguments {
  Variables positional;
  std::vector<std::pair<std::string_view, ir::Variable*>> keywords;
};

/// One for each declared argument, null where its default applies, and then the variadic ones.
/// Empty if the counts or the names do not fit. Types are not looked at.
std::optional<Variables> match_arguments(const Schema& schema, const Arguments& arguments);

/// Fills in the defaults of what match_arguments() gave, and converts the rest.
Variables pass_arguments(GraphBuilder& builder, const Schema& schema, Variables matched);

/// Whether convert() can make a `wanted` of a value that the runtime would not take as it is.
bool has_implicit_conversion(const ir::Variable& value, const Type& wanted);

/// A value that may be used as `wanted`. Throws if there is no way to make one.
ir::Variable* convert(GraphBuilder& builder, ir::Variable* value, const Type& wanted);

/// "(Tensor, int, alpha=float)".
std::string describe(const Arguments& arguments);

}  // namespace modelrun::torchscript
