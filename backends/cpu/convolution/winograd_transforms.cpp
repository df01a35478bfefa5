// The filter and the patch are polynomials, evaluated at 0, infinity, +-a and +-b in that order. The textbook's
// a = 1 and b = 2 lose several times more precision than these. Lagrange's divisors are all in the output transform.
#include "backends/cpu/convolution/winograd_transforms.h"

#include <algorithm>

#include "backends/cpu/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/convolution/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {
namespace {

using winograd::kOutputSide;
using winograd::kPatchSide;
using winograd::Patch;

constexpr double kA = 0.625;
constexpr double kB = 1.5;
constexpr double kA2 = kA * kA;
constexpr double kB2 = kB * kB;

HWY_INLINE Vector times(double factor, Vector value) {
  return hn::Mul(hn::Set(kFloats, static_cast<float>(factor)), value);
}

HWY_INLINE Vector times_plus(double factor, Vector value, Vector addend) {
  return hn::MulAdd(hn::Set(kFloats, static_cast<float>(factor)), value, addend);
}

/// Gives even + point * odd, and even - point * odd.
HWY_INLINE void at_both_signs(double point, Vector even, Vector odd, Vector& positive, Vector& negative) {
  positive = times_plus(point, odd, even);
  negative = hn::NegMulAdd(hn::Set(kFloats, static_cast<float>(point)), odd, even);
}

HWY_INLINE void inputs_to_points(const Vector (&in)[kPatchSide], Vector (&out)[kPatchSide]) {
  out[0] = times_plus(kA2 * kB2, in[0], times_plus(-kA2 - kB2, in[2], in[4]));
  out[1] = times_plus(kA2 * kB2, in[1], times_plus(-kA2 - kB2, in[3], in[5]));
  at_both_signs(kA, times_plus(-kB2, in[2], in[4]), times_plus(-kB2, in[1], in[3]), out[2], out[3]);
  at_both_signs(kB, times_plus(-kA2, in[2], in[4]), times_plus(-kA2, in[1], in[3]), out[4], out[5]);
}

/// Evaluates three taps at one pair of points.
HWY_INLINE void taps_to_points(int pair, const Vector (&taps)[3], Vector& first, Vector& second) {
  if (pair == 0) {
    first = taps[0];
    second = taps[2];
  } else {
    const double point = pair == 1 ? kA : kB;
    at_both_signs(point, times_plus(point * point, taps[2], taps[0]), taps[1], first, second);
  }
}

HWY_INLINE void points_to_outputs(const Vector (&in)[kPatchSide], Vector (&out)[kOutputSide]) {
  constexpr double kOverA = 1 / (2 * kA2 * (kA2 - kB2));
  constexpr double kOverB = 1 / (2 * kB2 * (kB2 - kA2));
  const Vector even_a = times(kOverA, hn::Add(in[2], in[3]));
  const Vector odd_a = times(kOverA * kA, hn::Sub(in[2], in[3]));
  const Vector even_b = times(kOverB, hn::Add(in[4], in[5]));
  const Vector odd_b = times(kOverB * kB, hn::Sub(in[4], in[5]));
  out[0] = times_plus(1 / (kA2 * kB2), in[0], hn::Add(even_a, even_b));
  out[1] = hn::Add(odd_a, odd_b);
  out[2] = times_plus(kA2, even_a, times(kB2, even_b));
  out[3] = times_plus(kA2, odd_a, times_plus(kB2, odd_b, in[1]));
}

/// The input under a tap of the patch, or null in the padding.
const float* find_input(const DirectProblem& problem, const Patch& patch, int64_t row, int64_t column) {
  const Images& input = problem.input;
  const int64_t y = patch.y + row * problem.window.dilation[1] - problem.window.padding[1];
  const int64_t x = patch.x + column * problem.window.dilation[2] - problem.window.padding[2];
  if (y < 0 || y >= input.size[1] || x < 0 || x >= input.size[2]) return nullptr;
  return input.data + ((patch.image * input.size[1] + y) * input.size[2] + x) * input.channels;
}

void transform_input(const DirectProblem& problem, const Patch& patch, const float* zeros, float* points,
                     int64_t stride) {
  const float* pixels[kPatchSide][kPatchSide];
  for (int row = 0; row < kPatchSide; ++row) {
    for (int column = 0; column < kPatchSide; ++column) {
      const float* pixel = find_input(problem, patch, row, column);
      pixels[row][column] = pixel != nullptr ? pixel : zeros;
    }
  }
  const int64_t channels = problem.input.channels;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = std::min(next, channels - kLanes);
    Vector halfway[kPatchSide][kPatchSide];
    for (int column = 0; column < kPatchSide; ++column) {
      Vector in[kPatchSide];
      Vector out[kPatchSide];
      MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) {
        in[row] = hn::LoadU(kFloats, pixels[row][column] + channel);
      }
      inputs_to_points(in, out);
      MODELRUN_UNROLLED for (int row = 0; row < kPatchSide; ++row) halfway[row][column] = out[row];
    }
    float* target = points + channel;
    for (const auto& row : halfway) {
      Vector out[kPatchSide];
      inputs_to_points(row, out);
      MODELRUN_UNROLLED for (int column = 0; column < kPatchSide; ++column, target += stride) {
        hn::StoreU(out[column], kFloats, target);
      }
    }
  }
}

template <int kPass>
void transform_weights_for(const float* taps, int64_t tap_stride, int64_t count, float* points, int64_t stride) {
  for (int64_t index = 0; index < count; index += kLanes) {
    Vector rows[2][3];
    MODELRUN_UNROLLED for (int column = 0; column < 3; ++column) {
      Vector in[3];
      MODELRUN_UNROLLED for (int row = 0; row < 3; ++row) {
        in[row] = hn::Load(kFloats, taps + (row * 3 + column) * tap_stride + index);
      }
      taps_to_points(kPass, in, rows[0][column], rows[1][column]);
    }
    float* target = points + index;
    MODELRUN_UNROLLED for (const auto& row : rows) {
      MODELRUN_UNROLLED for (int pair = 0; pair < 3; ++pair, target += 2 * stride) {
        Vector first;
        Vector second;
        taps_to_points(pair, row, first, second);
        hn::Store(first, kFloats, target);
        hn::Store(second, kFloats, target + stride);
      }
    }
  }
}

void transform_weights(int64_t pass, const float* taps, int64_t tap_stride, int64_t count, float* points,
                       int64_t stride) {
  constexpr std::array kPasses{&transform_weights_for<0>, &transform_weights_for<1>, &transform_weights_for<2>};
  kPasses[pass](taps, tap_stride, count, points, stride);
}

/// One vector of one output, by the definition.
HWY_NOINLINE Vector sum_directly(const DirectProblem& problem, const Patch& patch, int row, int column,
                                 const float* weights, int64_t width) {
  const int64_t channels = problem.input.channels;
  Vector sum = hn::Zero(kFloats);
  for (int tap = 0; tap < 9; ++tap) {
    const float* input = find_input(problem, patch, row + tap / 3, column + tap % 3);
    for (int64_t channel = 0; input != nullptr && channel < channels; ++channel) {
      sum = hn::MulAdd(hn::Set(kFloats, input[channel]),
                       hn::Load(kFloats, weights + (tap * channels + channel) * width), sum);
    }
  }
  return sum;
}

/// Returns whether all the sums are finite.
HWY_INLINE bool sum_points(const float* points, int64_t stride, Vector (&sums)[kOutputSide][kOutputSide]) {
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
    total = hn::Add(total, hn::Add(hn::Add(sums[row][0], sums[row][1]), hn::Add(sums[row][2], sums[row][3])));
  }
  return hn::AllTrue(kFloats, hn::IsFinite(total));
}

void transform_output(const DirectProblem& problem, const Patch& patch, const Panel& panel, const float* points,
                      int64_t stride) {
  const Images& output = problem.output;
  const Finish finish = problem.finish;
  const Extent& dilation = problem.window.dilation;
  const int64_t rows = std::min(kOutputSide, divide_up(output.size[1] - patch.y, dilation[1]));
  const int64_t columns = std::min(kOutputSide, divide_up(output.size[2] - patch.x, dilation[2]));
  const int64_t row_stride = dilation[1] * output.size[2] * output.channels;
  const int64_t column_stride = dilation[2] * output.channels;
  const int64_t origin =
      ((patch.image * output.size[1] + patch.y) * output.size[2] + patch.x) * output.channels + panel.first_output;
  const Vector low = hn::Set(kFloats, finish.low);
  const Vector high = hn::Set(kFloats, finish.high);
  float* const target = output.data;
  for (int64_t channel = 0; channel < panel.outputs; channel += kLanes) {
    const int64_t count = panel.outputs - channel;
    const Vector bias =
        finish.bias != nullptr ? load_up_to(finish.bias + panel.first_output + channel, count) : hn::Zero(kFloats);
    Vector sums[kOutputSide][kOutputSide];
    // The transforms spread an infinity or a NaN over the whole patch, also to outputs whose window misses it.
    const bool is_finite = sum_points(points + channel, stride, sums);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        Vector sum = HWY_LIKELY(is_finite) ? sums[row][column]
                                           : sum_directly(problem, patch, row, column,
                                                          problem.weights + panel.offset + channel, panel.width);
        const int64_t offset = origin + row * row_stride + column * column_stride + channel;
        sum = hn::Add(sum, bias);
        if (finish.residual != nullptr) sum = hn::Add(sum, load_up_to(finish.residual + offset, count));
        store_up_to(clamp_vector(sum, low, high), target + offset, count);
      }
    }
  }
  for (int row = 0; finish.activation && row < rows; ++row) {
    activate(finish.activation, target + origin + row * row_stride, columns, panel.outputs, column_stride);
  }
}

}  // namespace

winograd::Transforms all_transforms() { return {&transform_input, &transform_weights, &transform_output}; }

}  // namespace modelrun::cpu::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu::convolution {

HWY_EXPORT(all_transforms);

const winograd::Transforms& winograd::transforms() {
  static const Transforms chosen = HWY_DYNAMIC_DISPATCH(all_transforms)();
  return chosen;
}

}  // namespace modelrun::cpu::convolution
#endif
