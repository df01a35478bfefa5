#include "commands/batching.h"
#include "commands/commands.h"
#include "commands/comparison.h"
#include "commands/profiler.h"
#include "display/array_text.h"
#include "display/labels.h"
#include "display/ranking.h"
#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {
namespace {

constexpr int64_t kDefaultTop = 5;

/// So that a long run does not end in a mistyped folder.
void check_folder_exists(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code ignored;
  if (!folder.empty() && !std::filesystem::is_directory(folder, ignored)) {
    fail("cannot write '{}': there is no folder '{}'", path, folder.string());
  }
}

NamedArrays as_arrays(const std::vector<Leaf>& outputs) {
  NamedArrays arrays;
  for (const auto& [name, value] : outputs) {
    if (value.is_none() || (!value.is_list() && is_container(value))) continue;  // None, or an empty tuple or dict.
    const std::optional<Tensor> tensor = value.is_tensor() ? value.to_tensor() : tensor_from_numbers(value);
    if (!tensor) {
      fail("output '{}' is a {}, which is not an array; --json can give it", name, Type::of(value).python_str());
    }
    arrays.emplace_back(name, *tensor);
  }
  return arrays;
}

void save(const NamedArrays& arrays, const std::string& path) {
  if (path.ends_with(".npz")) return write_npz(arrays, path);
  if (arrays.size() == 1) return write_npy(arrays[0].second, path);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : arrays) names.push_back(name);
  fail("an .npy holds one array, but the model gave {} ({}); name an .npz instead", arrays.size(), join(names));
}

void print_outputs(const std::vector<Leaf>& outputs) {
  for (const auto& [name, value] : outputs) {
    if (value.is_tensor()) {
      const Tensor& tensor = value.to_tensor();
      print_line("{}: {} {}", name, dtype_name(tensor.dtype()), tensor.sizes().str());
      print(format_array(tensor) + '\n');
    } else {
      print_line("{}: {}", name, value.repr());
    }
  }
}

/// All that one run has to say. Each part is absent unless the options ask for it.
struct Findings {
  std::optional<Value> result;
  std::optional<Ranking> ranking;
  std::vector<Comparison> comparisons;
  const Profiler* profiler = nullptr;

  void print_text() const {
    if (result) print_outputs(leaves_of(*result));
    if (ranking) ranking->print_text();
    for (const Comparison& comparison : comparisons) {
      if (comparison.matches) print_line("{} {}", comparison.output, comparison.verdict);
    }
    if (profiler != nullptr) print(profiler->summary());
  }

  void print_report() const {
    Value report = Value::dict();
    if (result) report.to_dict().set("result", *result);
    ValueList rows;
    for (const Comparison& comparison : comparisons) {
      rows.push_back(Value::dict({{"output", comparison.output},
                                  {"matches", comparison.matches},
                                  {"largest_difference", comparison.largest_difference},
                                  {"verdict", comparison.verdict}}));
    }
    if (!rows.empty()) report.to_dict().set("comparisons", Value::list(std::move(rows)));
    if (profiler != nullptr) report.to_dict().set("profile", profiler->report());
    if (!ranking) return print_json(report);
    print(R"({"top": )");
    ranking->print_json();
    print((report.to_dict().size() > 0 ? ", " : "") + to_json(report).substr(1) + '\n');
  }

  void fail_on_mismatch() const {
    std::vector<std::string> lines;
    for (const Comparison& comparison : comparisons) {
      if (!comparison.matches) lines.push_back(printable(comparison.output) + " " + comparison.verdict);
    }
    if (!lines.empty()) throw Error(join(lines, "\n"));
  }
};

}  // namespace

void run_command(const Options& options) {
  check_folder_exists(options.output);
  check_folder_exists(options.profile);
  Session session(options);
  ArgumentCollector arguments(session.module(), session.method(), options);
  const bool ranks = options.top || !options.labels.empty();
  const auto labels = ranks ? find_labels(options.labels, session.module()) : std::vector<std::string>();
  const NamedArrays references = options.expect.empty() ? NamedArrays() : read_references(options.expect);

  Profiler profiler;
  if (!options.profile.empty()) session.observe(profiler);
  const Value result =
      options.batch_size ? call_in_batches(session, arguments, *options.batch_size) : session.call(arguments.finish());
  const std::vector<Leaf> outputs = leaves_of(result);

  Findings findings;
  if (!ranks && references.empty() && options.output.empty()) findings.result.emplace(result);
  if (ranks) findings.ranking.emplace(outputs, options.top.value_or(kDefaultTop), labels);
  if (!references.empty()) {
    const Tolerance tolerance = {.relative = options.relative_tolerance, .absolute = options.absolute_tolerance};
    findings.comparisons = compare_outputs(as_arrays(outputs), references, tolerance);
  }
  if (!options.output.empty()) save(as_arrays(outputs), options.output);
  if (!options.profile.empty()) {
    profiler.write_trace(options.profile);
    findings.profiler = &profiler;
  }

  if (options.json) {
    findings.print_report();
  } else {
    findings.print_text();
  }
  findings.fail_on_mismatch();
}

}  // namespace modelrun::cli
