#include <charconv>

#include "core/base/check.h"

namespace modelrun {

Device::Device(std::string_view name) {
  const size_t colon = name.find(':');
  const std::string_view type = name.substr(0, colon);
  bool valid = type == "cpu" || type == "cuda";
  type_ = type == "cuda" ? DeviceType::Cuda : DeviceType::Cpu;
  if (colon != std::string_view::npos) {
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + colon + 1, last, index_);
    valid = valid && error == std::errc() && end == last && index_ >= 0;
  }
  MODELRUN_CHECK(valid, "unknown device '{}': expected cpu, cuda or cuda:N", name);
  if (is_cpu()) index_ = 0;
}

std::string Device::str() const { return is_cpu() ? "cpu" : fmt::format("cuda:{}", index_); }

}  // namespace modelrun
