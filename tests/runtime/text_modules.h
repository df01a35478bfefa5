#pragma once

#include <modelrun/modelrun.h>

#include <map>
#include <string>

namespace modelrun::testing {

using Attributes = std::vector<std::pair<std::string, Value>>;

/// A function whose schema follows its graph.
std::shared_ptr<const Function> function_of(const std::string& name, ir::Graph graph);

/// One module of the class `test.M`, whose tensors are parameters. Each method's text takes `%self : test.M` first.
Package package_of_graphs(const std::map<std::string, std::string>& methods, const Attributes& attributes = {});

/// Loads a package whose one method is `forward`.
Module module_of(const std::string& forward, const Attributes& attributes = {}, const LoadOptions& options = {});

}  // namespace modelrun::testing
