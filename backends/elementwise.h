#pragma once

#include <modelrun/tensor.h>

#include <array>
#include <span>

#include "backends/functions.h"

namespace modelrun {

inline constexpr size_t kMaxProgramInputs = 16;
inline constexpr size_t kMaxProgramSteps = 16;

/// One function in an elementwise program. An operand is the index of an input, or result_of() an earlier step.
struct Step {
  Math function;
  std::array<uint8_t, kMaxArity> operands{0, 1, 2, 3};
};

constexpr uint8_t result_of(size_t step) { return static_cast<uint8_t>(kMaxProgramInputs + step); }

/// An input to an elementwise program: a tensor, which the caller keeps alive, or else a number.
struct Operand {
  Operand() = default;
  Operand(const Tensor& value) : tensor(&value) {}
  Operand(const Scalar& value) : number(value) {}
  Operand(double value) : number(value) {}

  const Tensor* tensor = nullptr;
  Scalar number;
};

/// The type in which kernels compute on a dtype: Float32, Float64, Int64 or Complex128.
constexpr DType compute_dtype(DType dtype) {
  if (is_integral(dtype)) return DType::Int64;
  if (is_complex(dtype)) return DType::Complex128;
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

/// Every tensor may have any strides and any dtype. Inputs broadcast to the sizes of `out`. An input either shares no
/// memory with `out`, or holds each element in the same place.
class ElementwiseKernels {
 public:
  virtual ~ElementwiseKernels() = default;

  /// Converts the inputs to `compute`, a compute_dtype() for which every function is defined, runs the steps, and
  /// converts the result of the last one to the dtype of `out`.
  virtual void evaluate(std::span<const Step> steps, DType compute, std::span<const Operand> inputs,
                        const Tensor& out) const = 0;
  /// Converts as PyTorch does: floats truncate towards zero, integers wrap, and the imaginary part is dropped.
  virtual void copy(const Tensor& source, const Tensor& out) const = 0;
  virtual void fill(const Scalar& value, const Tensor& out) const = 0;
  /// Joins the parts along `dim` into a new, dense `out` in one pass, or does nothing and returns false. Those that are
  /// empty may have any sizes.
  virtual bool concatenate(std::span<const Tensor> /*parts*/, int64_t /*dim*/, const Tensor& /*out*/) const {
    return false;
  }
};

}  // namespace modelrun
