#pragma once

#include <modelrun/containers.h>

namespace modelrun::torchscript {

/// Gives meaning to the steps at which Python would import or run something. By default each of them is an error,
/// which leaves plain data. A global is given as "module.name".
class PickleHost {
 public:
  virtual ~PickleHost() = default;
  /// Throws unless the pickle may name this global.
  virtual void check_global(const std::string& global);
  /// `global(*arguments)`.
  virtual Value call(const std::string& global, std::span<const Value> arguments);
  /// An instance with no state.
  virtual Value instantiate(const std::string& global);
  virtual void set_state(Object& object, const Value& state);
  /// A storage, which is valid only as an argument of call().
  virtual Value load_persistent(std::span<const Value> id);
};

/// A global among the arguments that a host is given.
struct PickleGlobal final : RefCounted {
  explicit PickleGlobal(std::string dotted_name) : name(std::move(dotted_name)) {}
  const std::string name;
};

/// Reads the part of protocol 2 that TorchScript writes. The result holds no cycle, and is at most kMaxNesting deep.
Value unpickle(std::string_view bytes, PickleHost& host);

}  // namespace modelrun::torchscript
