#include "backends/cpu/gemm/wide_product.h"

#include <algorithm>

#include "backends/cpu/threading/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/wide_product.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kRows = 4;
constexpr int kLanes = hn::MaxLanes(hn::ScalableTag<double>());
constexpr int kColumns = 2 * kLanes;

/// sums[kRows][kColumns] = the given rows of A times a [depth][kColumns] panel.
template <class T>
void multiply_tile(const T* const* a, const T* panel, int64_t depth, T* sums) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> left[kRows];
  hn::Vec<decltype(d)> right[kRows];
  for (int r = 0; r < kRows; ++r) left[r] = right[r] = hn::Zero(d);
  for (int64_t k = 0; k < depth; ++k, panel += kColumns) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      left[r] = hn::MulAdd(hn::Set(d, a[r][k]), hn::LoadU(d, panel), left[r]);
      right[r] = hn::MulAdd(hn::Set(d, a[r][k]), hn::LoadU(d, panel + kLanes), right[r]);
    }
  }
  for (int r = 0; r < kRows; ++r) {
    hn::StoreU(left[r], d, sums + r * kColumns);
    hn::StoreU(right[r], d, sums + r * kColumns + kLanes);
  }
}

void multiply_tile(const std::complex<double>* const* a, const std::complex<double>* panel, int64_t depth,
                   std::complex<double>* sums) {
  std::fill_n(sums, kRows * kColumns, 0);
  for (int r = 0; r < kRows; ++r) {
    for (int64_t k = 0; k < depth; ++k) {
      const std::complex<double> x = a[r][k];
      for (int column = 0; column < kColumns; ++column) {
        const std::complex<double> y = panel[k * kColumns + column];
        // Spelled out, as the library's product calls a routine that recovers infinities.
        sums[r * kColumns + column] +=
            std::complex(x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real());
      }
    }
  }
}

template <class T>
void multiply_strips(const T* a, int64_t rows, const MatrixView& b, T* c, int64_t first_strip, int64_t last_strip) {
  CachedVector<T> panel(b.depth * kColumns);
  const auto* source = static_cast<const T*>(b.data);
  for (int64_t column = first_strip * kColumns; column < last_strip * kColumns; column += kColumns) {
    const int64_t columns = std::min<int64_t>(kColumns, b.columns - column);
    for (int64_t k = 0; k < b.depth; ++k) {
      for (int64_t i = 0; i < columns; ++i) {
        panel[k * kColumns + i] = source[k * b.depth_stride + (column + i) * b.column_stride];
      }
    }
    for (int64_t row = 0; row < rows; row += kRows) {
      // The last tile repeats the last row.
      const T* lines[kRows];
      for (int r = 0; r < kRows; ++r) lines[r] = a + std::min(row + r, rows - 1) * b.depth;
      T sums[kRows * kColumns];
      multiply_tile(lines, panel.data(), b.depth, sums);
      for (int r = 0; r < std::min<int64_t>(kRows, rows - row); ++r) {
        std::copy_n(sums + r * kColumns, columns, c + (row + r) * b.columns + column);
      }
    }
  }
}

void target_multiply_wide(const void* a, int64_t rows, const MatrixView& b, void* c) {
  const int64_t grain = grain_for(rows * b.depth);
  parallel_for(divide_up(b.columns, kColumns), grain, [&](int64_t begin, int64_t end) {
    dispatch<double, int64_t, std::complex<double>>(b.dtype, [&]<class T>() {
      multiply_strips(static_cast<const T*>(a), rows, b, static_cast<T*>(c), begin, end);
    });
  });
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_multiply_wide);

void multiply_wide(const void* a, int64_t rows, const MatrixView& b, void* c) {
  HWY_DYNAMIC_DISPATCH(target_multiply_wide)(a, rows, b, c);
}

}  // namespace modelrun::cpu
#endif
