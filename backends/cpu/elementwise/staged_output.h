#pragma once

#include <modelrun/tensor.h>

namespace modelrun::cpu {

/// Lets a kernel write a dense output in its compute dtype, whatever dtype the output has. The output may be undefined.
class StagedOutput {
 public:
  StagedOutput(const Tensor& out, DType compute)
      : out_(out), staged_(!out.defined() || out.dtype() == compute ? out : empty_like(out, compute)) {}

  /// Null for an undefined output.
  void* data() const { return staged_.defined() ? staged_.raw_data() : nullptr; }
  const Tensor& tensor() const { return staged_; }
  /// Call when the kernel has finished.
  void commit() const {
    if (!staged_.is_same(out_)) out_.copy_(staged_);
  }

 private:
  const Tensor& out_;
  Tensor staged_;
};

}  // namespace modelrun::cpu
