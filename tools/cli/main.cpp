#include <modelrun/plugin.h>

#include <csignal>

#include "commands/commands.h"
#include "display/terminal.h"

namespace modelrun::cli {
namespace {

constexpr int kBadModelOrInput = 1;
constexpr int kBadUsage = 2;

void execute(const Options& options) {
  route_model_prints(options.json);
  for (const std::string& library : options.operator_libraries) load_ops(library);
  switch (options.command) {
    case Command::Run:
      return run_command(options);
    case Command::Inspect:
      return inspect_command(options);
    case Command::Verify:
      return verify_command(options);
    case Command::Bench:
      return bench_command(options);
    case Command::Ops:
      return ops_command(options);
    case Command::Ir:
      return ir_command(options);
    case Command::Pack:
      return pack_command(options);
  }
}

}  // namespace
}  // namespace modelrun::cli

int main(int argc, char** argv) {
  using namespace modelrun::cli;
  // Passing the limit on file size is then an error like a full disk, which leaves no temporary file behind.
  std::signal(SIGXFSZ, SIG_IGN);
  start_logging();
  try {
    if (const std::optional<Options> options = parse_command_line(argc, argv)) execute(*options);
    return 0;
  } catch (const UsageError& error) {
    log_error(fmt::format("{}\nRun 'modelrun --help' for usage.", error.what()));
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    log_error("out of memory");
  } catch (const std::exception& error) {
    log_error(error.what());
  }
  return kBadModelOrInput;
}
