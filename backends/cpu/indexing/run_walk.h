#pragma once

#include <modelrun/tensor.h>

#include <algorithm>

namespace modelrun::cpu {

/// Walks several tensors of the same sizes together in logical order, a run of the innermost dimension at a time.
class RunWalk {
 public:
  /// Merges the neighbouring dimensions that every operand steps through evenly.
  RunWalk(const Shape& sizes, std::span<const Shape* const> strides) : operand_count_(strides.size()) {
    for (size_t dim = sizes.size(); dim-- > 0;) {
      if (sizes[dim] == 1) continue;
      bool merges = !sizes_.empty();
      for (size_t operand = 0; merges && operand < operand_count_; ++operand) {
        merges = (*strides[operand])[dim] == stride(sizes_.size() - 1, operand) * sizes_.back();
      }
      if (merges) {
        sizes_.back() *= sizes[dim];
      } else {
        sizes_.push_back(sizes[dim]);
        for (const Shape* each : strides) strides_.push_back((*each)[dim]);
      }
    }
    if (sizes_.empty()) {
      sizes_.push_back(1);
      strides_ = Shape::filled(operand_count_, 0);
    }
  }

  int64_t inner_stride(size_t operand) const { return stride(0, operand); }
  /// Of a walk that has two dimensions, or else 0.
  int64_t row_length() const { return sizes_.size() == 2 ? sizes_[0] : 0; }
  int64_t row_stride(size_t operand) const { return stride(1, operand); }

  /// Calls visit(offsets, count) with each operand's offset, for the runs that make up elements begin..end.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    Shape coordinates = Shape::filled(sizes_.size(), 0);
    Shape offsets = Shape::filled(operand_count_, 0);
    const auto advance = [&](size_t dim, int64_t steps) {
      coordinates[dim] += steps;
      for (size_t operand = 0; operand < operand_count_; ++operand) offsets[operand] += steps * stride(dim, operand);
    };
    int64_t rest = begin;
    for (size_t dim = 0; rest > 0; rest /= sizes_[dim++]) advance(dim, rest % sizes_[dim]);
    while (begin < end) {
      const int64_t count = std::min(sizes_[0] - coordinates[0], end - begin);
      visit(offsets.data(), count);
      begin += count;
      if (coordinates[0] != 0) advance(0, -coordinates[0]);
      for (size_t dim = 1; dim < sizes_.size(); ++dim) {
        advance(dim, 1);
        if (coordinates[dim] < sizes_[dim]) break;
        advance(dim, -sizes_[dim]);
      }
    }
  }

 private:
  int64_t stride(size_t dim, size_t operand) const { return strides_[dim * operand_count_ + operand]; }

  size_t operand_count_;
  /// Innermost first.
  Shape sizes_;
  Shape strides_;
};

}  // namespace modelrun::cpu
