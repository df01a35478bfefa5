#include "ops/creation/generator.h"

#include <modelrun/random.h>

#include <numbers>
#include <random>

#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

/// Small enough to survive a trip through a double.
uint64_t unpredictable_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 53U) - 1)(entropy);
}

}  // namespace

void MersenneTwister::seed(uint32_t seed) {
  state_[0] = seed;
  for (uint32_t i = 1; i < kWords; ++i) state_[i] = 1812433253U * (state_[i - 1] ^ state_[i - 1] >> 30U) + i;
  next_ = kWords;
}

void MersenneTwister::twist() {
  constexpr size_t kShift = 397;
  const auto renew = [this](size_t word, size_t following, size_t distant) {
    const uint32_t joined = (state_[word] & 0x80000000U) | (state_[following] & 0x7fffffffU);
    state_[word] = state_[distant] ^ joined >> 1U ^ (-(joined & 1U) & 0x9908b0dfU);
  };
  // The compiler vectorises the two loops whose counts are multiples of four.
  constexpr size_t kWrap = kWords - kShift;
  for (size_t i = 0; i < kWrap / 4 * 4; ++i) renew(i, i + 1, i + kShift);
  for (size_t i = kWrap / 4 * 4; i < kWrap; ++i) renew(i, i + 1, i + kShift);
  for (size_t i = kWrap; i < kWords - 1; ++i) renew(i, i + 1, i - kWrap);
  renew(kWords - 1, 0, kShift - 1);
  for (size_t i = 0; i < kWords; ++i) {
    uint32_t bits = state_[i] ^ state_[i] >> 11U;
    bits ^= bits << 7U & 0x9d2c5680U;
    bits ^= bits << 15U & 0xefc60000U;
    tempered_[i] = bits ^ bits >> 18U;
  }
  next_ = 0;
}

Generator& Generator::of(const Value& argument) {
  static Generator process_default(unpredictable_seed());
  return argument.is_none() ? process_default : argument.to_opaque<Generator>();
}

void Generator::reseed(uint64_t seed) {
  const std::scoped_lock lock(mutex_);
  seed_ = seed;
  engine_.seed(static_cast<uint32_t>(seed));
  spare_normal_.reset();
}

uint64_t Generator::initial_seed() {
  const std::scoped_lock lock(mutex_);
  return seed_;
}

uint64_t Draws::below(uint64_t range) {
  constexpr uint64_t kNeedsWideDraw = uint64_t{1} << 28U;
  if (range == 0) return bits64();
  return (range >= kNeedsWideDraw ? bits64() : bits32()) % range;
}

double Draws::normal() {
  if (generator_.spare_normal_) return *std::exchange(generator_.spare_normal_, std::nullopt);
  const double angle = 2 * std::numbers::pi * uniform<double>();
  const double radius = std::sqrt(-2 * std::log1p(-uniform<double>()));
  generator_.spare_normal_ = radius * std::sin(angle);
  return radius * std::cos(angle);
}

void manual_seed(uint64_t seed) { Generator::of({}).reseed(seed); }

Value make_generator(uint64_t seed) { return Value::opaque(make_ref<Generator>(seed)); }

MODELRUN_BUILTIN_OPERATORS() {
  constexpr OperatorOptions kStateful{.effects = Effects::Observable, .any_device = true};
  register_op(
      "aten::Generator(*, Device? device=None, int? seed=None) -> Generator",
      [](const Value& /*device*/, std::optional<int64_t> seed) {
        constexpr int64_t kPyTorchDefaultSeed = 67280421310721;
        return make_generator(seed.value_or(kPyTorchDefaultSeed));
      },
      kStateful);
  register_op("aten::manual_seed(int seed) -> ()", [](int64_t seed) { manual_seed(seed); }, kStateful);
  register_op(
      "aten::manual_seed.generator(Generator(a!) self, int seed) -> Generator(a!)",
      [](const Value& self, int64_t seed) {
        Generator::of(self).reseed(seed);
        return self;
      },
      kStateful);
  register_op(
      "aten::seed(Generator(a!) self) -> int",
      [](const Value& self) {
        const uint64_t seed = unpredictable_seed();
        Generator::of(self).reseed(seed);
        return static_cast<int64_t>(seed);
      },
      kStateful);
  register_op(
      "aten::initial_seed(Generator self) -> int",
      [](const Value& self) { return static_cast<int64_t>(Generator::of(self).initial_seed()); }, kStateful);
}

}  // namespace modelrun
