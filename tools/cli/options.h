#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace modelrun::cli {

/// A command line that is wrong whatever the files hold. It exits with 2, and any other failure with 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Command : uint8_t { Run, Inspect, Verify, Bench, Ops, Ir, Pack };

/// What the flags of all the commands say. An empty string is a flag that was not given.
struct Options {
  Command command = Command::Run;
  std::string file;
  std::string method;
  std::string output;
  bool json = false;

  // Loading.
  std::vector<std::string> operator_libraries;
  std::string device;
  std::string dtype;
  int threads = 0;
  bool eval = false;
  bool no_optimize = false;
  std::string precision = "highest";

  // Calling.
  std::vector<std::string> inputs;
  std::vector<std::string> arguments;
  std::optional<double> timeout;
  std::optional<uint64_t> memory_limit;
  std::string profile;

  // run
  std::optional<int64_t> batch_size;
  std::optional<int64_t> top;
  std::string labels;
  std::string expect;
  double relative_tolerance = 1e-4;
  double absolute_tolerance = 1e-5;

  // bench
  std::vector<std::string> sizes;
  int warmup = 3;
  std::optional<int> runs;
  double seconds = 2;
  bool each_precision = false;

  // inspect
  std::optional<int> depth;
  bool dot = false;
  std::string graph;

  // ir
  bool optimized = false;

  // ops
  std::string pattern;

  std::string method_name() const { return method.empty() ? "forward" : method; }
};

/// Empty if the command line asked for the help or the version, which has then been printed.
std::optional<Options> parse_command_line(int argc, char** argv);

}  // namespace modelrun::cli
