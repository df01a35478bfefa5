#include "commands/profiler.h"

#include <modelrun/files.h>

#include <algorithm>

#include "display/text.h"
#include "io/json.h"

namespace modelrun::cli {
namespace {

/// A long loop goes on adding to the totals, but not to the trace.
constexpr size_t kMaxTraceEvents = 200'000;
constexpr size_t kSummaryRows = 15;

std::string submodule_path(const ir::Location* location) {
  // An inlined node's scope is its whole path.
  while (location != nullptr && location->scope.empty()) location = location->caller.get();
  return location != nullptr ? location->scope : "(top)";
}

std::string operand_shapes(Call call) {
  std::vector<std::string> shapes;
  for (size_t index = 0; index < call.argument_count(); ++index) {
    if (call[index].is_tensor()) shapes.push_back(call[index].to_tensor().sizes().str());
  }
  return join(shapes);
}

std::string format_rows(const std::string& heading, const Value& rows, double total_milliseconds) {
  std::vector<std::vector<std::string>> table = {{heading, "calls", "ms", "share", "GFLOP/s", "kernel"}};
  for (const Value& item : rows.items().first(std::min(kSummaryRows, rows.items().size()))) {
    const Dict& row = item.to_dict();
    const double milliseconds = row.at("ms").to_double();
    const Value& speed = row.at("gflop_per_s");
    table.push_back({row.at("name").to_string(), format_count(row.at("calls").to_int()),
                     fmt::format("{:.3f}", milliseconds),
                     fmt::format("{:.1f}%", total_milliseconds > 0 ? 100 * milliseconds / total_milliseconds : 0),
                     speed.is_none() ? "" : fmt::format("{:.1f}", speed.to_double()), row.at("kernel").to_string()});
  }
  if (rows.items().size() > kSummaryRows) table.push_back({fmt::format("{} more", rows.items().size() - kSummaryRows)});
  return format_table(table, "<>>>><");
}

}  // namespace

void Profiler::record(const OperatorEvent& event) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  const double microseconds = Microseconds(event.duration).count();
  const std::string name = event.op.schema().full_name();
  const std::string submodule = submodule_path(event.location);
  const std::string kernel(event.kernel);
  for (Total* total : {&by_operator_[{name, kernel}], &by_submodule_[{submodule, ""}]}) {
    ++total->calls;
    total->milliseconds += microseconds / 1000;
    total->flops += event.flops;
  }
  total_milliseconds_ += microseconds / 1000;

  if (events_.size() == kMaxTraceEvents) {
    ++dropped_events_;
    return;
  }
  if (!origin_) origin_ = event.start;
  const Value details = Value::dict({{"submodule", submodule}, {"operands", operand_shapes(event.call)}});
  if (event.location != nullptr && !event.location->file.empty()) {
    details.to_dict().set("source", fmt::format("{}:{}", event.location->file, event.location->line));
  }
  if (!kernel.empty()) details.to_dict().set("kernel", kernel);
  if (event.flops > 0) details.to_dict().set("flops", event.flops);
  events_.push_back(to_json(Value::dict({{"name", name},
                                         {"cat", "operator"},
                                         {"ph", "X"},
                                         {"pid", 1},
                                         {"tid", 1},
                                         {"ts", Microseconds(event.start - *origin_).count()},
                                         {"dur", microseconds},
                                         {"args", details}})));
}

Value Profiler::rows(const Totals& totals) {
  std::multimap<double, const Totals::value_type*, std::greater<>> slowest_first;
  for (const auto& entry : totals) slowest_first.emplace(entry.second.milliseconds, &entry);
  ValueList result;
  for (const auto& [milliseconds, entry] : slowest_first) {
    const auto& [key, total] = *entry;
    const bool has_speed = total.flops > 0 && milliseconds > 0;
    result.push_back(Value::dict({{"name", key.first},
                                  {"kernel", key.second},
                                  {"calls", total.calls},
                                  {"ms", milliseconds},
                                  {"gflop_per_s", has_speed ? Value(total.flops / milliseconds / 1e6) : Value()}}));
  }
  return Value::list(std::move(result));
}

Value Profiler::report() const {
  return Value::dict(
      {{"total_ms", total_milliseconds_}, {"operators", rows(by_operator_)}, {"submodules", rows(by_submodule_)}});
}

std::string Profiler::summary() const {
  return fmt::format("\n{:.3f} ms in operators\n{}\n{}", total_milliseconds_,
                     format_rows("operator", rows(by_operator_), total_milliseconds_),
                     format_rows("submodule", rows(by_submodule_), total_milliseconds_));
}

void Profiler::write_trace(const std::string& path) const {
  write_file(path, fmt::format("{{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n{}\n]}}\n", join(events_, ",\n")));
  if (dropped_events_ > 0) {
    warn(fmt::format("the trace leaves out the last {} operators; the totals do not", format_count(dropped_events_)));
  }
}

}  // namespace modelrun::cli
