#include "commands/programs.h"

#include "commands/session.h"
#include "display/text.h"

namespace modelrun::cli {

ir::Graph read_text_graph(const std::string& path) {
  const std::string text = read_text(path);
  try {
    return ir::parse(text);
  } catch (const Error& error) {
    fail("cannot parse '{}': {}", path, error.what());
  }
}

Package read_verified_package(const std::string& path) {
  Package package = read_package(path);
  try {
    verify_package(package);
  } catch (const Error& error) {
    fail("cannot load '{}': {}", path, error.what());
  }
  return package;
}

const Function& find_method(const Package& package, const std::string& name) {
  const Class& top = *package.root->type;
  check_method_exists(name, top.methods);
  return *package.functions.at(top.name + "." + name);
}

}  // namespace modelrun::cli
