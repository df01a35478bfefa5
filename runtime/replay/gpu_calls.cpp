#include "runtime/replay/gpu_calls.h"

#include <modelrun/error.h>

#include <algorithm>
#include <cstdlib>

#include "core/dispatch/context.h"
#include "runtime/replay/captured_call.h"
#include "runtime/vm/interpreter.h"
#include "runtime/vm/write_log.h"

namespace modelrun {
namespace {

constexpr size_t kMaxSignatures = 256;
constexpr size_t kMaxGraphs = 16;
/// A module's graphs may hold one part in this many of the device's memory.
constexpr size_t kMemoryShare = 8;
/// How many plain calls follow a capture that was dropped, so that more shapes than there is room for do not spend
/// their time capturing.
constexpr int64_t kCallsBeforeAnotherTry = 32;
/// After each capture that fails, twice as many plain calls follow as after the last, up to this.
constexpr int64_t kMaxCallsAfterFailure = 1024;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

const Streams* current_streams() { return backend_for(current_context().device).streams(); }

Value on_one_stream(FunctionRef<Value()> work) {
  const Device device = current_context().device;
  Value result;
  backend_for(device).run_on_stream(device, [&] { result = work(); });
  return result;
}

Value run_plainly(const GpuCalls::Request& request) {
  return on_one_stream([&] { return interpret(request.code, request.arguments); });
}

}  // namespace

/// What is known of one signature.
struct GpuCalls::Entry {
  /// Guards the next four members. A call that finds it taken runs plainly.
  std::mutex in_use;
  /// The first prepares the plans and weights that a capture cannot.
  int64_t calls_before_capture = 1;
  int64_t calls_after_failure = 1;
  std::unique_ptr<CapturedCall> graph;
  /// Places in CallSignature::storages.
  std::vector<size_t> written;
  /// These two belong to GpuCalls::mutex_.
  uint64_t last_use = 0;
  std::optional<size_t> graph_bytes;
};

Value GpuCalls::run(const Request& request) {
  // With no stream for the call, each kernel is finished before the next, as an observer's timings need.
  if (current_context().options->observer || current_streams() == nullptr)
    return interpret(request.code, request.arguments);
  if (!request.may_capture) return run_plainly(request);
  const Method& method = method_of(request);
  if (!method.is_repeatable) return run_plainly(request);

  const uint64_t faults = current_streams()->faults_met();
  try {
    return run_repeatable(request, method);
  } catch (const Error&) {
    // A kernel's failure is seen only later. Going a kernel at a time finds the operator, where that changes nothing.
    const bool writes = request.effects.uses_state || request.effects.writes_arguments;
    if (current_streams()->faults_met() != faults && !writes) interpret(request.code, request.arguments);
    throw;
  }
}

void GpuCalls::clear() {
  entries_.clear();
  methods_.clear();
}

const GpuCalls::Method& GpuCalls::method_of(const Request& request) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = methods_.find(&request.code); found != methods_.end()) return found->second;
  Method method{
      secure_getenv("MODELRUN_GPU_NO_GRAPHS") == nullptr && has_no_host_effects(request.code, request.effects),
      request.effects.uses_state ? request.find_state() : StateSlots()};
  return methods_.emplace(&request.code, std::move(method)).first->second;
}

std::shared_ptr<GpuCalls::Entry> GpuCalls::entry_for(const Code& code, const std::string& signature) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Entry>& slot = entries_[{&code, signature}];
  if (!slot) slot = std::make_shared<Entry>();
  std::shared_ptr<Entry> entry = slot;
  entry->last_use = ++clock_;
  if (entries_.size() > kMaxSignatures) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second->last_use; }));
  }
  return entry;
}

Value GpuCalls::run_repeatable(const Request& request, const Method& method) {
  const Device device = current_context().device;
  const std::optional<CallSignature> signature = call_signature(request.arguments, method.state, device);
  if (!signature) return run_plainly(request);
  const std::shared_ptr<Entry> entry = entry_for(request.code, signature->text);
  std::unique_lock lock(entry->in_use, std::try_to_lock);
  if (!lock) return run_plainly(request);

  if (!entry->graph && entry->calls_before_capture == 0) capture(*entry, request);
  if (!entry->graph) return warm_up(*entry, request, method, *signature);
  for (const size_t place : entry->written) {
    signature->storages[place]->begin_write();
    if (WriteLog* log = WriteLog::current()) log->add(signature->storages[place].get());
  }
  return on_one_stream([&] { return entry->graph->replay(request.arguments); });
}

Value GpuCalls::warm_up(Entry& entry, const Request& request, const Method& method, const CallSignature& before) {
  CachedVector<uint64_t> versions;
  for (const Ref<Storage>& storage : before.storages) versions.push_back(storage->version());
  Value result = run_plainly(request);
  entry.written.clear();
  for (size_t place = 0; place < versions.size(); ++place) {
    if (before.storages[place]->version() != versions[place]) entry.written.push_back(place);
  }
  // A replay would write only to its copy of an argument, and would not change a layout, as t_() does.
  const std::optional<CallSignature> after = call_signature(request.arguments, method.state, current_context().device);
  const bool can_be_replayed =
      after && after->text == before.text && (entry.written.empty() || entry.written.back() < before.first_argument);
  entry.calls_before_capture = can_be_replayed ? entry.calls_before_capture - 1 : kNever;
  return result;
}

void GpuCalls::capture(Entry& entry, const Request& request) {
  try {
    entry.graph = CapturedCall::capture(current_context().device, request.code, request.arguments);
  } catch (const Error&) {
    // Nothing was done. There may be room for the plain call, which otherwise gives the error itself.
    entry.calls_before_capture = entry.calls_after_failure;
    entry.calls_after_failure = std::min(2 * entry.calls_after_failure, kMaxCallsAfterFailure);
    check_interrupt();
    return;
  }
  if (entry.graph) make_room(entry);
  if (!entry.graph) entry.calls_before_capture = kNever;
}

void GpuCalls::make_room(Entry& newest) {
  const size_t budget = current_streams()->memory_bytes(current_context().device) / kMemoryShare;
  if (newest.graph->bytes() > budget) return newest.graph.reset();

  const std::scoped_lock lock(mutex_);
  std::map<uint64_t, Entry*, std::greater<>> latest_first;
  for (const auto& [key, entry] : entries_) {
    if (entry->graph_bytes) latest_first.emplace(entry->last_use, entry.get());
  }
  newest.graph_bytes = newest.graph->bytes();
  size_t count = 1;
  size_t bytes = *newest.graph_bytes;
  for (const auto& [last_use, entry] : latest_first) {
    bytes += *entry->graph_bytes;
    if (++count <= kMaxGraphs && bytes <= budget) continue;
    if (const std::unique_lock idle(entry->in_use, std::try_to_lock); idle) {
      entry->graph.reset();
      entry->graph_bytes.reset();
      entry->calls_before_capture = kCallsBeforeAnotherTry;
    }
  }
}

}  // namespace modelrun
