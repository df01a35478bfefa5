#include "backends/cpu/gemm/wide_product.h"

#include <algorithm>
#include <cstring>

#include "backends/parallel_for.h"
#include "core/base/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/wide_product.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "backends/cpu/simd/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kLanes = hn::MaxLanes(hn::ScalableTag<double>());
/// A tile's sums take three quarters of the registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 8 ? 4 : 2;
constexpr int kTileColumns = kTileVectors * kLanes;
/// A panel of B is this deep, so that it stays near the first-level cache.
constexpr int64_t kPanelDepth = 128;
/// A block of A has this many rows, so that it stays in the second-level cache.
constexpr int64_t kBlockRows = 264;
/// With no more rows than this, copying B into panels would cost more than multiplying it.
constexpr int64_t kMaxRowsWithoutPanels = 3;
/// A thread should have this many multiplications for each element that grain_for() asks it to touch.
constexpr int64_t kProductsPerTouch = 8;

template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;

template <class T>
HWY_INLINE Vector<T> load(const T* from, int64_t available) {
  return load_up_to(hn::ScalableTag<T>(), from, available);
}

template <class T>
HWY_INLINE void store_sum(Vector<T> sum, T scale, bool accumulates, T* to, int64_t available) {
  const hn::ScalableTag<T> d;
  const Vector<T> factor = hn::Set(d, scale);
  const Vector<T> result = accumulates ? hn::MulAdd(sum, factor, load(to, available)) : hn::Mul(sum, factor);
  store_up_to(result, d, to, available);
}

/// `part`, whose B is a panel of whole vectors with `Vectors` in a row.
template <int Vectors, class T>
HWY_NOINLINE void multiply_panel(const WideProduct<T>& part) {
  const hn::ScalableTag<T> d;
  for (int64_t row = 0; row < part.rows; row += kTileRows) {
    const T* a[kTileRows];
    Vector<T> sums[kTileRows][Vectors];
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
      // The last tile repeats the last row.
      const int64_t line = std::min(row + r, part.rows - 1);
      a[r] = part.a + line * part.a_stride;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::Zero(d);
        __builtin_prefetch(part.c + line * part.c_stride + v * kLanes, 1);
      }
    }
    const T* b = part.b;
    for (int64_t k = 0; k < part.depth; ++k, b += Vectors * kLanes) {
      Vector<T> right[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) right[v] = hn::Load(d, b + v * kLanes);
#pragma GCC unroll 6
      for (int r = 0; r < kTileRows; ++r) {
        const Vector<T> left = hn::Set(d, a[r][k]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
      if (row + r >= part.rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        store_sum(sums[r][v], part.scale, part.accumulates, part.c + (row + r) * part.c_stride + v * kLanes,
                  part.columns - v * kLanes);
      }
    }
  }
}

/// For a depth of at most kPanelDepth.
template <class T>
void multiply_block(const WideProduct<T>& product) {
  HWY_ALIGN T panel[kPanelDepth * kTileColumns];
  for (int64_t column = 0; column < product.columns; column += kTileColumns) {
    WideProduct<T> part = product;
    part.columns = std::min<int64_t>(kTileColumns, product.columns - column);
    part.b = panel;
    part.c += column;
    const int64_t width = part.columns <= kLanes ? kLanes : part.columns <= 2 * kLanes ? 2 * kLanes : kTileColumns;
    if (part.columns < width) std::fill_n(panel, part.depth * width, 0);
    const T* const source = product.b + column * product.b_strides.column;
    if (part.columns == kTileColumns && product.b_strides.column == 1) {
      for (int64_t k = 0; k < part.depth; ++k)
        std::memcpy(panel + k * kTileColumns, source + k * product.b_strides.row, kTileColumns * sizeof(T));
    } else {
      move_block(source, product.b_strides, panel, {width, 1}, part.depth, part.columns, sizeof(T));
    }
    if (width == kLanes) {
      multiply_panel<1>(part);
    } else if (width == 2 * kLanes) {
      multiply_panel<2>(part);
    } else {
      multiply_panel<kTileVectors>(part);
    }
  }
}

template <class T>
void multiply_by_panels(const WideProduct<T>& product) {
  // Rows that lie far apart compete for a few sets of the cache, so a block that many panels read is copied.
  const bool copies_a = product.a_stride > 2 * kPanelDepth && product.columns >= 8 * kTileColumns;
  const int64_t height = divide_up(product.rows, divide_up(product.rows, kBlockRows));
  const int64_t depth = divide_up(product.depth, divide_up(product.depth, kPanelDepth));
  const Tensor copy = copies_a ? empty({height, depth + kLanes}, dtype_of<T>()) : Tensor();
  for (int64_t row = 0; row < product.rows; row += height) {
    for (int64_t k = 0; k < product.depth; k += depth) {
      WideProduct<T> block = product;
      block.rows = std::min(height, product.rows - row);
      block.depth = std::min(depth, product.depth - k);
      block.a += row * product.a_stride + k;
      block.b += k * product.b_strides.row;
      block.c += row * product.c_stride;
      block.accumulates = product.accumulates || k > 0;
      if (copies_a) {
        move_block(block.a, {block.a_stride, 1}, copy.raw_data(), {copy.stride(0), 1}, block.rows, block.depth,
                   sizeof(T));
        block.a = copy.data<const T>();
        block.a_stride = copy.stride(0);
      }
      multiply_block(block);
    }
  }
}

/// out[i * out_stride] takes the dot product of `vector` and line i, for `count` lines that are `stride` apart.
template <class T>
void dot_lines(const WideProduct<T>& product, const T* vector, const T* lines, int64_t stride, int64_t count, T* out,
               int64_t out_stride) {
  constexpr int kLines = 4;
  const hn::ScalableTag<T> d;
  for (int64_t first = 0; first < count; first += kLines) {
    const T* line[kLines];
    Vector<T> sums[kLines];
#pragma GCC unroll 4
    for (int i = 0; i < kLines; ++i) {
      line[i] = lines + std::min(first + i, count - 1) * stride;
      sums[i] = hn::Zero(d);
    }
    for (int64_t k = 0; k < product.depth; k += kLanes) {
      const Vector<T> shared = load(vector + k, product.depth - k);
#pragma GCC unroll 4
      for (int i = 0; i < kLines; ++i) sums[i] = hn::MulAdd(load(line[i] + k, product.depth - k), shared, sums[i]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kLines; ++i) {
      if (first + i >= count) break;
      T& target = out[(first + i) * out_stride];
      target = (product.accumulates ? target : 0) + product.scale * hn::ReduceSum(d, sums[i]);
    }
  }
}

/// One row of C as a weighted sum of the contiguous rows of B.
template <class T>
void add_weighted_rows(const WideProduct<T>& product, const T* weights, T* out) {
  constexpr int kVectors = 4;
  // Rows that are read side by side, few enough for the prefetcher to follow.
  constexpr int64_t kStreams = 16;
  const hn::ScalableTag<T> d;
  for (int64_t first = 0; first < product.depth; first += kStreams) {
    for (int64_t column = 0; column < product.columns; column += kVectors * kLanes) {
      const int64_t left = product.columns - column;
      Vector<T> sums[kVectors] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      for (int64_t k = first; k < std::min(first + kStreams, product.depth); ++k) {
        const T* b = product.b + k * product.b_strides.row + column;
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[v] = hn::MulAdd(hn::Set(d, weights[k]), load(b + v * kLanes, left - v * kLanes), sums[v]);
      }
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        store_sum(sums[v], product.scale, product.accumulates || first > 0, out + column + v * kLanes,
                  left - v * kLanes);
    }
  }
}

template <class T>
void multiply_on_this_thread(const WideProduct<T>& product) {
  const BlockStrides b = product.b_strides;
  if (product.columns == 1 && b.row == 1)
    return dot_lines(product, product.b, product.a, product.a_stride, product.rows, product.c, product.c_stride);
  if (product.rows > kMaxRowsWithoutPanels || (b.row != 1 && b.column != 1)) return multiply_by_panels(product);
  for (int64_t row = 0; row < product.rows; ++row) {
    const T* a = product.a + row * product.a_stride;
    T* c = product.c + row * product.c_stride;
    if (b.column == 1) {
      add_weighted_rows(product, a, c);
    } else {
      dot_lines(product, a, product.b, b.column, product.columns, c, 1);
    }
  }
}

template <class T>
void share_product(const WideProduct<T>& product) {
  // Threads that share out the rows each copy all of B, and those that share out the columns each read all of A.
  const bool splits_rows = product.rows > 2 * product.columns || product.columns <= kTileColumns;
  const int64_t step = splits_rows ? 4 * kTileRows : kTileColumns;
  const int64_t length = splits_rows ? product.rows : product.columns;
  const int64_t across = splits_rows ? product.columns : product.rows;
  const int64_t touches = step * product.depth * divide_up(across, kProductsPerTouch);
  parallel_for(divide_up(length, step), grain_for(touches), [&](int64_t begin, int64_t end) {
    WideProduct<T> part = product;
    const int64_t first = begin * step;
    (splits_rows ? part.rows : part.columns) = std::min(end * step, length) - first;
    part.a += splits_rows ? first * product.a_stride : 0;
    part.b += splits_rows ? 0 : first * product.b_strides.column;
    part.c += splits_rows ? first * product.c_stride : first;
    multiply_on_this_thread(part);
  });
}

void multiply_doubles(const WideProduct<double>& product) { share_product(product); }
void multiply_integers(const WideProduct<int64_t>& product) { share_product(product); }

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(multiply_doubles);
HWY_EXPORT(multiply_integers);

void multiply_wide(const WideProduct<double>& product) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(product); }
void multiply_wide(const WideProduct<int64_t>& product) { HWY_DYNAMIC_DISPATCH(multiply_integers)(product); }

}  // namespace modelrun::cpu
#endif
