// Every instruction set that this CPU has, against the plain loops.

#include "backends/cpu/elementwise/tile.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

namespace modelrun::cpu {
namespace {

class EachTarget : public ::testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Tiles, EachTarget, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& instance) { return hwy::TargetName(instance.param); });

/// Ordinary numbers first, so that whole vectors take the fast paths. The count is odd, for a partial vector.
std::vector<float> operand(unsigned seed) {
  constexpr float kSpecial[] = {NAN, INFINITY, -INFINITY, 0.0F, -0.0F, 1, -1, 0.5F, -2.5F, 30, -30};
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> ordinary(-4, 4);
  std::vector<float> values(1001);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = i < 256 ? ordinary(generator) : kSpecial[generator() % std::size(kSpecial)];
    if (i < 64) values[i] = std::abs(values[i]);
  }
  return values;
}

template <class T>
std::vector<T> run(Math function) {
  std::vector<T> inputs[kMaxArity];
  TileOperand operands[kMaxArity];
  for (unsigned i = 0; i < kMaxArity; ++i) {
    const std::vector<float> values = operand(i);
    inputs[i].assign(values.begin(), values.end());
    operands[i] = {inputs[i].data(), -1};
  }
  std::vector<T> out(inputs[0].size());
  tile_kernel(function, dtype_of<T>())(operands, out.data(), std::ssize(out));
  return out;
}

TEST_P(EachTarget, LanesAgreeWithDouble) {
  for (size_t index = 0; index < std::size(kFunctionTraits); ++index) {
    const auto function = static_cast<Math>(index);
    if (!is_defined_for(function, kLanes)) continue;
    const std::vector<float> actual = run<float>(function);
    const std::vector<double> exact = run<double>(function);
    for (size_t i = 0; i < actual.size(); ++i) {
      const auto expected = static_cast<float>(exact[i]);
      // With four free operands, an intermediate value can overflow a float alone.
      if (traits_of(function).arity > 2 && std::isfinite(expected) && !std::isfinite(actual[i])) continue;
      const bool agrees =
          actual[i] == expected || (std::isnan(actual[i]) && std::isnan(expected)) ||
          (std::isfinite(expected) && std::abs(actual[i] - expected) <= 2e-6 * (1 + std::abs(expected)));
      ASSERT_TRUE(agrees) << traits_of(function).name << " of " << operand(0)[i] << ", " << operand(1)[i] << " gave "
                          << actual[i] << " and not " << expected;
    }
  }
}

template <class T>
void expect_conversions_like_the_scalar_type() {
  std::vector<float> floats = operand(0);
  floats.insert(floats.end(), {65519.9F, 65520, 1e-7F, 2.9e-8F, 3.1e-8F, 1e-40F, 3.4e38F, 1 + 0x1p-11F, 1 + 0x1p-8F});
  std::vector<T> narrow(floats.size());
  std::vector<float> wide(floats.size());
  convert_row(floats.data(), DType::Float32, narrow.data(), dtype_of<T>(), std::ssize(floats));
  convert_row(narrow.data(), dtype_of<T>(), wide.data(), DType::Float32, std::ssize(floats));
  for (size_t i = 0; i < floats.size(); ++i) {
    ASSERT_TRUE(std::isnan(floats[i]) ? std::isnan(wide[i]) : wide[i] == T(floats[i]))
        << floats[i] << " gave " << wide[i];
  }
}

TEST_P(EachTarget, HalvesRoundToNearestEven) {
  expect_conversions_like_the_scalar_type<Half>();
  expect_conversions_like_the_scalar_type<BFloat16>();
}

TEST_P(EachTarget, TransposesEveryElementSize) {
  constexpr int64_t kRows = 19;
  constexpr int64_t kColumns = 37;
  for (const int64_t size : {1, 2, 4, 8, 16}) {
    std::vector<uint8_t> source(kRows * kColumns * size);
    std::iota(source.begin(), source.end(), 0);
    std::vector<uint8_t> target(source.size());
    move_block(source.data(), {1, kRows}, target.data(), {kColumns, 1}, kRows, kColumns, size);
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      ASSERT_EQ(std::memcmp(&target[i * size], &source[(i % kColumns * kRows + i / kColumns) * size], size), 0) << size;
    }
  }
}

}  // namespace
}  // namespace modelrun::cpu
