#pragma once

#include <modelrun/ir.h>
#include <modelrun/operator.h>

namespace modelrun {

/// Whether the runtime itself gives the node its meaning, rather than an operator.
bool is_structural(const ir::Node& node);

/// The overload that a stored node calls: the one it names if that fits, and otherwise the one whose arguments are
/// closest to the types of its inputs. Null if none fits.
const Operator* resolve_operator(const ir::Node& node);

/// A copy of a verified graph in which every node names its exact overload and passes every argument, and every
/// literal that could be changed in place is copied before use. Throws if an operator is missing.
ir::Graph link_graph(const ir::Graph& stored);

/// The operator of a node in a linked graph. Null for a structural node.
const Operator* operator_of(const ir::Node& node);

/// What Call::site() gives the node's kernel.
Site site_of(const ir::Node& node);

}  // namespace modelrun
