#include "backends/cpu/convolution/strip.h"

#include <algorithm>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/strip.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

namespace {

/// Which channels read each other.
enum class Groups : uint8_t { None, WithinVectors, WholeVectors };

/// The offsets move the strip along its rows.
template <int kTaps, int kStep, Groups kGroups>
HWY_INLINE void convolve_vector(const Strip& strip, int64_t channel, int64_t input_offset, int64_t output_offset) {
  constexpr int kInputs = (kStripPixels - 1) * kStep + kTaps;
  const Vector bias = load_bias(strip.epilogue.in_registers, channel, kLanes);
  Vector sums[kStripPixels];
  MODELRUN_UNROLLED for (Vector& sum : sums) sum = bias;
  const int64_t group = kGroups == Groups::None ? 1 : strip.group;
  const hn::RebindToSigned<Floats> indices;
  for (int64_t member = 0; member < group; ++member) {
    // Gives each lane this member of its own group.
    const auto first_members = hn::And(hn::Iota(indices, 0), hn::Set(indices, -group));
    const auto members = hn::IndicesFromVec(kFloats, hn::Add(first_members, hn::Set(indices, member)));
    for (int64_t run = 0; run < strip.runs; ++run) {
      Vector weights[kTaps];
      MODELRUN_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
        weights[tap] = hn::LoadU(kFloats, strip.weights[run] + (tap * group + member) * strip.channels + channel);
      }
      MODELRUN_UNROLLED for (int column = 0; column < kInputs; ++column) {
        const float* const pixel_start = strip.inputs[run * kInputs + column] + (input_offset + channel);
        Vector input =
            kGroups == Groups::WholeVectors ? hn::Set(kFloats, pixel_start[member]) : hn::LoadU(kFloats, pixel_start);
        if constexpr (kGroups == Groups::WithinVectors) input = hn::TableLookupLanes(input, members);
        keep_in_register(input);
        MODELRUN_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
          const int pixel = (column - tap) / kStep;
          if (column >= tap && (column - tap) % kStep == 0 && pixel < kStripPixels) {
            sums[pixel] = hn::MulAdd(input, weights[tap], sums[pixel]);
            // Or else GCC loads all the inputs first, and runs out of registers.
            keep_in_register(sums[pixel]);
          }
        }
      }
    }
  }
  int64_t offset = output_offset + channel;
  MODELRUN_UNROLLED for (int pixel = 0; pixel < kStripPixels; ++pixel, offset += strip.output_step) {
    if (pixel >= strip.pixels) break;
    store_sum(sums[pixel], strip.epilogue.in_registers, strip.output, offset, kLanes);
  }
}

template <int kTaps, int kStep, Groups kGroups>
void convolve_strip(const Strip& original) {
  const Strip strip = original;
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) {
    const int64_t origin = strip.output_offset + repeat * kStripPixels * strip.output_step;
    for (int64_t next = strip.first_channel; next < strip.last_channel; next += kLanes) {
      // The last vector overlaps the one before it, rather than reach past the channels.
      convolve_vector<kTaps, kStep, kGroups>(strip, std::min(next, strip.last_channel - kLanes),
                                             repeat * strip.input_advance, origin);
    }
    original.epilogue.finish(strip.output, {origin + strip.first_channel, strip.pixels, strip.output_step,
                                            strip.last_channel - strip.first_channel});
  }
}

template <int kTaps, int kStep, Groups kGroups = Groups::None>
constexpr StripKernel kStripKernel{&convolve_strip<kTaps, kStep, kGroups>, kTaps, kStep};
template <Groups kGroups>
constexpr StripKernel kGroupedKernels[] = {kStripKernel<3, 1, kGroups>, kStripKernel<3, 2, kGroups>,
                                           kStripKernel<1, 1, kGroups>};

}  // namespace

StripKernel choose_strip_kernel(int64_t width, int64_t stride, int64_t dilation, int64_t group) {
  constexpr StripKernel kDepthwise[] = {kStripKernel<3, 1>, kStripKernel<3, 2>, kStripKernel<5, 1>,
                                        kStripKernel<5, 2>, kStripKernel<7, 1>, kStripKernel<1, 1>};
  const auto kernels = group == 1        ? std::span<const StripKernel>(kDepthwise)
                       : group == kLanes ? kGroupedKernels<Groups::WholeVectors>
                                         : kGroupedKernels<Groups::WithinVectors>;
  // The last takes one tap at a time, and so any window.
  return *std::find_if(kernels.begin(), kernels.end() - 1, [&](const StripKernel& kernel) {
    return dilation == 1 && width % kernel.taps == 0 && stride == kernel.step;
  });
}

}  // namespace modelrun::cpu::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu::convolution {

HWY_EXPORT(choose_strip_kernel);

StripKernel strip_kernel(int64_t width, int64_t stride, int64_t dilation, int64_t group) {
  return HWY_DYNAMIC_DISPATCH(choose_strip_kernel)(width, stride, dilation, group);
}

}  // namespace modelrun::cpu::convolution
#endif
