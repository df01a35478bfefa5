#include "backends/gpu/walks.h"

#include <algorithm>

namespace modelrun::gpu {
namespace {

constexpr int64_t kMaxPlaces = (int64_t{1} << 31U) - 1;

/// An operation, with its innermost dimension first.
struct Box {
  Shape sizes;
  CachedVector<WalkedOperand> operands;

  Box part(size_t dim, int64_t start, int64_t length) const {
    Box box = *this;
    box.sizes[dim] = length;
    for (WalkedOperand& operand : box.operands) {
      if (operand.array.data == nullptr) continue;
      operand.array.data = operand.array.as<std::byte>(start * operand.strides[dim] * operand.array.element_bytes);
    }
    return box;
  }

  void erase(size_t dim) {
    sizes.erase_at(dim);
    for (WalkedOperand& operand : operands) operand.strides.erase_at(dim);
  }
};

/// Drops the dimensions of size 1, and merges the neighbours that every operand steps through evenly.
Box simplified(const Shape& sizes, std::span<const WalkedOperand> operands) {
  Shape order;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (sizes[dim] != 1) order.push_back(static_cast<int64_t>(dim));
  }
  std::ranges::sort(order, {}, [&](int64_t dim) { return std::pair(operands[0].strides[dim], -dim); });

  Box box;
  for (const WalkedOperand& operand : operands) box.operands.push_back({operand.array, {}});
  for (const int64_t dim : order) {
    bool merges = !box.sizes.empty();
    for (size_t k = 0; merges && k < operands.size(); ++k) {
      merges = operands[k].strides[dim] == box.operands[k].strides.back() * box.sizes.back();
    }
    if (merges) {
      box.sizes.back() *= sizes[dim];
      continue;
    }
    box.sizes.push_back(sizes[dim]);
    for (size_t k = 0; k < operands.size(); ++k) box.operands[k].strides.push_back(operands[k].strides[dim]);
  }
  return box;
}

void cover(const Box& box, FunctionRef<void(Walk, std::span<Strided>)> visit) {
  const Shape& sizes = box.sizes;
  if (sizes.size() > kWalkRank) {
    const size_t dim = std::min_element(sizes.begin() + 1, sizes.end()) - sizes.begin();
    for (int64_t index = 0; index < sizes[dim]; ++index) {
      Box slice = box.part(dim, index, 1);
      slice.erase(dim);
      cover(slice, visit);
    }
  } else if (sizes.product() > kMaxPlaces) {
    const size_t dim = std::ranges::max_element(sizes) - sizes.begin();
    const int64_t half = sizes[dim] / 2;
    cover(box.part(dim, 0, half), visit);
    cover(box.part(dim, half, sizes[dim] - half), visit);
  } else {
    Walk walk{.rank = std::max(static_cast<int>(sizes.size()), 1)};
    std::ranges::copy(sizes, walk.sizes);
    CachedVector<Strided> operands;
    for (const WalkedOperand& operand : box.operands) {
      std::ranges::copy(operand.strides, operands.emplace_back(Strided{operand.array}).strides);
    }
    visit(walk, operands);
  }
}

}  // namespace

int64_t place_count(const Walk& walk) {
  int64_t count = 1;
  for (const uint32_t size : walk.sizes) count *= size;
  return count;
}

void for_each_walk(const Shape& sizes, std::span<const WalkedOperand> operands,
                   FunctionRef<void(Walk, std::span<Strided>)> visit) {
  if (sizes.product() > 0) cover(simplified(sizes, operands), visit);
}

}  // namespace modelrun::gpu
