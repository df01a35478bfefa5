// The one driver of elementwise work: it brings each block of the operands into the compute type, and runs the tile
// kernels over it while it is in the first-level cache.

#include "backends/elementwise.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/contraction/contraction.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/elementwise/block_walk.h"
#include "backends/cpu/elementwise/concatenation.h"
#include "backends/cpu/elementwise/tile_complex.h"
#include "backends/cpu/elementwise/tile_integers.h"
#include "core/tensor/layout.h"

namespace modelrun::cpu {
namespace {

using Block = BlockWalk::Block;

constexpr int64_t kTileBytes = 4096;
constexpr int64_t kMaxElement = 16;
/// The size of a block that passes through no buffer.
constexpr int64_t kUnbufferedElements = 8192;
constexpr size_t kSlotCount = kMaxProgramInputs + kMaxProgramSteps;

/// Uninitialised memory for one thread.
class Scratch {
 public:
  explicit Scratch(size_t bytes) : bytes_(bytes), data_(static_cast<std::byte*>(cached_allocate(bytes))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { cached_free(data_, bytes_); }

  std::byte* data() const { return data_; }

 private:
  size_t bytes_;
  std::byte* data_;
};

/// Fills one vector with a number, in a compute dtype.
TileOperand repeat_number(const Scalar& number, DType compute, std::byte* vector) {
  dispatch<float, int64_t, double, int32_t, uint8_t, std::complex<double>, std::complex<float>>(
      compute, [&]<class T>() { std::fill_n(reinterpret_cast<T*>(vector), kVectorBytes / sizeof(T), number.to<T>()); });
  return {vector, 0};
}

TileOperand repeat_element(const std::byte* element, DType dtype, DType compute, std::byte* vector) {
  alignas(kMaxElement) std::byte converted[kMaxElement];
  convert_row(element, dtype, converted, compute, 1);
  const int64_t size = element_size(compute);
  move_block(converted, {0, 0}, vector, {0, 1}, 1, static_cast<int64_t>(kVectorBytes) / size, size);
  return {vector, 0};
}

bool is_packed(BlockStrides strides, const Block& block) {
  return (strides.column == 1 || block.columns == 1) && (strides.row == block.columns || block.rows == 1);
}

/// Where one tensor's part of a block lies.
struct Region {
  std::byte* data;
  BlockStrides strides;
  DType dtype;
};

/// Copies and converts a block, of which one side is packed. `staging` has room for a block of any dtype.
void transfer(Region from, Region to, const Block& block, std::byte* staging) {
  if (from.dtype == to.dtype) {
    return move_block(from.data, from.strides, to.data, to.strides, block.rows, block.columns, element_size(to.dtype));
  }
  const BlockStrides packed{block.columns, 1};
  const int64_t count = block.rows * block.columns;
  if (!is_packed(from.strides, block)) {
    move_block(from.data, from.strides, staging, packed, block.rows, block.columns, element_size(from.dtype));
    convert_row(staging, from.dtype, to.data, to.dtype, count);
  } else if (!is_packed(to.strides, block)) {
    convert_row(from.data, from.dtype, staging, to.dtype, count);
    move_block(staging, packed, to.data, to.strides, block.rows, block.columns, element_size(to.dtype));
  } else {
    convert_row(from.data, from.dtype, to.data, to.dtype, count);
  }
}

void run_step(const Step& step, TileKernel kernel, const TileOperand* slots, void* out, int64_t count) {
  TileOperand operands[kMaxArity];
  for (size_t i = 0; i < traits_of(step.function).arity; ++i) operands[i] = slots[step.operands[i]];
  kernel(operands, out, count);
}

/// Runs a program at once if it is small and its operands are ready as they lie, and says whether it did.
bool evaluate_directly(std::span<const Step> steps, DType compute, std::span<const Operand> inputs, const Tensor& out) {
  const int64_t count = out.numel();
  const int64_t capacity = steps.size() == 1 ? 2 * kUnbufferedElements : kTileBytes / element_size(compute);
  if (count > capacity || out.dtype() != compute || !out.is_contiguous()) return false;

  TileOperand slots[kSlotCount];
  alignas(kVectorBytes) std::byte vectors[kMaxProgramInputs][kVectorBytes];
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* tensor = inputs[i].tensor;
    if (tensor == nullptr) {
      slots[i] = repeat_number(inputs[i].number, compute, vectors[i]);
    } else if (tensor->numel() == count && tensor->dtype() == compute && tensor->is_contiguous()) {
      slots[i] = {tensor->raw_data(), -1};
    } else if (tensor->numel() == 1) {
      slots[i] = repeat_element(tensor->raw_data(), tensor->dtype(), compute, vectors[i]);
    } else {
      return false;
    }
  }
  alignas(kVectorBytes) std::byte tiles[kMaxProgramSteps - 1][kTileBytes];
  for (size_t i = 0; i < steps.size(); ++i) {
    std::byte* result = i + 1 == steps.size() ? out.raw_data() : tiles[i];
    run_step(steps[i], tile_kernel(steps[i].function, compute), slots, result, count);
    slots[result_of(i)] = {result, -1};
  }
  return true;
}

/// One thread's buffers for running a program over blocks.
class BlockEvaluator {
 public:
  BlockEvaluator(std::span<const Step> steps, DType compute, std::span<const Operand> inputs, DType out_dtype,
                 const BlockWalk& walk)
      : steps_(steps),
        inputs_(inputs),
        compute_(compute),
        out_dtype_(out_dtype),
        walk_(walk),
        scratch_((inputs.size() + steps.size()) * kTileBytes + kStagingBytes) {
    for (size_t i = 0; i < steps.size(); ++i) kernels_[i] = tile_kernel(steps[i].function, compute);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].tensor == nullptr) slots_[i] = repeat_number(inputs[i].number, compute, tile(i));
    }
  }

  void evaluate(const Block& block) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].tensor != nullptr) load(i, block);
    }
    const Region out{block.data[inputs_.size()], walk_.strides(inputs_.size()), out_dtype_};
    const bool writes_directly = out.dtype == compute_ && is_packed(out.strides, block);
    std::byte* result = nullptr;
    for (size_t i = 0; i < steps_.size(); ++i) {
      result = writes_directly && i + 1 == steps_.size() ? out.data : tile(inputs_.size() + i);
      run_step(steps_[i], kernels_[i], slots_.data(), result, block.rows * block.columns);
      slots_[result_of(i)] = {result, -1};
    }
    if (!writes_directly) transfer({result, {block.columns, 1}, compute_}, out, block, scratch_.data());
  }

 private:
  static constexpr int64_t kStagingBytes = kTileBytes / sizeof(float) * kMaxElement;

  /// Which part of an input its slot holds.
  struct Loaded {
    const std::byte* data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
  };

  std::byte* tile(size_t index) const { return scratch_.data() + kStagingBytes + index * kTileBytes; }

  void load(size_t index, const Block& block) {
    const Region input{block.data[index], walk_.strides(index), inputs_[index].tensor->dtype()};
    // A bias that repeats down the rows is the same for block after block.
    Loaded& loaded = loaded_[index];
    if (loaded.data == input.data && loaded.rows >= block.rows && loaded.columns == block.columns) return;
    loaded = {input.data, block.rows, block.columns};

    if (input.dtype == compute_ && is_packed(input.strides, block)) {
      slots_[index] = {input.data, -1};
    } else if (input.strides.column == 0 && (input.strides.row == 0 || block.rows == 1)) {
      slots_[index] = repeat_element(input.data, input.dtype, compute_, tile(index));
    } else {
      transfer(input, {tile(index), {block.columns, 1}, compute_}, block, scratch_.data());
      slots_[index] = {tile(index), -1};
    }
  }

  std::span<const Step> steps_;
  std::span<const Operand> inputs_;
  DType compute_;
  DType out_dtype_;
  const BlockWalk& walk_;
  Scratch scratch_;
  std::array<TileKernel, kMaxProgramSteps> kernels_{};
  std::array<TileOperand, kSlotCount> slots_{};
  std::array<Loaded, kMaxProgramInputs> loaded_;
};

/// Whether a single step can read and write every tensor where it lies, in rows long enough to go one at a time.
bool needs_no_buffer(const BlockWalk& walk, DType compute, std::span<const Operand> inputs, const Tensor& out) {
  constexpr int64_t kLongRow = 256;
  if (walk.row_length() < kLongRow || out.dtype() != compute || walk.strides(inputs.size()).column != 1) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t stride = walk.strides(i).column;
    if (stride > 1 || (stride == 1 && inputs[i].tensor->dtype() != compute)) return false;
  }
  return true;
}

/// Runs a lone product whose broadcast leaves rows shorter than a vector across a longer dimension, if it can.
bool multiply_short_rows(std::span<const Step> steps, std::span<const Operand> inputs, const BlockWalk& walk,
                         const Tensor& out) {
  constexpr int64_t kShortRow = 16;
  if (steps.size() != 1 || steps[0].function != Math::Multiply || walk.row_length() >= kShortRow ||
      out.numel() < kUnbufferedElements || !is_dense(out)) {
    return false;
  }
  const Tensor* a = inputs[steps[0].operands[0]].tensor;
  const Tensor* b = inputs[steps[0].operands[1]].tensor;
  return a != nullptr && b != nullptr && a->dtype() == out.dtype() && b->dtype() == out.dtype() &&
         sum_products(*a, *b, out);
}

/// Whether a program is plain arithmetic on single-precision numbers, for which widening would cost more than the work.
bool stays_single(std::span<const Step> steps, std::span<const Operand> inputs, const Tensor& out) {
  const auto is_single = [](const Operand& input) {
    return input.tensor == nullptr || input.tensor->dtype() == DType::Complex64 ||
           input.tensor->dtype() == DType::Float32;
  };
  return out.dtype() == DType::Complex64 && std::ranges::all_of(steps, has_complex_lanes, &Step::function) &&
         std::ranges::all_of(inputs, is_single);
}

/// Int32 or UInt8, if one step on integers or masks gives the same in that as in `compute`. Otherwise `compute`.
DType narrowest_integers(std::span<const Step> steps, DType compute, std::span<const Operand> inputs,
                         const Tensor& out) {
  const auto first = std::ranges::find_if(inputs, [](const Operand& input) { return input.tensor != nullptr; });
  if (steps.size() != 1 || first == inputs.end()) return compute;
  const DType dtype = first->tensor->dtype();
  const bool is_narrow = dtype == DType::Bool || dtype == DType::UInt8 || dtype == DType::Int32;
  if (!is_narrow || compute != compute_dtype(dtype) || !has_integer_lanes(steps[0].function)) return compute;
  const auto fits = [dtype](const Operand& input) {
    if (input.tensor != nullptr) return input.tensor->dtype() == dtype;
    if (dtype == DType::Bool) return input.number.to_double() == 0 || input.number.to_double() == 1;
    const auto number = input.number.to<int64_t>();
    return dtype == DType::Int32 ? std::in_range<int32_t>(number) : std::in_range<uint8_t>(number);
  };
  const bool keeps_result = out.dtype() == dtype || (out.dtype() == DType::Bool && is_predicate(steps[0].function));
  if (!keeps_result || !std::ranges::all_of(inputs, fits)) return compute;
  return dtype == DType::Int32 ? dtype : DType::UInt8;
}

class CpuElementwise final : public ElementwiseKernels {
 public:
  void evaluate(std::span<const Step> steps, DType compute, std::span<const Operand> inputs,
                const Tensor& out) const override {
    if (compute == DType::Complex128 && stays_single(steps, inputs, out)) compute = DType::Complex64;
    if (!is_floating(out.dtype())) compute = narrowest_integers(steps, compute, inputs, out);
    if (out.numel() == 0 || evaluate_directly(steps, compute, inputs, out)) return;
    BlockWalk walk(inputs, out);
    if (multiply_short_rows(steps, inputs, walk, out)) return;
    const bool unbuffered = steps.size() == 1 && needs_no_buffer(walk, compute, inputs, out);
    const int64_t capacity =
        unbuffered ? std::min(walk.row_length(), kUnbufferedElements) : kTileBytes / element_size(compute);
    walk.run(capacity, [&](BlockWalk::Cursor& cursor, int64_t blocks) {
      BlockEvaluator evaluator(steps, compute, inputs, out.dtype(), walk);
      for (int64_t i = 0; i < blocks; ++i) evaluator.evaluate(cursor.next());
    });
  }

  void copy(const Tensor& source, const Tensor& out) const override {
    if (out.numel() == 0) return;
    if (source.numel() == out.numel() && out.numel() <= kUnbufferedElements && source.is_contiguous() &&
        out.is_contiguous()) {
      return convert_row(source.raw_data(), source.dtype(), out.raw_data(), out.dtype(), out.numel());
    }
    const Operand input = source;
    BlockWalk walk({&input, 1}, out);
    if (source.dtype() == out.dtype()) {
      move(walk, nullptr, out.element_size());
    } else {
      convert(walk, source.dtype(), out.dtype());
    }
  }

  void fill(const Scalar& value, const Tensor& out) const override {
    if (out.numel() == 0) return;
    alignas(kVectorBytes) std::byte given[kVectorBytes];
    alignas(kMaxElement) std::byte element[kMaxElement];
    const DType given_dtype = value.is_bool() ? DType::Int64 : value.dtype();
    convert_row(repeat_number(value, given_dtype, given).data, given_dtype, element, out.dtype(), 1);
    const Operand input = value;
    BlockWalk walk({&input, 1}, out);
    move(walk, element, out.element_size());
  }

  bool concatenate(std::span<const Tensor> parts, int64_t dim, const Tensor& out) const override {
    return concatenate_rows(parts, dim, out);
  }

 private:
  /// From the walk's input, or else from one `element`.
  static void move(BlockWalk& walk, const std::byte* element, int64_t element_bytes) {
    const auto move_blocks = [&](BlockWalk::Cursor& cursor, int64_t blocks) {
      for (int64_t i = 0; i < blocks; ++i) {
        const Block& block = cursor.next();
        move_block(element != nullptr ? element : block.data[0], walk.strides(0), block.data[1], walk.strides(1),
                   block.rows, block.columns, element_bytes,
                   {block.layers, walk.layer_stride(0), walk.layer_stride(1)});
      }
    };
    walk.run(kUnbufferedElements, move_blocks, true);
  }

  static void convert(BlockWalk& walk, DType from_dtype, DType to_dtype) {
    constexpr int64_t kCapacity = 1024;
    walk.run(kCapacity, [&](BlockWalk::Cursor& cursor, int64_t blocks) {
      const Scratch staging(kCapacity * kMaxElement);
      const Scratch gathered(kCapacity * kMaxElement);
      for (int64_t i = 0; i < blocks; ++i) {
        const Block& block = cursor.next();
        Region from{block.data[0], walk.strides(0), from_dtype};
        if (!is_packed(from.strides, block)) {
          const Region packed{gathered.data(), {block.columns, 1}, from_dtype};
          transfer(from, packed, block, staging.data());
          from = packed;
        }
        transfer(from, {block.data[1], walk.strides(1), to_dtype}, block, staging.data());
      }
    });
  }
};

}  // namespace

const ElementwiseKernels& elementwise_kernels() {
  static const CpuElementwise kernels;
  return kernels;
}

}  // namespace modelrun::cpu
