#include "backends/indexing.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/indexing/argsort.h"
#include "backends/cpu/indexing/gather_scatter.h"
#include "backends/parallel_for.h"
#include "core/base/rounding.h"

namespace modelrun::cpu {
namespace {

/// Of a mask. Few enough to count in 16 bits.
constexpr int64_t kPiece = 8192;

int64_t count_true(const uint8_t* flags, int64_t length) {
  uint16_t count = 0;
#pragma omp simd reduction(+ : count)
  for (int64_t i = 0; i < length; ++i) count += flags[i] != 0 ? 1 : 0;
  return count;
}

class CpuIndexing final : public IndexingKernels {
 public:
  void gather(const Tensor& out, const Tensor& source, std::span<const Subscript> subscripts) const override {
    cpu::gather(out, source, subscripts);
  }

  void scatter(const Tensor& target, const Tensor& values, std::span<const Subscript> subscripts,
               Combine combine) const override {
    cpu::scatter(target, values, subscripts, combine);
  }

  void argsort(const Tensor& order, const Tensor& rows, bool descending, Selection selection) const override {
    cpu::argsort(order, rows, descending, selection);
  }

  Tensor true_positions(const Tensor& mask) const override {
    const auto* flags = reinterpret_cast<const uint8_t*>(mask.raw_data());
    const int64_t length = mask.numel();
    const int64_t pieces = divide_up(length, kPiece);
    CachedVector<int64_t> starts(pieces + 1);
    for (int64_t piece = 0; piece < pieces; ++piece)
      starts[piece + 1] = starts[piece] + count_true(flags + piece * kPiece, std::min(kPiece, length - piece * kPiece));
    Tensor positions = empty({starts.back()}, DType::Int64);
    int64_t* const all = positions.data<int64_t>();
    parallel_for(pieces, grain_for(kPiece), [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        int64_t *out = all + starts[piece], *const last = all + starts[piece + 1];
        // Storing unconditionally avoids a branch that a random mask would mispredict half of the time.
        for (int64_t i = piece * kPiece; out < last && i < length; ++i) {
          *out = i;
          out += flags[i] != 0 ? 1 : 0;
        }
      }
    });
    return positions;
  }

  void progression(const Tensor& out, const Scalar& start, const Scalar& step) const override {
    dispatch<int64_t, double>(out.dtype(), [&]<class T>() {
      T* values = out.data<T>();
      const T first = start.to<T>();
      const T difference = step.to<T>();
      const int64_t count = out.numel();
      for (int64_t i = 0; i < count; ++i) values[i] = first + static_cast<T>(i) * difference;
    });
  }
};

}  // namespace

const IndexingKernels& indexing_kernels() {
  static const CpuIndexing instance;
  return instance;
}

}  // namespace modelrun::cpu
