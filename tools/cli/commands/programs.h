#pragma once

#include <modelrun/package.h>

/// For the commands that look at a program without linking it, and so work when operators are missing.
namespace modelrun::cli {

/// Parses without verifying.
ir::Graph read_text_graph(const std::string& path);

Package read_verified_package(const std::string& path);

/// A method of the top module. Throws, with a suggestion, if there is none of that name.
const Function& find_method(const Package& package, const std::string& name);

}  // namespace modelrun::cli
