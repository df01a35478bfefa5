#include <modelrun/files.h>
#include <modelrun/module.h>

#include "commands/commands.h"
#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {

void verify_command(const Options& options) {
  try {
    load(options.file);
    verify_weights(options.file);
  } catch (const Error& error) {
    if (options.json) print_json(Value::dict({{"file", options.file}, {"ok", false}, {"error", error.what()}}));
    throw;
  }
  if (options.json) return print_json(Value::dict({{"file", options.file}, {"ok", true}}));
  print_line("{}: OK", options.file);
}

}  // namespace modelrun::cli
