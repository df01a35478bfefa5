#include <algorithm>
#include <charconv>

#include "core/base/check.h"

namespace modelrun {

Device::Device(std::string_view name) {
  const size_t colon = name.find(':');
  const auto* found = std::ranges::find(detail::kDeviceKinds, name.substr(0, colon), &detail::DeviceKind::name);
  bool valid = found != std::end(detail::kDeviceKinds);
  type_ = static_cast<DeviceType>(found - detail::kDeviceKinds);
  if (colon != std::string_view::npos) {
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + colon + 1, last, index_);
    valid = valid && error == std::errc() && end == last && index_ >= 0;
  }
  MODELRUN_CHECK(valid, "unknown device '{}': expected cpu, cuda or cuda:N", name);
  if (is_cpu()) index_ = 0;
}

std::string Device::str() const { return is_cpu() ? "cpu" : fmt::format("{}:{}", kind().name, index_); }

}  // namespace modelrun
