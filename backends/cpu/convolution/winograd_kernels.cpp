#include "backends/cpu/convolution/winograd_kernels.h"

#include <algorithm>

#include "backends/cpu/gemm/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/convolution/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {
namespace {

using winograd::kA;
using winograd::kOutputSide;
using winograd::kPatchSide;
using winograd::kPoints;
using winograd::kTaps;
using winograd::Patch;
using winograd::Problem;
using winograd::Product;

constexpr double kB = 1.0 / kA;
constexpr double kA2 = kA * kA;
constexpr double kB2 = kB * kB;
/// Three sums for each fill three quarters of the registers.
constexpr int kMostPatches = kLanes >= 16 ? 8 : 4;
constexpr int64_t kTripleFloats = 3 * kMostPatches * kLanes;

HWY_INLINE Vector splat(double value) { return hn::Set(kFloats, static_cast<float>(value)); }
HWY_INLINE Vector times(double factor, Vector value) { return hn::Mul(splat(factor), value); }
HWY_INLINE Vector times_plus(double factor, Vector value, Vector addend) {
  return hn::MulAdd(splat(factor), value, addend);
}

/// Gives even + point * odd, and even - point * odd.
HWY_INLINE void at_both_signs(double point, Vector even, Vector odd, Vector& positive, Vector& negative) {
  positive = times_plus(point, odd, even);
  negative = hn::NegMulAdd(splat(point), odd, even);
}

/// The coefficients are those of Lagrange's polynomials, without their divisors.
HWY_INLINE void inputs_to_points(const Vector (&in)[kPatchSide], Vector (&out)[kPatchSide]) {
  out[0] = times_plus(-kA2 - kB2, in[2], hn::Add(in[0], in[4]));
  at_both_signs(kA, times_plus(-kB2, in[2], in[4]), times_plus(-kB2, in[1], in[3]), out[1], out[2]);
  out[3] = times_plus(-kA2 - kB2, in[3], hn::Add(in[1], in[5]));
  at_both_signs(kB, times_plus(-kA2, in[2], in[4]), times_plus(-kA2, in[1], in[3]), out[4], out[5]);
}

HWY_INLINE void points_to_outputs(const Vector (&in)[kPatchSide], Vector (&out)[kOutputSide]) {
  // Lagrange's divisors. Reversed taps give a filter's value at b divided by b * b, which cancels part of one.
  constexpr double kForA = 1 / (2 * kA2 * (kA2 - kB2));
  constexpr double kForB = 1 / (2 * (kB2 - kA2));
  const Vector even_a = times(kForA, hn::Add(in[1], in[2]));
  const Vector odd_a = times(kForA * kA, hn::Sub(in[1], in[2]));
  const Vector even_b = times(kForB, hn::Add(in[4], in[5]));
  const Vector odd_b = times(kForB * kB, hn::Sub(in[4], in[5]));
  out[0] = hn::Add(in[0], hn::Add(even_a, even_b));
  out[1] = hn::Add(odd_a, odd_b);
  out[2] = times_plus(kA2, even_a, times(kB2, even_b));
  out[3] = times_plus(kA2, odd_a, times_plus(kB2, odd_b, in[3]));
}

template <int kPatches, bool kMixes>
void multiply(Product& product) {
  Vector sums[3][kPatches];
  MODELRUN_UNROLLED for (auto& point : sums) { MODELRUN_UNROLLED for (Vector& sum : point) sum = hn::Zero(kFloats); }
  const Product given = product;
  const float* taps = given.taps;
  const float* inputs = given.inputs;
  float* mixed = given.mixed;
  uintptr_t prefetch = given.prefetch;
  for (int64_t left = given.channels; left > 0; left -= kLanes, inputs += kTripleFloats - kLanes) {
    for (const float* end = inputs + std::min(left, kLanes); inputs != end; ++inputs) {
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      prefetch += given.prefetch_step;
      const auto tap = [&](int64_t offset) HWY_ATTR {
        Vector value = hn::Load(kFloats, taps + offset);
        if constexpr (kMixes) {
          const Vector point = hn::Set(kFloats, given.mix_point);
          value = hn::MulAdd(point, hn::Load(kFloats, taps + given.mix_step + offset), value);
          value = hn::MulAdd(point, value, hn::Load(kFloats, taps - given.mix_step + offset));
          hn::Store(value, kFloats, mixed + offset);
        }
        keep_in_register(value);
        return value;
      };
      const auto add = [&](int point, Vector weight) HWY_ATTR {
        MODELRUN_UNROLLED for (int patch = 0; patch < kPatches; ++patch) {
          const Vector input = hn::Set(kFloats, inputs[(point * kMostPatches + patch) * kLanes]);
          sums[point][patch] = hn::MulAdd(weight, input, sums[point][patch]);
        }
      };
      const Vector near = tap(kMixes ? 0 : given.near);
      add(0, near);
      const Vector even = times_plus(kA2, tap(kMixes ? 2 * kLanes : given.far), near);
      Vector positive;
      Vector negative;
      at_both_signs(kA, even, tap(kLanes), positive, negative);
      add(1, positive);
      add(2, negative);
      taps += given.stride;
      mixed += 3 * kLanes;
    }
  }
  product.prefetch = prefetch;
  MODELRUN_UNROLLED for (int patch = 0; patch < kPatches; ++patch) {
    MODELRUN_UNROLLED for (int point = 0; point < 3; ++point) {
      hn::Store(sums[point][patch], kFloats, given.sums + (patch * kPoints + point) * kLanes);
    }
  }
}

/// The input under a tap of the patch, or null in the padding.
HWY_INLINE const float* find_input(const Problem& problem, const Patch& patch, int64_t row, int64_t column) {
  const Images& input = problem.input;
  const int64_t y = patch.y + row * problem.window.dilation[1] - problem.window.padding[1];
  const int64_t x = patch.x + column * problem.window.dilation[2] - problem.window.padding[2];
  if (y < 0 || y >= input.size[1] || x < 0 || x >= input.size[2]) return nullptr;
  return input.data + ((patch.image * input.size[1] + y) * input.size[2] + x) * input.channels;
}

void transform_input(const Problem& problem, const Patch& patch, const float* zeros, float* points, int64_t stride) {
  const float* pixels[kPatchSide][kPatchSide];
  for (int row = 0; row < kPatchSide; ++row) {
    for (int column = 0; column < kPatchSide; ++column) {
      const float* pixel = find_input(problem, patch, row, column);
      pixels[row][column] = pixel != nullptr ? pixel : zeros;
    }
  }
  const int64_t channels = problem.input.channels;
  for (int64_t channel = 0; channel < channels; channel += kLanes, points += kTripleFloats) {
    Vector halfway[kPatchSide][kPatchSide];
    for (int column = 0; column < kPatchSide; ++column) {
      Vector in[kPatchSide];
      Vector out[kPatchSide];
      MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) {
        in[row] = load_up_to(pixels[row][column] + channel, channels - channel);
      }
      inputs_to_points(in, out);
      MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) halfway[row][column] = out[row];
    }
    for (int row = 0; row < kPatchSide; ++row) {
      Vector out[kPatchSide];
      inputs_to_points(halfway[row], out);
      MODELRUN_UNROLLED for (int column = 0; column < kPatchSide; ++column) {
        hn::Store(out[column], kFloats, points + (2 * row + column / 3) * stride + column % 3 * kMostPatches * kLanes);
      }
    }
  }
}

/// The vector of outputs from channel `first` on, by the definition.
HWY_NOINLINE void sum_directly(const Problem& problem, const Patch& patch, int64_t first,
                               Vector (&sums)[kOutputSide][kOutputSide]) {
  const int64_t channels = problem.input.channels;
  for (int output = 0; output < kOutputSide * kOutputSide; ++output) {
    Vector sum = hn::Zero(kFloats);
    for (int tap = 0; tap < kTaps; ++tap) {
      const float* input = find_input(problem, patch, output / kOutputSide + tap / 3, output % kOutputSide + tap % 3);
      const float* weights = problem.weights + first * channels * kTaps + tap * kLanes;
      for (int64_t channel = 0; input != nullptr && channel < channels; ++channel) {
        sum = hn::MulAdd(hn::Set(kFloats, input[channel]), hn::Load(kFloats, weights + channel * kTaps * kLanes), sum);
      }
    }
    sums[output / kOutputSide][output % kOutputSide] = sum;
  }
}

/// Returns whether all the sums are finite.
HWY_INLINE bool sum_points(const float* points, Vector (&sums)[kOutputSide][kOutputSide]) {
  Vector halfway[kOutputSide][kPatchSide];
  for (int column = 0; column < kPatchSide; ++column) {
    Vector in[kPatchSide];
    Vector out[kOutputSide];
    MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) {
      in[row] = hn::Load(kFloats, points + (row * kPatchSide + column) * kLanes);
    }
    points_to_outputs(in, out);
    MODELRUN_UNROLLED for (int row = 0; row < kOutputSide; ++row) halfway[row][column] = out[row];
  }
  Vector total = hn::Zero(kFloats);
  for (int row = 0; row < kOutputSide; ++row) {
    points_to_outputs(halfway[row], sums[row]);
    total = hn::Add(total, hn::Add(hn::Add(sums[row][0], sums[row][1]), hn::Add(sums[row][2], sums[row][3])));
  }
  return hn::AllTrue(kFloats, hn::IsFinite(total));
}

void transform_output(const Problem& problem, const Patch& patch, int64_t first, int64_t count, const float* sums,
                      int64_t stride) {
  const Images output = problem.output;
  const Finish finish = problem.finish;
  const Extent& dilation = problem.window.dilation;
  const int64_t rows = std::min(kOutputSide, divide_up(output.size[1] - patch.y, dilation[1]));
  const int64_t columns = std::min(kOutputSide, divide_up(output.size[2] - patch.x, dilation[2]));
  const int64_t row_stride = dilation[1] * output.size[2] * output.channels;
  const int64_t column_stride = dilation[2] * output.channels;
  const int64_t origin = ((patch.image * output.size[1] + patch.y) * output.size[2] + patch.x) * output.channels;
  const Vector low = hn::Set(kFloats, finish.low);
  const Vector high = hn::Set(kFloats, finish.high);
  for (int64_t channel = first; channel < first + count; channel += kLanes, sums += stride) {
    const int64_t left = first + count - channel;
    const Vector bias = finish.bias != nullptr ? load_up_to(finish.bias + channel, left) : hn::Zero(kFloats);
    Vector results[kOutputSide][kOutputSide];
    // The transforms spread an infinity or a NaN over the whole patch, also to outputs whose window misses it.
    if (!sum_points(sums, results)) sum_directly(problem, patch, channel, results);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        const int64_t offset = origin + row * row_stride + column * column_stride + channel;
        Vector result = hn::Add(results[row][column], bias);
        if (finish.residual != nullptr) result = hn::Add(result, load_up_to(finish.residual + offset, left));
        store_up_to(clamp_vector(result, low, high), output.data + offset, left);
      }
    }
  }
  for (int row = 0; finish.activation && row < rows; ++row) {
    activate(finish.activation, output.data + origin + row * row_stride + first, columns, count, column_stride);
  }
}

template <int... kIndex>
winograd::Kernels list_kernels(std::integer_sequence<int, kIndex...> /*indices*/) {
  return {.lanes = kLanes,
          .most_patches = kMostPatches,
          .multiply = {&multiply<kIndex + 1, false>...},
          .mix_and_multiply = {&multiply<kIndex + 1, true>...},
          .transform_input = &transform_input,
          .transform_output = &transform_output};
}

}  // namespace

winograd::Kernels winograd_kernels() { return list_kernels(std::make_integer_sequence<int, kMostPatches>()); }

}  // namespace modelrun::cpu::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu::convolution {

HWY_EXPORT(winograd_kernels);

const winograd::Kernels& winograd::kernels() {
  static const Kernels chosen = HWY_DYNAMIC_DISPATCH(winograd_kernels)();
  return chosen;
}

}  // namespace modelrun::cpu::convolution
#endif
