#include <modelrun/gradient_coverage.h>

#include "commands/commands.h"
#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {

void ops_command(const Options& options) {
  ValueList rows;
  std::string lines;
  std::vector<std::string> short_names;
  for (const Operator* op : all_operators()) {
    const Schema& schema = op->schema();
    short_names.push_back(schema.name.substr(schema.name.rfind(':') + 1));
    if (schema.full_name().find(options.pattern) == std::string::npos) continue;
    lines += printable(schema.str()) + '\n';
    rows.push_back(Value::dict({{"name", schema.full_name()},
                                {"schema", schema.str()},
                                {"built_in", op->is_built_in()},
                                {"has_gradient", has_gradient(*op)}}));
  }
  if (rows.empty()) {
    fail("no operator's name contains '{}'{}", options.pattern, did_you_mean(options.pattern, short_names));
  }
  if (options.json) return print_json(Value::list(std::move(rows)));
  print(lines);
}

}  // namespace modelrun::cli
