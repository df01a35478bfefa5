#pragma once

#include <array>

#include "backends/cpu/elementwise/tile.h"
#include "backends/elementwise.h"
#include "core/base/function_ref.h"

namespace modelrun::cpu {

/// Visits the elements of an output, and of the inputs that broadcast to it, as small matrices. It follows the
/// output's memory, merges the dimensions that it can, and tiles an input that lies the other way round.
/// Operands are numbered as the inputs are, with the output last.
class BlockWalk {
 public:
  struct Block {
    int64_t rows;
    int64_t columns;
    /// 1 unless run() was asked to stack.
    int64_t layers;
    /// Each tensor's first element.
    std::array<std::byte*, kMaxProgramInputs + 1> data;
  };

  /// A place among the blocks.
  class Cursor {
   public:
    Cursor(const BlockWalk& walk, int64_t index);
    /// Returns the block here, and moves on.
    const Block& next();

   private:
    void advance(size_t dim, int64_t steps);

    const BlockWalk& walk_;
    Shape position_;
    std::array<int64_t, kMaxProgramInputs + 1> offsets_{};
    Block block_{};
  };

  /// `out` is not empty. The tensors must outlive the walk.
  BlockWalk(std::span<const Operand> inputs, const Tensor& out);

  /// The same for every block, and zeros for a number.
  BlockStrides strides(size_t operand) const { return {strides_[operand][1], strides_[operand][0]}; }
  int64_t layer_stride(size_t operand) const { return strides_[operand][2]; }
  int64_t row_length() const { return sizes_[0]; }

  /// Cuts blocks of up to `capacity` elements, and gives each thread a cursor and how many blocks to take from it.
  /// If it `stacks`, a block may be several small matrices.
  void run(int64_t capacity, FunctionRef<void(Cursor&, int64_t)> body, bool stacks = false);

 private:
  void add_dimension(int64_t size, const int64_t* strides);
  void swap_dimensions(size_t first, size_t second);
  void enlarge_tiny_block();
  void stack_layers(int64_t capacity);
  bool bring_transposed_dimension_forward();

  size_t operand_count_;
  std::array<const Tensor*, kMaxProgramInputs + 1> tensors_{};
  // These list the innermost dimension first, and have at least three: the columns, the rows and the layers.
  Shape sizes_;
  std::array<Shape, kMaxProgramInputs + 1> strides_;
  Shape block_sizes_;
};

}  // namespace modelrun::cpu
