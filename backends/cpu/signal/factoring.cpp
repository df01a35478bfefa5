#include "backends/cpu/signal/factoring.h"

#include <bit>
#include <numbers>

#include "core/base/rounding.h"

namespace modelrun::cpu {

std::optional<Shape> find_radices(int64_t length) {
  int twos = std::countr_zero(static_cast<uint64_t>(length));
  length >>= twos;
  Shape radices;
  for (int64_t radix = 3; radix <= kMaxRadix && length > 1; radix += 2)
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  if (length > 1) return std::nullopt;
  while (twos > 0) {
    const int taken = twos == 1 ? 1 : twos % 3 == 0 ? 3 : 2;
    radices.push_back(int64_t{1} << taken);
    twos -= taken;
  }
  if (radices.empty()) radices.push_back(1);
  return radices;
}

int64_t padded_length(int64_t length) {
  if (find_radices(length)) return length;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  for (const int64_t eighths : {5, 6}) {
    if (power / 8 * eighths >= 2 * length - 1) return power / 8 * eighths;
  }
  return power;
}

int64_t middle_factor(int64_t length) {
  auto factor = static_cast<int64_t>(std::sqrt(length));
  while (length % factor != 0) --factor;
  return factor;
}

RootsOfUnity::RootsOfUnity(int64_t order)
    : fine_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(order))) / 2),
      fine_(size_t{1} << fine_bits_),
      coarse_(divide_up(order, std::ssize(fine_))) {
  const auto root = [order](int64_t k) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(order));
  };
  for (int64_t k = 0; k < std::ssize(fine_); ++k) fine_[k] = root(k);
  for (int64_t k = 0; k < std::ssize(coarse_); ++k) coarse_[k] = root(k << fine_bits_);
}

}  // namespace modelrun::cpu
