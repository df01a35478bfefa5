#pragma once

#include <set>
#include <unordered_set>

#include "runtime/module/program.h"

namespace modelrun {

class Aliases;
struct FlatFunction;

/// Stored values that optimised code reads on each call, rather than folds in, so that a host can change them between
/// calls for nothing.
struct LiveValues {
  /// Attributes, by class and slot, while they hold a number, a string or None.
  std::set<std::pair<const Class*, size_t>> slots;
  /// Tensors and containers, by memory_identity().
  std::unordered_set<const RefCounted*> identities;

  void add(const Object& owner, size_t slot);
  bool contains(const Object& owner, size_t slot) const;
};

/// Finds the attributes that a host is likely to change, such as a gain, and that no pass would gain by knowing: floats
/// and tiny buffers that never meet a weight in an operator.
class SettingFinder {
 public:
  explicit SettingFinder(const Program& program) : program_(program) {}

  void observe(const FlatFunction& flat, const Aliases& aliases);
  /// Adds those of `module`. Every method must have been observed.
  void add_settings(const Object& module, LiveValues& live) const;

 private:
  const Program& program_;
  LiveValues folded_;
};

}  // namespace modelrun
