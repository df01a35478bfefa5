#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/replay/call_signature.h"

namespace modelrun {

/// Runs the calls of a module that is not on the CPU, and replays those that repeat if the device has Streams.
/// Thread-safe.
class GpuCalls {
 public:
  struct Request {
    const Code& code;
    std::span<const Value> arguments;
    MethodEffects effects;
    bool may_capture;
    FunctionRef<StateSlots()> find_state;
  };

  /// Like interpret(). The device has finished on return.
  Value run(const Request& request);
  /// Must come before the code or the weights go. No call may be running.
  void clear();

 private:
  struct Entry;
  struct Method {
    bool is_repeatable;
    /// Empty if it uses none.
    StateSlots state;
  };

  const Method& method_of(const Request& request);
  std::shared_ptr<Entry> entry_for(const Code& code, const std::string& signature);
  Value run_repeatable(const Request& request, const Method& method);
  /// A plain call, which shows what a replay would have to do.
  static Value warm_up(Entry& entry, const Request& request, const Method& method, const CallSignature& before);
  void capture(Entry& entry, const Request& request);
  /// Drops the graphs that were used longest ago until the rest, with that of `newest`, are within the limits.
  void make_room(Entry& newest);

  std::mutex mutex_;
  std::map<const Code*, Method> methods_;
  std::map<std::pair<const Code*, std::string>, std::shared_ptr<Entry>> entries_;
  uint64_t clock_ = 0;
};

}  // namespace modelrun
