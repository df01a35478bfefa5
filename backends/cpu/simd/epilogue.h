#pragma once

#include "backends/epilogue.h"

namespace modelrun::cpu {

/// An absent operand is null.
using FloatEpilogue = EpilogueOf<const float*>;

/// Null for a tensor that is undefined. Any other is float32.
inline const float* floats_or_null(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<const float*>(tensor.raw_data()) : nullptr;
}

/// For an output that starts `offset` floats further on, at the same channel.
inline FloatEpilogue advanced(FloatEpilogue epilogue, int64_t offset) {
  if (epilogue.residual != nullptr) epilogue.residual += offset;
  return epilogue;
}

/// Rows of `columns` floats in an output.
struct OutputBlock {
  int64_t origin;
  int64_t rows;
  int64_t row_stride;
  int64_t columns;
};

/// Applies all but the bias, on this thread. A block should be as large as the cache allows.
void apply_epilogue(const FloatEpilogue& epilogue, float* output, OutputBlock block);

/// An epilogue as kernels share it out.
struct SplitEpilogue {
  SplitEpilogue() = default;
  /// For a kernel that sums one block of the depth at a time. Between blocks, the sums wait in `output`.
  explicit SplitEpilogue(const FloatEpilogue& whole, const float* output = nullptr, bool is_first = true,
                         bool is_last = true) {
    in_registers.bias = is_first ? whole.bias : nullptr;
    in_registers.residual = !is_first ? output : (whole.residual_last ? nullptr : whole.residual);
    if (!is_last) return;
    (whole.activation.kind == Activation::Kind::Clamp ? in_registers : in_memory).activation = whole.activation;
    if (whole.residual_last) in_memory.residual = whole.residual;
  }

  bool has_second_pass() const { return in_memory.activation || in_memory.residual != nullptr; }
  void finish(float* output, const OutputBlock& block) const {
    if (has_second_pass()) apply_epilogue(in_memory, output, block);
  }

  /// The bias, a residual that comes first, and a clamp.
  FloatEpilogue in_registers;
  /// The rest, for finish() while the results are still in cache.
  FloatEpilogue in_memory{.residual_last = true};
};

/// Collects rows that wait for an epilogue's second pass into evenly spaced blocks.
class PendingRows {
 public:
  PendingRows(const SplitEpilogue& epilogue, float* output, int64_t columns)
      : epilogue_(epilogue), output_(output), block_{0, 0, 0, columns} {}

  void add(int64_t origin, int64_t rows, int64_t row_stride) {
    if (row_stride != block_.row_stride || origin != block_.origin + block_.rows * row_stride) {
      finish();
      block_.origin = origin;
      block_.row_stride = row_stride;
    }
    block_.rows += rows;
  }
  void finish() {
    if (block_.rows > 0) epilogue_.finish(output_, block_);
    block_.rows = 0;
  }

 private:
  const SplitEpilogue& epilogue_;
  float* output_;
  OutputBlock block_;
};

/// A dense output and its epilogue in float32: themselves, or copies for a half type.
class FloatOutput {
 public:
  FloatOutput() = default;
  FloatOutput(const Epilogue& epilogue, const Tensor& output);

  const Tensor& tensor() const { return floats_; }
  float* data() const { return reinterpret_cast<float*>(floats_.raw_data()); }
  FloatEpilogue epilogue() const { return epilogue_.map(floats_or_null); }
  /// Rounds the results into the output, unless they are there already.
  void copy_to(const Tensor& output) const {
    if (!floats_.is_same(output)) output.copy_(floats_);
  }

 private:
  Epilogue epilogue_;
  Tensor floats_;
};

}  // namespace modelrun::cpu
