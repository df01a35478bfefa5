#include <modelrun/module.h>

#include "commands/commands.h"
#include "commands/programs.h"
#include "commands/session.h"
#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {
namespace {

/// A package is a zip archive, and no graph begins as those do.
bool is_text_graph(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return true;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  return file == nullptr || std::fgetc(file.get()) != 'P' || std::fgetc(file.get()) != 'K';
}

/// Each graph's text, by name.
Value find_graphs(const Options& options) {
  if (is_text_graph(options.file)) {
    if (options.optimized || !options.method.empty()) fail("--method and --optimized need a package, not a text graph");
    return Value::dict({{"graph", ir::print(read_text_graph(options.file))}});
  }
  const std::string method = options.method_name();
  if (options.optimized) {
    return Value::dict({{method, ir::print(Session(options).module().optimized_graph(method))}});
  }
  const Package package = read_verified_package(options.file);
  if (!options.method.empty()) return Value::dict({{method, ir::print(find_method(package, method).graph)}});
  Value graphs = Value::dict();
  for (const auto& [name, function] : package.functions) graphs.to_dict().set(name, ir::print(function->graph));
  return graphs;
}

}  // namespace

void ir_command(const Options& options) {
  const Value graphs = find_graphs(options);
  if (options.json) return print_json(graphs);
  const char* separator = "";
  for (const auto& [name, text] : graphs.to_dict().entries()) {
    print(std::exchange(separator, "\n"));
    if (graphs.to_dict().size() > 1) print_line("# {}", name.to_string());
    print(printable_lines(text.to_string()));
  }
}

}  // namespace modelrun::cli
