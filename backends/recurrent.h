#pragma once

#include <modelrun/tensor.h>

#include "backends/weight_format.h"

namespace modelrun {

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

constexpr int64_t gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : (cell == Cell::Gru ? 3 : 1); }

/// One direction of one layer, in PyTorch's shapes. The biases and the projection may be undefined.
struct CellWeights {
  Tensor input;
  Tensor hidden;
  Tensor input_bias;
  Tensor hidden_bias;
  Tensor projection;
};

/// One layer of a recurrent network in the form that one device wants. Any number of threads may run it at once.
class PreparedRecurrentLayer : public RefCounted {
 public:
  /// `input` has batch_sizes[t] rows for step t, and no step has more than the one before. `output` has such rows, with
  /// the directions side by side. `hidden` and, for an LSTM, `memory` are [directions, batch, size] and are updated in
  /// place. All are contiguous float32.
  virtual void run(const Tensor& input, std::span<const int64_t> batch_sizes, const Tensor& hidden,
                   const Tensor& memory, const Tensor& output) const = 0;
};

class RecurrentKernels {
 public:
  virtual ~RecurrentKernels() = default;

  /// One or two directions, of float32 or half weights that are not empty. The second runs backwards.
  virtual Ref<PreparedRecurrentLayer> prepare(Cell cell, std::span<const CellWeights> directions,
                                              Rounding rounding) const = 0;
};

}  // namespace modelrun
