// Each output row takes two steps: its input rows are blended into one, and that row is filtered along its width.
// The first step is the same for either layout. The second puts channels in the lanes when there are enough of them,
// and neighbouring outputs otherwise.
#include "backends/cpu/image/separable_filter.h"

#include <limits>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/image/pixel_kernels.h"
#include "backends/cpu/threading/parallel.h"
#include "core/base/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/image/separable_filter.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "backends/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// For each vector of an output row, where its lanes find their taps in the blended row.
template <class T>
struct LaneTables {
  using Index = hwy::MakeSigned<T>;
  struct Block {
    int64_t base;
    int64_t taps;
    size_t weights;
    /// Whether a tap's elements all lie in two vectors, so that a permutation can replace the gather.
    bool is_narrow;
  };

  LaneTables() = default;
  LaneTables(const FilterAxis<T>& width, int64_t channels, int64_t lanes, bool weighted) {
    const int64_t length = std::ssize(width.windows) * channels;
    const int64_t padded = round_up(length, lanes);
    offsets.resize(padded);
    counts.resize(padded);
    divisors.resize(padded, 1);
    if (weighted) weights.reserve(padded * width.windows.front().count);
    const auto* next_window = width.windows.data();
    for (int64_t start = 0, next_channel = 0; start < length; start += lanes) {
      Block block{next_window->first * channels, 0, weights.size(), true};
      for (int64_t i = start; i < std::min(start + lanes, length); ++i) {
        const auto& window = *next_window;
        offsets[i] = static_cast<Index>(window.first * channels + next_channel - block.base);
        counts[i] = static_cast<Index>(window.count);
        divisors[i] = window.divisor;
        block.is_narrow &= offsets[i] >= 0 && offsets[i] < 2 * lanes;
        if (window.count > block.taps) {
          block.taps = window.count;
          if (weighted) weights.resize(block.weights + block.taps * lanes);
        }
        for (int64_t tap = 0; weighted && tap < window.count; ++tap)
          weights[block.weights + tap * lanes + i - start] = width.weights[window.weights + tap];
        if (++next_channel < channels) continue;
        next_channel = 0;
        ++next_window;
      }
      blocks.push_back(block);
    }
  }

  CachedVector<Block> blocks;
  CachedVector<Index> offsets;
  CachedVector<Index> counts;
  CachedVector<T> divisors;
  CachedVector<T> weights;
};

template <class T, Blend kBlend>
struct Blender {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;

  static int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Tag())); }
  static Vector identity() {
    return hn::Set(Tag(), kBlend == Blend::Maximum ? -std::numeric_limits<T>::infinity() : 0);
  }
  static HWY_INLINE Vector accumulate(Vector total, Vector value, Vector weight) {
    if constexpr (kBlend == Blend::Maximum) return extreme_of<Reduction::Maximum>(total, value);
    if constexpr (kBlend == Blend::Mean) return hn::Add(total, value);
    return hn::MulAdd(value, weight, total);
  }

  /// Blends `count` runs of `length` elements, lane by lane.
  template <class SourceAt>
  static HWY_INLINE void blend_runs(int64_t count, const SourceAt& source_at, int64_t length, T divisor, T* out) {
    const Tag d;
    const int64_t n = lanes();
    const auto finish = [&](Vector total) HWY_ATTR {
      return kBlend == Blend::Mean && divisor != 1 ? hn::Div(total, hn::Set(d, divisor)) : total;
    };
    int64_t i = 0;
    const auto blend_vectors = [&]<int Count>() HWY_ATTR {
      for (; i + Count * n <= length; i += Count * n) {
        Vector totals[Count];
#pragma GCC unroll 4
        for (Vector& total : totals) total = identity();
        for (int64_t tap = 0; tap < count; ++tap) {
          const WeightedRun<T> run = source_at(tap);
#pragma GCC unroll 4
          for (int v = 0; v < Count; ++v)
            totals[v] = accumulate(totals[v], hn::LoadU(d, run.first + i + v * n), hn::Set(d, run.weight));
        }
#pragma GCC unroll 4
        for (int v = 0; v < Count; ++v) hn::StoreU(finish(totals[v]), d, out + i + v * n);
      }
    };
    blend_vectors.template operator()<4>();
    blend_vectors.template operator()<2>();
    for (; i < length; i += n) {
      const int64_t rest = length - i;
      Vector total = identity();
      for (int64_t tap = 0; tap < count; ++tap) {
        const WeightedRun<T> run = source_at(tap);
        total = accumulate(total, load_up_to(d, run.first + i, rest), hn::Set(d, run.weight));
      }
      store_up_to(finish(total), d, out + i, rest);
    }
  }
};

/// Computes output rows on one thread.
template <class T, Blend kBlend>
class RowFilter {
 public:
  RowFilter(const SeparableFilter<T>& filter, const LaneTables<T>& tables)
      : filter_(filter),
        tables_(tables),
        channels_(filter.layout.channels),
        row_length_(filter.axes[2].input * channels_),
        margin_(tables.blocks.empty() ? 0 : ResizeTaps<T>::kOverhang * channels_),
        scratch_(row_length_ + 2 * margin_ + 2 * Math::lanes()) {}

  void run(const T* input, T* output, int64_t begin, int64_t end) {
    const auto& [depth, height, width] = filter_.axes;
    const int64_t output_length = std::ssize(width.windows) * channels_;
    int64_t y = begin % std::ssize(height.windows);
    int64_t z = begin / std::ssize(height.windows) % std::ssize(depth.windows);
    const int64_t plane_size = depth.input * height.input * row_length_;
    const T* plane = input + begin / std::ssize(height.windows) / std::ssize(depth.windows) * plane_size;
    for (int64_t row = begin; row < end; ++row) {
      T* const out = output + row * output_length;
      if (row > begin && y > 0 && are_alike(height, height.windows[y - 1], height.windows[y])) {
        std::copy_n(out - output_length, output_length, out);
      } else {
        const T* blended = blend_rows(plane, depth.windows[z], height.windows[y]);
        const T divisor = depth.windows[z].divisor * height.windows[y].divisor;
        tables_.blocks.empty() ? filter_across_channels(blended, divisor, out)
                               : filter_across_outputs(blended, divisor, out, output_length);
      }
      if (++y < std::ssize(height.windows)) continue;
      y = 0;
      if (++z < std::ssize(depth.windows)) continue;
      z = 0;
      plane += plane_size;
    }
  }

 private:
  using Math = Blender<T, kBlend>;
  using Tag = typename Math::Tag;
  using Vector = typename Math::Vector;
  using Window = typename FilterAxis<T>::Window;
  using Source = WeightedRun<T>;

  static HWY_INLINE Source source(const FilterAxis<T>& axis, const Window& window, int64_t tap, const T* first,
                                  int64_t stride) {
    const int64_t position = window.first + tap * axis.dilation;
    if constexpr (kBlend != Blend::Weighted) return {first + position * stride, 1};
    return {first + std::clamp<int64_t>(position, 0, axis.input - 1) * stride, axis.weights[window.weights + tap]};
  }

  /// As neighbours are when an image is enlarged by repeating its pixels.
  static bool are_alike(const FilterAxis<T>& axis, const Window& a, const Window& b) {
    return a.first == b.first && a.count == 1 && b.count == 1 && a.divisor == b.divisor &&
           (kBlend != Blend::Weighted || axis.weights[a.weights] == axis.weights[b.weights]);
  }

  const T* blend_rows(const T* plane, const Window& depth_window, const Window& height_window) {
    const auto& [depth, height, width] = filter_.axes;
    const int64_t count = depth_window.count * height_window.count;
    if (count > std::ssize(rows_)) rows_.resize(count);
    Source* const rows = rows_.data();
    for (int64_t z = 0; z < depth_window.count; ++z) {
      const Source slice = source(depth, depth_window, z, plane, height.input * row_length_);
      for (int64_t y = 0; y < height_window.count; ++y) {
        const Source row = source(height, height_window, y, slice.first, row_length_);
        rows[z * height_window.count + y] = {row.first, row.weight * slice.weight};
      }
    }
    if (count == 1 && rows[0].weight == 1 && tables_.blocks.empty()) return rows[0].first;
    T* const blended = scratch_.data() + margin_;
    Math::blend_runs(count, [rows](int64_t tap) { return rows[tap]; }, row_length_, 1, blended);
    for (int64_t i = 0; kBlend == Blend::Weighted && i < margin_; ++i) {
      blended[-1 - i] = blended[channels_ - 1 - i];
      blended[row_length_ + i] = blended[row_length_ + i - channels_];
    }
    return blended;
  }

  void filter_across_channels(const T* row, T divisor, T* out) const {
    const FilterAxis<T>& width = filter_.axes[2];
    const int64_t channels = channels_;
    for (const Window& window : width.windows) {
      const auto source_at = [&](int64_t tap) HWY_ATTR { return source(width, window, tap, row, channels); };
      Math::blend_runs(window.count, source_at, channels, divisor * window.divisor, out);
      out += channels;
    }
  }

  void filter_across_outputs(const T* row, T divisor, T* out, int64_t length) const {
    const Tag d;
    const hn::RebindToSigned<Tag> di;
    const int64_t n = Math::lanes();
    const int64_t step = filter_.axes[2].dilation * channels_;
    int64_t start = 0;
    for (const auto& block : tables_.blocks) {
      const auto offsets = hn::LoadU(di, tables_.offsets.data() + start);
      const auto counts = hn::LoadU(di, tables_.counts.data() + start);
      Vector total = Math::identity();
      for (int64_t tap = 0; tap < block.taps; ++tap) {
        const auto active = hn::RebindMask(d, hn::Gt(counts, hn::Set(di, static_cast<hwy::MakeSigned<T>>(tap))));
        const T* first = row + block.base + tap * step;
        const Vector value = block.is_narrow ? hn::TwoTablesLookupLanes(d, hn::LoadU(d, first), hn::LoadU(d, first + n),
                                                                        hn::IndicesFromVec(d, offsets))
                                             : hn::MaskedGatherIndex(active, d, first, offsets);
        const Vector weight =
            kBlend == Blend::Weighted ? hn::LoadU(d, tables_.weights.data() + block.weights + tap * n) : hn::Zero(d);
        total = hn::IfThenElse(active, Math::accumulate(total, value, weight), total);
      }
      if constexpr (kBlend == Blend::Mean)
        total = hn::Div(total, hn::Mul(hn::Set(d, divisor), hn::LoadU(d, tables_.divisors.data() + start)));
      store_up_to(total, d, out + start, length - start);
      start += n;
    }
  }

  const SeparableFilter<T>& filter_;
  /// Empty when the lanes hold channels.
  const LaneTables<T>& tables_;
  int64_t channels_;
  int64_t row_length_;
  int64_t margin_;
  /// The blended row between its margins, and room for the two vectors that a permutation loads.
  CachedVector<T> scratch_;
  CachedVector<Source> rows_;
};

template <class T>
void filter_planes(const SeparableFilter<T>& filter, const T* input, T* output) {
  const auto& [depth, height, width] = filter.axes;
  const auto [planes, channels] = filter.layout;
  const auto lanes = static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>()));
  const bool across_outputs = 2 * channels <= lanes && width.input * channels < (int64_t{1} << 30);
  const LaneTables<T> tables =
      across_outputs ? LaneTables<T>(width, channels, lanes, filter.blend == Blend::Weighted) : LaneTables<T>();
  const int64_t row_count = planes * std::ssize(depth.windows) * std::ssize(height.windows);
  const int64_t rows_read = depth.windows[0].count * height.windows[0].count;
  const int64_t row_cost = (rows_read * width.input + std::ssize(width.windows)) * channels;
  parallel_for(row_count, grain_for(row_cost), [&](int64_t begin, int64_t end) HWY_ATTR {
    switch (filter.blend) {
      case Blend::Maximum:
        return RowFilter<T, Blend::Maximum>(filter, tables).run(input, output, begin, end);
      case Blend::Mean:
        return RowFilter<T, Blend::Mean>(filter, tables).run(input, output, begin, end);
      case Blend::Weighted:
        return RowFilter<T, Blend::Weighted>(filter, tables).run(input, output, begin, end);
    }
  });
}

template <class T>
void sum_runs(std::span<const WeightedRun<T>> runs, int64_t length, T* output) {
  Blender<T, Blend::Weighted>::blend_runs(std::ssize(runs), [runs](int64_t i) { return runs[i]; }, length, 1, output);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

void apply_filter(const SeparableFilter<float>& filter, const float* input, float* output) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(filter_planes<float>)(filter, input, output);
}

void apply_filter(const SeparableFilter<double>& filter, const double* input, double* output) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(filter_planes<double>)(filter, input, output);
}

const SamplingKernels& sampling_kernels() {
  static const class CpuSampling final : public SamplingKernels {
    void sample_bilinear(const PlanarImage& image, std::span<const float> columns, std::span<const float> rows,
                         float* output, int64_t channel_stride) const override {
      cpu::sample_bilinear(image, columns, rows, output, channel_stride);
    }
    void weighted_sum(std::span<const WeightedRun<float>> runs, int64_t length, float* output) const override {
      HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sum_runs<float>)(runs, length, output);
    }
    void weighted_sum(std::span<const WeightedRun<double>> runs, int64_t length, double* output) const override {
      HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sum_runs<double>)(runs, length, output);
    }
  } kernels;
  return kernels;
}

}  // namespace modelrun::cpu
#endif
