#pragma once

#include "backends/cpu/gemm/gemm.h"

namespace modelrun::cpu {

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

/// One layer of a recurrent network with its weights packed, computing in float32. Any number of threads may run it.
class RecurrentLayer {
 public:
  /// One or two directions, of float32 or half weights that are not empty. The second runs backwards.
  RecurrentLayer(Cell cell, std::span<const CellWeights> directions);

  /// `input` has batch_sizes[t] rows for step t, and no step has more than the one before. Returns such rows, with the
  /// directions side by side. `hidden` and, for an LSTM, `memory` are [directions, batch, size] and updated in place.
  /// All are contiguous float32.
  Tensor run(const Tensor& input, std::span<const int64_t> batch_sizes, float* hidden, float* memory) const;

 private:
  struct Direction {
    PackedMatrix input;
    /// One for each gate, so that a range of panels is the same range of units in all of them.
    std::array<PackedMatrix, gate_count(Cell::Lstm)> hidden;
    std::optional<PackedMatrix> projection;
    Tensor input_bias;
    Tensor hidden_bias;
  };
  class Sweep;

  Cell cell_;
  int64_t units_;
  /// The size of the hidden state, which differs from `units_` when there is a projection.
  int64_t outputs_;
  CachedVector<Direction> directions_;
};

}  // namespace modelrun::cpu
