#pragma once

#include <modelrun/ir.h>

namespace modelrun::cli {

/// The graph in Graphviz's language. Constants and attributes appear inside the nodes that use them.
std::string to_dot(const ir::Graph& graph);

/// Writes `dot` itself to a .dot or .gv, and has Graphviz render it in any other format that `path` ends in.
void draw(const std::string& dot, const std::string& path);

}  // namespace modelrun::cli
