#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace modelrun::fuzz {

struct Target {
  std::string_view name;
  /// Returns whether the input was accepted. It must neither crash nor throw, whatever the input.
  bool (*run)(std::string_view input);
  /// Valid inputs to start from.
  std::vector<std::string> (*seeds)();
};

std::span<const Target> targets();

}  // namespace modelrun::fuzz
