#include "backends/indexing.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/indexing/argsort.h"
#include "backends/cpu/indexing/gather_scatter.h"

namespace modelrun::cpu {
namespace {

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
    const int64_t count = length - std::count(flags, flags + length, uint8_t{0});
    Tensor positions = empty({count}, DType::Int64);
    int64_t* out = positions.data<int64_t>();
    // Storing unconditionally avoids a branch that a random mask would mispredict half of the time.
    for (int64_t i = 0, found = 0; found < count && i < length; ++i) {
      out[found] = i;
      found += flags[i] != 0 ? 1 : 0;
    }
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
