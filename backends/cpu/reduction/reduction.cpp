#include "backends/reduction.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/contraction/contraction.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/elementwise/staged_output.h"
#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/reduction/scan.h"
#include "backends/cpu/threading/parallel.h"
#include "backends/elementwise.h"
#include "core/base/check.h"
#include "core/base/rounding.h"

#ifndef MODELRUN_REDUCTION_TYPES
#define MODELRUN_REDUCTION_TYPES
namespace modelrun::cpu {

/// The most bytes of each row in a Strip.
constexpr int64_t kStripBytes = 1024;

/// Some adjacent columns of a matrix, to be reduced down its rows. With a stride of 1 it is one contiguous run.
struct Strip {
  const void* input;
  int64_t length;
  int64_t stride;
  int64_t columns;
  /// One number for each column. `center` may be null.
  const void* center;
  void* out;
};

using StripKernel = void (*)(const Strip&);

}  // namespace modelrun::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduction/reduction.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

/// `center` and `partial` are padded to whole vectors. Long columns are halved, as long rows are.
template <Reduction Kind, class T>
HWY_NOINLINE void fold_columns(const T* x, int64_t length, const Strip& strip, const T* center, T* partial) {
  using F = Fold<Kind, T>;
  const typename F::Tag tag;
  const int64_t columns = strip.columns;
  const int64_t stride = strip.stride;
  constexpr int64_t kMaxRunLength = 64;
  if (length > kMaxRunLength) {
    HWY_ALIGN T second[kStripBytes / sizeof(T)];
    fold_columns<Kind>(x, length / 2, strip, center, partial);
    fold_columns<Kind>(x + length / 2 * stride, length - length / 2, strip, center, second);
    for (int64_t i = 0; i < columns; i += F::kLaneCount) {
      hn::Store(F::join(hn::Load(tag, partial + i), hn::Load(tag, second + i)), tag, partial + i);
    }
    return;
  }
  for (int64_t i = 0; i < columns; i += F::kLaneCount) hn::Store(F::identity(), tag, partial + i);
  const auto absorb_rows = [&]<int kRows>() HWY_ATTR {
    for (; length >= kRows; length -= kRows, x += kRows * stride) {
      for (int64_t i = 0; i < columns; i += F::kLaneCount) {
        const auto middle = hn::Load(tag, center + i);
        auto result = hn::Load(tag, partial + i);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row)
          result = F::absorb(result, load_up_to(tag, x + row * stride + i, columns - i), middle);
        hn::Store(result, tag, partial + i);
      }
    }
  };
  absorb_rows.template operator()<4>();
  absorb_rows.template operator()<1>();
}

template <Reduction Kind, class T>
void fold_strip(const Strip& strip) {
  const auto* x = static_cast<const T*>(strip.input);
  const auto* given_center = static_cast<const T*>(strip.center);
  auto* out = static_cast<T*>(strip.out);
  if (strip.stride == 1) {
    *out = Fold<Kind, T>::row(x, strip.length, given_center != nullptr ? *given_center : 0);
    return;
  }
  HWY_ALIGN T center[kStripBytes / sizeof(T)] = {};
  HWY_ALIGN T partial[kStripBytes / sizeof(T)];
  if (given_center != nullptr) std::copy_n(given_center, strip.columns, center);
  // A few columns would leave lanes idle, so several rows go side by side, and are joined afterwards.
  constexpr int64_t kLaneCount = Fold<Kind, T>::kLaneCount, kMaxFewColumns = 15;
  const int64_t abreast = kLaneCount * std::max<int64_t>(1, 8 / strip.columns), width = abreast * strip.columns;
  if (strip.columns > kMaxFewColumns || strip.stride != strip.columns || strip.length < 4 * abreast ||
      width > std::ssize(center)) {
    fold_columns<Kind>(x, strip.length, strip, center, partial);
    std::copy_n(partial, strip.columns, out);
    return;
  }
  const int64_t groups = strip.length / abreast;
  HWY_ALIGN T rows[kStripBytes / sizeof(T) + kMaxFewColumns + kLaneCount];
  for (int64_t i = strip.columns; i < width; ++i) center[i] = center[i - strip.columns];
  fold_columns<Kind>(x, groups, {.stride = width, .columns = width}, center, rows);
  fold_columns<Kind>(x + groups * width, strip.length % abreast, strip, center, rows + width);
  fold_columns<Kind == Reduction::SumOfSquares ? Reduction::Sum : Kind>(rows, abreast + 1, strip, center, partial);
  std::copy_n(partial, strip.columns, out);
}

template <class T>
StripKernel strip_kernel_of(Reduction reduction) {
  constexpr StripKernel kKernels[] = {&fold_strip<Reduction::Sum, T>, &fold_strip<Reduction::SumOfSquares, T>,
                                      &fold_strip<Reduction::Product, T>, &fold_strip<Reduction::Maximum, T>,
                                      &fold_strip<Reduction::Minimum, T>};
  return kKernels[static_cast<size_t>(reduction)];
}

StripKernel strip_kernel(Reduction reduction, DType compute) {
  if (compute == DType::Float32) return strip_kernel_of<float>(reduction);
  return compute == DType::Float64 ? strip_kernel_of<double>(reduction) : strip_kernel_of<int64_t>(reduction);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {
namespace {

HWY_EXPORT(strip_kernel);

/// A reduction of real numbers that are already in their compute dtype.
struct Problem {
  Reduction reduction;
  DType compute;
  Axis axis;
  const std::byte* input;
  const std::byte* center;
  std::byte* out;
};

/// Cuts the axis into `pieces`, and leaves [outer][pieces][inner] results.
void reduce_pieces(const Problem& problem, int64_t pieces) {
  const auto [outer, length, inner] = problem.axis;
  const StripKernel kernel = HWY_DYNAMIC_DISPATCH(strip_kernel)(problem.reduction, problem.compute);
  const int64_t size = element_size(problem.compute);
  const int64_t width = std::min(inner, kStripBytes / size);
  const int64_t strips = divide_up(inner, width);
  const int64_t piece_length = length / pieces;
  parallel_for(outer * pieces * strips, grain_for(piece_length * width), [&](int64_t begin, int64_t end) {
    int64_t column = begin % strips * width;
    int64_t piece = begin / strips % pieces;
    int64_t matrix = begin / strips / pieces;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = piece * piece_length;
      kernel({.input = problem.input + ((matrix * length + first) * inner + column) * size,
              .length = piece + 1 == pieces ? length - first : piece_length,
              .stride = inner,
              .columns = std::min(width, inner - column),
              .center = problem.center != nullptr ? problem.center + (matrix * inner + column) * size : nullptr,
              .out = problem.out + ((matrix * pieces + piece) * inner + column) * size});
      column += width;
      if (column < inner) continue;
      column = 0;
      if (++piece < pieces) continue;
      piece = 0;
      ++matrix;
    }
  });
}

/// Rows this short would leave most lanes idle.
constexpr int64_t kShortRow = 8;

/// Turns groups of short rows on their side, and reduces down the columns.
void reduce_short_rows(const Problem& problem) {
  const StripKernel kernel = HWY_DYNAMIC_DISPATCH(strip_kernel)(problem.reduction, problem.compute);
  const int64_t size = element_size(problem.compute);
  const int64_t width = kStripBytes / size;
  const int64_t length = problem.axis.length;
  parallel_for(problem.axis.outer, grain_for(length), [&](int64_t begin, int64_t end) {
    alignas(kVectorBytes) std::byte turned[kShortRow * kStripBytes];
    for (int64_t row = begin; row < end; row += width) {
      const int64_t rows = std::min(width, end - row);
      move_block(problem.input + row * length * size, {1, length}, turned, {width, 1}, length, rows, size);
      kernel({turned, length, width, rows, problem.center != nullptr ? problem.center + row * size : nullptr,
              problem.out + row * size});
    }
  });
}

/// A long axis with few results is shared out in a fixed number of pieces, so that the thread count cannot change
/// the rounding.
void reduce_real(const Problem& problem) {
  constexpr int64_t kPieces = 16;
  const auto [outer, length, inner] = problem.axis;
  if (inner == 1 && length <= kShortRow && outer >= kPieces) return reduce_short_rows(problem);
  const bool few_results = outer * inner * element_size(problem.compute) <= kStripBytes && outer < kPieces;
  if (!few_results || length < kPieces || grain_for(length * inner / 4) > 1) return reduce_pieces(problem, 1);

  const Tensor partial = empty({outer, kPieces, inner}, problem.compute);
  Problem first = problem;
  first.out = partial.raw_data();
  reduce_pieces(first, kPieces);
  const Reduction joining = problem.reduction == Reduction::SumOfSquares ? Reduction::Sum : problem.reduction;
  reduce_pieces({joining, problem.compute, {outer, kPieces, inner}, partial.raw_data(), nullptr, problem.out}, 1);
}

class CpuReduction final : public ReductionKernels {
 public:
  void reduce(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out,
              const ReductionOptions& options) const override {
    if (out.numel() == 0) return;
    const DType compute = compute_dtype(input.dtype());
    const Tensor source = input.to(compute);
    const Tensor center = options.center != nullptr ? options.center->to(compute) : Tensor();
    const StagedOutput staged(out, compute);
    Problem problem{reduction,
                    compute,
                    axis,
                    source.raw_data(),
                    center.defined() ? center.raw_data() : nullptr,
                    staged.tensor().raw_data()};
    if (is_complex(compute)) {
      MODELRUN_CHECK(reduction == Reduction::Sum, "this reduction is not implemented for {}", input.dtype());
      problem.compute = DType::Float64;
      problem.axis.inner *= 2;
    }
    reduce_real(problem);
    if (options.divisor == 1) return staged.commit();
    const Step divide{Math::Divide};
    const Operand operands[] = {staged.tensor(), options.divisor};
    elementwise_kernels().evaluate({&divide, 1}, compute, operands, out);
  }

  void locate(const Tensor& input, Axis axis, const Tensor& values, const Tensor& indices) const override {
    if (indices.numel() == 0) return;
    const DType compute = compute_dtype(input.dtype());
    const Tensor source = input.to(compute);
    const Tensor wanted = values.to(compute);
    locate_values(source, axis, wanted, indices);
  }

  void scan(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out) const override {
    if (out.numel() == 0) return;
    const DType compute = compute_dtype(input.dtype());
    const Tensor source = input.to(compute);
    const StagedOutput staged(out, compute);
    scan_along(reduction, source, axis, staged.tensor());
    staged.commit();
  }

  bool sum_products(const Tensor& a, const Tensor& b, const Tensor& out) const override {
    return cpu::sum_products(a, b, out);
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const CpuReduction kernels;
  return kernels;
}

}  // namespace modelrun::cpu
#endif
