#pragma once

#include <modelrun/value.h>

#include <array>

#include "core/base/fork.h"

namespace modelrun {

/// std::mt19937's numbers. The library's own branches on a random bit, which makes it several times slower.
class MersenneTwister {
 public:
  void seed(uint32_t seed);

  uint32_t operator()() {
    if (next_ == kWords) twist();
    return tempered_[next_++];
  }

 private:
  static constexpr size_t kWords = 624;

  void twist();

  std::array<uint32_t, kWords> state_{};
  std::array<uint32_t, kWords> tempered_{};
  size_t next_ = kWords;
};

/// The state behind a `Generator` value: a Mersenne Twister, seeded as PyTorch's CPU generator is. Thread-safe.
class Generator final : public RefCounted {
 public:
  explicit Generator(uint64_t seed) { reseed(seed); }

  /// The generator that an optional argument names. None is the process's default one.
  static Generator& of(const Value& argument);

  void reseed(uint64_t seed);
  uint64_t initial_seed();

 private:
  friend class Draws;

  ForkSafeMutex mutex_;
  MersenneTwister engine_;
  uint64_t seed_ = 0;
  /// Normal numbers come in pairs.
  std::optional<double> spare_normal_;
};

/// Sole use of a generator while it lives. Each draw consumes as much of the stream as PyTorch's does.
class Draws {
 public:
  explicit Draws(const Value& generator) : generator_(Generator::of(generator)), lock_(generator_.mutex_) {}

  uint32_t bits32() { return generator_.engine_(); }
  uint64_t bits64() {
    const uint64_t high = bits32();
    return high << 32U | bits32();
  }
  /// In [0, 1).
  template <class Real>
  Real uniform() {
    constexpr uint64_t kSteps = uint64_t{1} << std::numeric_limits<Real>::digits;
    const uint64_t bits = std::is_same_v<Real, double> ? bits64() : bits32();
    return static_cast<Real>(static_cast<int64_t>(bits % kSteps)) / static_cast<Real>(kSteps);
  }
  /// In [0, range), where a range of 0 stands for 2^64.
  uint64_t below(uint64_t range);
  /// With mean 0 and deviation 1.
  double normal();

 private:
  Generator& generator_;
  std::scoped_lock<ForkSafeMutex> lock_;
};

}  // namespace modelrun
