#include <modelrun/random.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "commands/commands.h"
#include "commands/profiler.h"
#include "commands/session.h"
#include "display/terminal.h"
#include "io/argument_types.h"
#include "io/json.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// A value for each of the method's symbols: what --size says, or else the least that is not empty.
std::vector<int64_t> choose_symbols(const Function& method, const std::vector<std::string>& assignments) {
  std::vector<std::string> names;
  std::vector<int64_t> values;
  for (const SizeSymbol& symbol : method.symbols) {
    names.push_back(symbol.name);
    values.push_back(std::min(std::max<int64_t>(symbol.min, 1), symbol.max));
  }
  for (const std::string& assignment : assignments) {
    const std::string name = assignment.substr(0, assignment.find('='));
    const std::optional<int64_t> value = parse_integer(assignment.substr(name.size() + 1));
    if (!value || *value < 0) throw UsageError(fmt::format("--size: expected NAME=N, not '{}'", assignment));
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      fail("{}() has no dynamic size '{}' (it has {}){}", method.schema.name, name,
           names.empty() ? "none" : join(names), did_you_mean(name, names));
    }
    values[found - names.begin()] = *value;
  }
  return values;
}

int64_t evaluate(const SizeRule& rule, const std::vector<int64_t>& symbols) {
  int64_t size = 0;
  if (__builtin_mul_overflow(rule.scale, rule.symbol ? symbols.at(*rule.symbol) : 0, &size) ||
      __builtin_add_overflow(size, rule.offset, &size)) {
    fail("a size of the generated inputs overflows");
  }
  return size;
}

/// Floats are normally distributed. Anything else is all ones, which suits both token ids and masks.
Tensor generate_tensor(const Shape& sizes, DType dtype) {
  if (!is_floating(dtype)) return ones(sizes, dtype);
  std::minstd_rand generator(1);  // NOLINT(bugprone-random-generator-seed): every run times the same inputs.
  std::normal_distribution<float> normal;
  const Tensor tensor = empty(sizes);
  std::generate_n(tensor.data<float>(), tensor.numel(), [&] { return normal(generator); });
  return tensor.to(dtype);
}

/// Makes up each argument that was not given, from what export recorded about it.
void generate_missing(const Session& session, const Options& options, ArgumentCollector& collector) {
  const Function& method = session.method();
  const std::vector<int64_t> symbols = choose_symbols(method, options.sizes);
  std::vector<const InputRule*> missing;
  for (const InputRule& rule : method.input_rules) {
    if (!collector.has(rule.argument) && rule.kind != InputRule::Kind::Length) missing.push_back(&rule);
  }
  for (const InputRule* rule : missing) {
    Shape sizes;
    for (const SizeRule& size : rule->sizes) sizes.push_back(evaluate(size, symbols));
    Value value = rule->constant;
    if (rule->kind == InputRule::Kind::Integer && !sizes.empty()) value = sizes.front();
    if (rule->kind == InputRule::Kind::Tensor) value = generate_tensor(sizes, expected_dtype(session.module(), *rule));
    std::vector<std::string> path;
    path.reserve(rule->path.size());
    for (const Value& key : rule->path) path.push_back(name_of(key));
    collector.set(rule->argument, path, value);
  }
}

Value describe_inputs(const Function& method, const Arguments& arguments) {
  std::vector<std::pair<Value, Value>> inputs;
  inputs.reserve(arguments.positional.size() + arguments.named.size());
  for (const Value& value : arguments.positional) {
    inputs.emplace_back(method.schema.arguments[inputs.size() + 1].name, value.repr());
  }
  for (const auto& [name, value] : arguments.named) inputs.emplace_back(name, value.repr());
  return Value::dict(inputs);
}

double time_call(const Session& session, const Arguments& arguments) {
  const Clock::time_point start = Clock::now();
  const Value result = session.call(arguments);
  // A GPU has finished only once its results can be read.
  if (!session.module().device().is_cpu())
    map_tensors(result, [](const Tensor& tensor) { return tensor.to(Device()); });
  return milliseconds_since(start);
}

/// Sorted.
std::vector<double> time_calls(const Session& session, const Arguments& arguments, const Options& options) {
  constexpr size_t kMinRuns = 3;
  constexpr size_t kMaxRuns = 1'000'000;
  for (int call = 0; call < options.warmup; ++call) time_call(session, arguments);
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  const auto wants_more = [&] {
    if (options.runs) return std::ssize(times) < *options.runs;
    return times.size() < kMinRuns || (times.size() < kMaxRuns && milliseconds_since(start) < 1000 * options.seconds);
  };
  while (wants_more()) times.push_back(time_call(session, arguments));
  std::ranges::sort(times);
  return times;
}

void print_report(const Dict& report) {
  print_line("{}() on {}, {} timed call(s)", report.at("method").to_string(), report.at("device").to_string(),
             format_count(report.at("runs").to_int()));
  for (const auto& [name, text] : report.at("inputs").to_dict().entries()) {
    print_line("  {}: {}", name.to_string(), text.to_string());
  }
  std::vector<std::vector<std::string>> table;
  for (const auto& [label, key] : {std::pair{"load", "load_ms"},
                                   {"first call", "first_call_ms"},
                                   {"median", "median_ms"},
                                   {"mean", "mean_ms"},
                                   {"fastest", "min_ms"},
                                   {"90th percentile", "p90_ms"},
                                   {"slowest", "max_ms"}}) {
    table.push_back({label, fmt::format("{:.4f} ms", report.at(key).to_double())});
  }
  print("\n" + format_table(table, "<>"));
}

double median_of(const std::vector<double>& sorted) {
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

Arguments arguments_for(const Session& session, const Options& options) {
  ArgumentCollector collector(session.module(), session.method(), options);
  generate_missing(session, options, collector);
  return collector.finish();
}

/// The elements of each floating-point result.
std::vector<std::vector<double>> floats_of(const Value& result) {
  std::vector<std::vector<double>> floats;
  for (const auto& [name, value] : leaves_of(result)) {
    if (value.is_tensor() && is_floating(value.to_tensor().dtype()))
      floats.push_back(value.to_tensor().to_vector<double>());
  }
  return floats;
}

/// The Euclidean distance as a share of the norm of `exact`. Infinite if they differ in size, or in what is not finite.
double relative_error(const std::vector<double>& actual, const std::vector<double>& exact) {
  if (actual.size() != exact.size()) return INFINITY;
  double distance = 0;
  double norm = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::isfinite(exact[i]) && std::isfinite(actual[i])) {
      distance += (actual[i] - exact[i]) * (actual[i] - exact[i]);
      norm += exact[i] * exact[i];
    } else if (actual[i] != exact[i] && !(std::isnan(actual[i]) && std::isnan(exact[i]))) {
      return INFINITY;
    }
  }
  return distance == 0 ? 0 : std::sqrt(distance / norm);
}

/// Each precision has a module of its own, so that the first calls, which are compared, start from the same state.
void compare_precisions(Options options) {
  std::vector<std::vector<double>> exact;
  std::vector<std::pair<Value, Value>> report;
  std::vector<std::vector<std::string>> table{{"precision", "median", "speed", "error"}};
  std::optional<Arguments> given;
  double exact_milliseconds = 0;
  for (const Precision precision : {Precision::Highest, Precision::High, Precision::Medium}) {
    options.precision = precision_name(precision);
    const Session session(options);
    if (!given) given = arguments_for(session, options);
    // The method may write its arguments.
    Arguments arguments = *given;
    const auto clone = [](const Tensor& tensor) { return tensor.clone(); };
    for (Value& value : arguments.positional) value = map_tensors(value, clone);
    for (auto& [name, value] : arguments.named) value = map_tensors(value, clone);
    manual_seed(0);
    const std::vector<std::vector<double>> results = floats_of(session.call(arguments));
    const double milliseconds = median_of(time_calls(session, arguments, options));
    if (precision == Precision::Highest) std::tie(exact, exact_milliseconds) = std::tie(results, milliseconds);
    double error = results.size() == exact.size() ? 0 : INFINITY;
    for (size_t i = 0; i < std::min(results.size(), exact.size()); ++i)
      error = std::max(error, relative_error(results[i], exact[i]));
    report.emplace_back(options.precision, Value::dict({{"median_ms", milliseconds}, {"error", error}}));
    table.push_back({options.precision, fmt::format("{:.4f} ms", milliseconds),
                     fmt::format("{:.2f}x", exact_milliseconds / milliseconds), fmt::format("{:.2g}", error)});
  }
  if (options.json) return print_json(Value::dict(report));
  print(format_table(table, "<>>>"));
  print_line("\nThe error is the worst result's Euclidean distance from that at highest, as a share of its norm.");
}

}  // namespace

void bench_command(const Options& options) {
  if (options.each_precision) return compare_precisions(options);
  const Clock::time_point start = Clock::now();
  Session session(options);
  const double load_milliseconds = milliseconds_since(start);

  const Arguments arguments = arguments_for(session, options);
  const double first_milliseconds = time_call(session, arguments);
  const std::vector<double> times = time_calls(session, arguments, options);
  const size_t runs = times.size();
  const Value report =
      Value::dict({{"method", options.method_name()},
                   {"device", session.module().device().str()},
                   {"inputs", describe_inputs(session.method(), arguments)},
                   {"runs", runs},
                   {"load_ms", load_milliseconds},
                   {"first_call_ms", first_milliseconds},
                   {"median_ms", median_of(times)},
                   {"mean_ms", std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(runs)},
                   {"min_ms", times.front()},
                   {"p90_ms", times[runs * 9 / 10]},
                   {"max_ms", times.back()}});

  // One more call, so that observing does not slow the timed ones.
  Profiler profiler;
  if (!options.profile.empty()) {
    session.observe(profiler);
    session.call(arguments);
    profiler.write_trace(options.profile);
    report.to_dict().set("profile", profiler.report());
  }
  if (options.json) return print_json(report);
  print_report(report.to_dict());
  if (!options.profile.empty()) print(profiler.summary());
}

}  // namespace modelrun::cli
