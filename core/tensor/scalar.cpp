#include <modelrun/scalar.h>

#include <cmath>
#include <limits>

#include "core/base/check.h"

namespace modelrun {
namespace {

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return 65504;
    case DType::BFloat16:
      return 0x1.fep127;
    case DType::Float32:
    case DType::Complex64:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

bool fits_integer(const Scalar& value, DType dtype) {
  return dispatch<uint8_t, int8_t, int16_t, int32_t, int64_t>(dtype, [&]<class T>() {
    constexpr int64_t kMin = std::numeric_limits<T>::min();
    constexpr int64_t kMax = std::numeric_limits<T>::max();
    if (value.is_float() || value.is_complex()) {
      return value.to_double() >= static_cast<double>(kMin) && value.to_double() <= static_cast<double>(kMax);
    }
    // PyTorch lets a negative int wrap into uint8, so that a - b can be a + (-b).
    return value.to_int() >= (kMin == 0 ? -kMax : kMin) && value.to_int() <= kMax;
  });
}

std::string float_text(double value) { return std::isnan(value) ? "nan" : fmt::format("{}", value); }

}  // namespace

int64_t Scalar::to_int() const {
  if (is_int() || is_bool()) return integer_;
  MODELRUN_CHECK(real_ >= -0x1p63 && real_ < 0x1p63, "value cannot be converted to type int64 without overflow: {}",
                 str());
  return static_cast<int64_t>(real_);
}

void Scalar::check_fits(DType dtype) const {
  if (dtype == DType::Bool) return;
  const auto in_range = [&](double part) { return !std::isfinite(part) || std::fabs(part) <= largest_finite(dtype); };
  const bool fits = (modelrun::is_complex(dtype) ? in_range(imaginary_) : imaginary_ == 0) &&
                    (is_integral(dtype) ? fits_integer(*this, dtype) : in_range(to_double()));
  MODELRUN_CHECK(fits, "value cannot be converted to type {} without overflow: {}", dtype, str());
}

std::string Scalar::str() const {
  if (is_bool()) return integer_ != 0 ? "True" : "False";
  if (is_int()) return fmt::format("{}", integer_);
  const std::string real = float_text(real_);
  if (is_float()) return real.find_first_of(".en") == std::string::npos ? real + ".0" : real;
  const std::string imaginary = float_text(imaginary_);
  if (real == "0") return imaginary + "j";
  return fmt::format("({}{}{}j)", real, imaginary.starts_with('-') ? "" : "+", imaginary);
}

}  // namespace modelrun
