#include "backends/cpu/convolution/winograd_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

namespace {

using winograd::kA;
using winograd::kOutputSide;
using winograd::kPatchSide;
using winograd::kPoints;
using winograd::kTaps;
using winograd::Patch;
using winograd::PointStrides;
using winograd::Problem;
using winograd::Product;

constexpr double kB = 1.0 / kA;
constexpr double kA2 = kA * kA;
constexpr double kB2 = kB * kB;
/// Three sums for each fill three quarters of the registers.
constexpr int kMaxPatches = kLanes >= 16 ? 8 : 4;
constexpr int64_t kTripleFloats = 3 * kMaxPatches * kLanes;
/// A window is quiet if all its inputs are below this share of the patch's largest. In ordinary images hardly any is.
constexpr float kQuietShare = 1.0F / 16;
/// An output below this share of the sum of its patch's may be nothing but rounding error, as where its weights are
/// zero for all the inputs that are not.
constexpr float kNoiseShare = 0x1p-19F;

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
          const Vector input = hn::Set(kFloats, inputs[(point * kMaxPatches + patch) * kLanes]);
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

/// The input under a tap of the patch.
HWY_INLINE const float* find_input(const Problem& problem, const Patch& patch, int64_t row, int64_t column) {
  const Images& input = problem.input;
  const int64_t y = patch.y + row * problem.window.dilation[1] - problem.window.padding[1];
  const int64_t x = patch.x + column * problem.window.dilation[2] - problem.window.padding[2];
  if (y < 0 || y >= input.size[1] || x < 0 || x >= input.size[2]) return problem.zeros;
  return input.data + ((patch.image * input.size[1] + y) * input.size[2] + x) * input.channels;
}

using PatchPixels = const float* [kPatchSide][kPatchSide];

/// Whether every channel's magnitude is below `bound`, which that of a NaN is not.
HWY_INLINE bool is_below(const float* pixel, int64_t channels, float bound) {
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const Vector size = hn::Abs(load_up_to(pixel + channel, channels - channel));
    if (!hn::AllTrue(kFloats, hn::Lt(size, hn::Set(kFloats, bound)))) return false;
  }
  return true;
}

/// The outputs, as bits, whose whole window is below `bound`.
HWY_NOINLINE uint32_t windows_below(const PatchPixels& pixels, int64_t channels, float bound) {
  constexpr uint64_t kFirstWindow = 0b000111'000111'000111;
  uint64_t loud = 0;
  for (int pixel = 0; pixel < kPoints; ++pixel) {
    loud |= uint64_t{!is_below(pixels[pixel / kPatchSide][pixel % kPatchSide], channels, bound)} << pixel;
  }
  uint32_t outputs = 0;
  for (int output = 0; output < kOutputSide * kOutputSide; ++output) {
    const uint64_t window = kFirstWindow << (output / kOutputSide * kPatchSide + output % kOutputSide);
    outputs |= uint32_t{(loud & window) == 0} << output;
  }
  return outputs;
}

HWY_INLINE void find_quiet_windows(const PatchPixels& pixels, int64_t channels, float largest, Patch& patch) {
  const float bound = largest * kQuietShare;
  // Every window holds one of the four pixels in the middle.
  const auto is_quiet = [&](int row, int column) HWY_ATTR { return is_below(pixels[row][column], channels, bound); };
  if (largest == 0 || !(is_quiet(2, 2) || is_quiet(2, 3) || is_quiet(3, 2) || is_quiet(3, 3))) return;
  patch.quiet = windows_below(pixels, channels, bound);
  if (patch.quiet != 0) patch.blank = windows_below(pixels, channels, std::numeric_limits<float>::denorm_min());
}

void transform_input(const Problem& problem, Patch& patch, float* points, const PointStrides& strides) {
  const auto [triple, point, vector] = strides;
  PatchPixels pixels;
  for (int row = 0; row < kPatchSide; ++row) {
    for (int column = 0; column < kPatchSide; ++column) pixels[row][column] = find_input(problem, patch, row, column);
  }
  const int64_t channels = problem.input.channels;
  Vector largest = hn::Zero(kFloats);
  for (int64_t channel = 0; channel < channels; channel += kLanes, points += vector) {
    Vector halfway[kPatchSide][kPatchSide];
    for (int column = 0; column < kPatchSide; ++column) {
      Vector in[kPatchSide];
      Vector out[kPatchSide];
      MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) {
        in[row] = load_up_to(pixels[row][column] + channel, channels - channel);
      }
      const auto larger = [&](int row) HWY_ATTR { return hn::Max(hn::Abs(in[row]), hn::Abs(in[row + 1])); };
      largest = hn::Max(largest, hn::Max(hn::Max(larger(0), larger(2)), larger(4)));
      inputs_to_points(in, out);
      MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) halfway[row][column] = out[row];
    }
    for (int row = 0; row < kPatchSide; ++row) {
      Vector out[kPatchSide];
      inputs_to_points(halfway[row], out);
      MODELRUN_UNROLLED for (int column = 0; column < kPatchSide; ++column) {
        hn::Store(out[column], kFloats, points + (2 * row + column / 3) * triple + column % 3 * point);
      }
    }
  }
  find_quiet_windows(pixels, channels, hn::ReduceMax(kFloats, largest), patch);
}

/// One output's vector of channels from `first` on, by the definition.
HWY_NOINLINE Vector sum_directly(const Problem& problem, const Patch& patch, int row, int column, int64_t first) {
  if ((patch.blank >> (row * kOutputSide + column) & 1U) != 0) return hn::Zero(kFloats);
  const float* inputs[kTaps];
  for (int tap = 0; tap < kTaps; ++tap) inputs[tap] = find_input(problem, patch, row + tap / 3, column + tap % 3);
  Vector sums[3] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
  const float* weights = problem.weights + first * problem.input.channels * kTaps;
  for (int64_t channel = 0; channel < problem.input.channels; ++channel) {
    MODELRUN_UNROLLED for (int tap = 0; tap < kTaps; ++tap, weights += kLanes) {
      sums[tap % 3] = hn::MulAdd(hn::Set(kFloats, inputs[tap][channel]), hn::Load(kFloats, weights), sums[tap % 3]);
    }
  }
  return hn::Add(hn::Add(sums[0], sums[1]), sums[2]);
}

/// Returns the magnitude below which a sum is not to be trusted. That is NaN unless all are finite, since the
/// transforms spread an infinity or a NaN over the whole patch.
HWY_INLINE Vector sum_points(const float* points, int64_t stride, Vector (&sums)[kOutputSide][kOutputSide]) {
  Vector halfway[kOutputSide][kPatchSide];
  for (int column = 0; column < kPatchSide; ++column) {
    Vector in[kPatchSide];
    Vector out[kOutputSide];
    MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) {
      in[row] = hn::Load(kFloats, points + (row * kPatchSide + column) * stride);
    }
    points_to_outputs(in, out);
    MODELRUN_UNROLLED for (int row = 0; row < kOutputSide; ++row) halfway[row][column] = out[row];
  }
  Vector total = hn::Zero(kFloats);
  for (int row = 0; row < kOutputSide; ++row) {
    points_to_outputs(halfway[row], sums[row]);
    const auto pair = [&](int at) HWY_ATTR { return hn::Add(hn::Abs(sums[row][at]), hn::Abs(sums[row][at + 1])); };
    total = hn::Add(total, hn::Add(pair(0), pair(2)));
  }
  return times_plus(kNoiseShare, total, hn::Sub(total, total));
}

void transform_output(const Problem& problem, const Patch& patch, int64_t first, int64_t count, const float* sums,
                      const PointStrides& strides) {
  const Images output = problem.output;
  const FloatEpilogue in_registers = problem.epilogue.in_registers;
  const Extent& dilation = problem.window.dilation;
  const int64_t rows = std::min(kOutputSide, divide_up(output.size[1] - patch.y, dilation[1]));
  const int64_t columns = std::min(kOutputSide, divide_up(output.size[2] - patch.x, dilation[2]));
  const int64_t row_stride = dilation[1] * output.size[2] * output.channels;
  const int64_t column_stride = dilation[2] * output.channels;
  const int64_t origin = ((patch.image * output.size[1] + patch.y) * output.size[2] + patch.x) * output.channels;
  for (int64_t channel = first; channel < first + count; channel += kLanes, sums += strides.vector) {
    const int64_t left = first + count - channel;
    const Vector bias = load_bias(in_registers, channel, left);
    Vector results[kOutputSide][kOutputSide];
    const Vector noise = sum_points(sums, strides.point, results);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        const int64_t offset = origin + row * row_stride + column * column_stride + channel;
        Vector result = results[row][column];
        const bool is_quiet = (patch.quiet >> (row * kOutputSide + column) & 1U) != 0;
        if (HWY_UNLIKELY(is_quiet || !hn::AllTrue(kFloats, hn::Ge(hn::Abs(result), noise)))) {
          result = sum_directly(problem, patch, row, column, channel);
        }
        store_sum(hn::Add(result, bias), in_registers, output.data, offset, left);
      }
    }
  }
  for (int row = 0; row < rows; ++row)
    problem.epilogue.finish(output.data, {origin + row * row_stride + first, columns, column_stride, count});
}

template <int... kIndex>
winograd::Kernels list_kernels(std::integer_sequence<int, kIndex...> /*indices*/) {
  return {.lanes = kLanes,
          .max_patches = kMaxPatches,
          .multiply = {&multiply<kIndex + 1, false>...},
          .mix_and_multiply = {&multiply<kIndex + 1, true>...},
          .transform_input = &transform_input,
          .transform_output = &transform_output};
}

}  // namespace

winograd::Kernels winograd_kernels() { return list_kernels(std::make_integer_sequence<int, kMaxPatches>()); }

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
