// Copying one part after another would fetch each line of a result with short rows once for every part.

#include "backends/cpu/elementwise/concatenation.h"

#include <algorithm>

#include "backends/cpu/elementwise/tile.h"
#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/tensor/allocator.h"

namespace modelrun::cpu {
namespace {

/// How far apart a part's rows lie, if each is one run of memory in the order of the result's. A row of the result is
/// all of `dim` with what lies inside it.
std::optional<int64_t> row_stride(const Tensor& part, int64_t dim, const Tensor& out) {
  const int64_t row_length = out.size(dim) * out.stride(dim);
  std::optional<int64_t> stride;
  for (int64_t other = 0; other < out.dim(); ++other) {
    if (part.size(other) == 1) continue;
    const int64_t rows = other == dim ? 0 : out.stride(other) / row_length;
    if (rows > 0 && !stride) stride = part.stride(other) / rows;
    if (part.stride(other) != (rows > 0 ? checked_mul(rows, *stride) : out.stride(other))) return std::nullopt;
  }
  return stride.value_or(0);
}

}  // namespace

bool concatenate_rows(std::span<const Tensor> parts, int64_t dim, const Tensor& out) {
  constexpr int64_t kBlockBytes = 16384;
  if (out.numel() == 0 || out.size(dim) == 1) return false;
  const int64_t size = out.element_size(), row_length = out.size(dim) * out.stride(dim);
  if (row_length * size > 4 * kBlockBytes) return false;

  struct Source {
    const std::byte* data;
    int64_t stride;
    int64_t length;
  };
  CachedVector<Source> sources;
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    const std::optional<int64_t> stride = part.dtype() == out.dtype() ? row_stride(part, dim, out) : std::nullopt;
    if (!stride) return false;
    sources.push_back({part.raw_data(), *stride, part.size(dim) * out.stride(dim)});
  }
  const int64_t block = std::max<int64_t>(kBlockBytes / (row_length * size), 1);
  // The parts most likely lie in the caches of several threads.
  parallel_for(out.numel() / row_length, grain_for(4 * row_length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += block) {
      std::byte* target = out.raw_data() + row * row_length * size;
      for (const auto& [data, stride, length] : sources) {
        move_block(data + row * stride * size, {stride, 1}, target, {row_length, 1}, std::min(block, end - row), length,
                   size);
        target += length * size;
      }
    }
  });
  return true;
}

}  // namespace modelrun::cpu
