#include "backends/segments.h"

#include <algorithm>

#include "backends/cpu/elementwise/tile.h"
#include "backends/parallel_for.h"
#include "core/base/check.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/indexing/segments.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

/// Rows are gathered in groups of this many, whose running result stays in registers.
constexpr int64_t kGroup = 16;
/// Of each row. The processor sees for itself that a longer one goes on.
constexpr int64_t kPrefetchedBytes = 256;
/// What the second-level cache surely holds.
constexpr int64_t kCachedTableBytes = int64_t{256} << 10U;

template <Reduction Kind, class T>
void combine_rows(const T* const* rows, const T* factors, int64_t count, T* out, int64_t width) {
  constexpr int64_t kLaneCount = Fold<Kind, T>::kLaneCount;
  const hn::ScalableTag<T> d;
  const auto absorb = [&](hn::Vec<decltype(d)> partial, hn::Vec<decltype(d)> x, int64_t row) HWY_ATTR {
    return Kind == Reduction::Sum ? hn::MulAdd(x, hn::Set(d, factors[row]), partial) : Fold<Kind, T>::join(partial, x);
  };
  int64_t column = 0;
  const auto combine_vectors = [&]<int kVectors>() HWY_ATTR {
    for (; column + kVectors * kLaneCount <= width; column += kVectors * kLaneCount) {
      hn::Vec<decltype(d)> partial[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) partial[v] = hn::LoadU(d, out + column + v * kLaneCount);
      for (int64_t row = 0; row < count; ++row) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v)
          partial[v] = absorb(partial[v], hn::LoadU(d, rows[row] + column + v * kLaneCount), row);
      }
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) hn::StoreU(partial[v], d, out + column + v * kLaneCount);
    }
  };
  combine_vectors.template operator()<8>();
  combine_vectors.template operator()<4>();
  for (; column < width; column += kLaneCount) {
    auto partial = load_up_to(d, out + column, width - column);
    for (int64_t row = 0; row < count; ++row)
      partial = absorb(partial, load_up_to(d, rows[row] + column, width - column), row);
    store_up_to(partial, d, out + column, width - column);
  }
}

template <class T>
void reduce_typed(const Segments& segments, const Tensor& out, int64_t begin, int64_t end) {
  const auto combine = segments.combine == Combine::Add        ? combine_rows<Reduction::Sum, T>
                       : segments.combine == Combine::Multiply ? combine_rows<Reduction::Product, T>
                       : segments.combine == Combine::Minimum  ? combine_rows<Reduction::Minimum, T>
                                                               : combine_rows<Reduction::Maximum, T>;
  const Tensor& table = segments.table;
  const int64_t height = table.size(0), width = table.size(1), row_bytes = table.stride(0) * table.element_size();
  const std::byte* const first_row = table.raw_data();
  const int64_t* const bounds = segments.bounds.data<const int64_t>();
  const int64_t* const indices = segments.indices.defined() ? segments.indices.data<const int64_t>() : nullptr;
  const T* const all_factors = segments.factors.defined() ? segments.factors.data<const T>() : nullptr;
  const int64_t prefetched =
      height * row_bytes > kCachedTableBytes ? std::min(width * table.element_size(), kPrefetchedBytes) : 0;
  const int64_t padding = segments.padding.value_or(-1);
  T* const results = out.data<T>();
  CachedVector<T> widened(table.dtype() == out.dtype() ? 0 : kGroup * width);
  const T* rows[kGroup];
  T factors[kGroup];
  for (int64_t segment = begin; segment < end; ++segment) {
    for (int64_t at = bounds[segment]; at < bounds[segment + 1];) {
      int64_t count = 0;
      for (; at < bounds[segment + 1] && count < kGroup; ++at) {
        const int64_t index = indices != nullptr ? indices[at] : at;
        MODELRUN_CHECK(index >= 0 && index < height, "index {} is out of bounds for dimension 0 with size {}", index,
                       height);
        if (index == padding) continue;
        rows[count] = reinterpret_cast<const T*>(first_row + index * row_bytes);
        for (int64_t line = 0; line < prefetched; line += 64) __builtin_prefetch(first_row + index * row_bytes + line);
        if (!widened.empty()) {
          convert_row(rows[count], table.dtype(), &widened[count * width], out.dtype(), width);
          rows[count] = &widened[count * width];
        }
        factors[count++] = all_factors != nullptr ? all_factors[at] : 1;
      }
      combine(rows, factors, count, results + segment * width, width);
    }
  }
}

void reduce_segment_range(const Segments& segments, const Tensor& out, int64_t begin, int64_t end) {
  if (out.dtype() == DType::Float64) return reduce_typed<double>(segments, out, begin, end);
  reduce_typed<float>(segments, out, begin, end);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {
HWY_EXPORT(reduce_segment_range);
}  // namespace modelrun::cpu

void modelrun::reduce_segments(const Segments& segments, const Tensor& out) {
  if (out.numel() == 0) return;
  using namespace cpu;
  const int64_t count = out.size(0);
  const int64_t rows = segments.bounds.data<const int64_t>()[count];
  parallel_for(count, grain_for((rows / count + 1) * out.size(1)), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(reduce_segment_range)(segments, out, begin, end);
  });
}
#endif
