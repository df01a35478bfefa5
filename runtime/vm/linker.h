#pragma once

#include <modelrun/ir.h>
#include <modelrun/operator.h>

namespace modelrun {

/// Whether the runtime itself gives the node its meaning, rather than an operator.
bool is_structural(const ir::Node& node);

/// `[reason=...]`. Stands where a front end met something that it could not compile. No operator has this name.
inline constexpr std::string_view kUnsupported = "modelrun::unsupported";

/// How far a value of one type is from what is declared, as overloads are ranked. Empty if kernels do not take it.
std::optional<int> passing_cost(const Type& actual, const Argument& declared);

/// The overload that a stored node calls: the one it names if that fits, and otherwise the one whose arguments are
/// closest to the types of its inputs. Null if none fits.
const Operator* resolve_operator(const ir::Node& node);

/// For a node that resolve_operator() finds nothing for: why not. Empty if nothing of its name is registered.
std::string why_unresolved(const ir::Node& node);
/// What to do about a missing operator, after a line break. Empty if there is nothing to do.
std::string_view advice_on_missing(std::string_view name);

/// A copy of a verified graph in which every node names its exact overload and passes every argument, and every
/// literal that could be changed in place is copied before use. A node whose operator is missing raises instead.
ir::Graph link_graph(const ir::Graph& stored);

/// The operator of a node in a linked graph. Null for a structural node.
const Operator* operator_of(const ir::Node& node);

/// What Call::site() gives the node's kernel.
Site site_of(const ir::Node& node);

}  // namespace modelrun
