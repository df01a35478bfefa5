#include <modelrun/module.h>

#include <algorithm>
#include <array>

#include "core/base/check.h"

namespace modelrun {
namespace {

/// Indexed by Precision.
constexpr std::array<std::string_view, 3> kNames{"highest", "high", "medium"};

}  // namespace

std::string_view precision_name(Precision precision) { return kNames.at(static_cast<size_t>(precision)); }

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  MODELRUN_CHECK(found != kNames.end(), "the precision must be highest, high or medium, not {:?}", name);
  return static_cast<Precision>(found - kNames.begin());
}

}  // namespace modelrun
