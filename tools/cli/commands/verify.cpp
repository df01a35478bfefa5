#include <modelrun/files.h>
#include <modelrun/module.h>

#include "commands/commands.h"
#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {

void verify_command(const Options& options) {
  std::vector<MissingOperator> missing;
  try {
    load(options.file);
    missing = find_missing_operators(read_package(options.file));
    verify_weights(options.file);
  } catch (const Error& error) {
    if (options.json) print_json(Value::dict({{"file", options.file}, {"ok", false}, {"error", error.what()}}));
    throw;
  }
  if (options.json) {
    Value report = Value::dict({{"file", options.file}, {"ok", true}});
    ValueList names;
    for (const MissingOperator& each : missing) names.emplace_back(each.name);
    if (!names.empty()) report.to_dict().set("missing_operators", Value::list(std::move(names)));
    return print_json(report);
  }
  print_line("{}: OK", options.file);
  if (!missing.empty()) print_line("A call that reaches one of these missing operators fails:");
  for (const MissingOperator& each : missing) {
    const bool has_line = each.location && !each.location->file.empty();
    print_line("  {}{}{}{}", each.name,
               has_line ? fmt::format(" at {}:{}", each.location->file, each.location->line) : "",
               each.reason.empty() ? "" : ": ", each.reason);
  }
}

}  // namespace modelrun::cli
