#pragma once

#include <modelrun/dtype.h>

#include <array>
#include <compare>
#include <variant>

/// The work that goes to cuBLASLt and cuDNN, described without addresses, so that a description is also a cache key.
namespace modelrun::gpu {

/// What a library does before it stores a result: function(result + bias + addend).
struct Fusion {
  enum class Function : uint8_t { None, Relu, GeluTanh };

  bool has_bias = false;
  /// The addend is laid out as the result, and may be the same memory.
  bool has_addend = false;
  Function function = Function::None;

  auto operator<=>(const Fusion&) const = default;
};

/// A batch of matrices as BLAS reads them: column-major, and perhaps transposed afterwards.
struct BlasOperand {
  bool transposed = false;
  /// Elements from one stored column to the next.
  int64_t leading = 1;
  int64_t batch_stride = 0;
  /// A power of two, in bytes, that divides the address of every matrix.
  uint32_t alignment = 1;

  auto operator<=>(const BlasOperand&) const = default;
};

/// out[rows, columns] = left[rows, depth] right[depth, columns]. The bias has a value for each row, and is aligned to
/// kLibraryAlignment.
struct MatmulProblem {
  DType dtype = DType::Float32;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  int64_t batch = 1;
  BlasOperand left;
  BlasOperand right;
  /// Never transposed. It describes the addend too.
  BlasOperand out;
  Fusion fusion;
  bool allow_tf32 = false;

  auto operator<=>(const MatmulProblem&) const = default;
};

/// A convolution over two or three axes. Sizes are in PyTorch's order, and entries past the rank are 0.
/// Every tensor is dense, channels-last and aligned to kLibraryAlignment.
struct ConvolutionProblem {
  DType dtype = DType::Float32;
  size_t rank = 4;
  std::array<int64_t, 5> input{};
  std::array<int64_t, 5> weight{};
  std::array<int64_t, 5> output{};
  std::array<int64_t, 3> stride{};
  std::array<int64_t, 3> dilation{};
  /// Never negative. For a transposed convolution, those of the plain one that takes the output to the input.
  std::array<int64_t, 3> padding{};
  std::array<int64_t, 3> end_padding{};
  bool transposed = false;
  Fusion fusion;
  bool allow_tf32 = false;

  auto operator<=>(const ConvolutionProblem&) const = default;
};

/// [batch, heads, rows, columns], whose every row is contiguous and aligned to kLibraryAlignment.
struct HeadLayout {
  std::array<int64_t, 4> sizes{};
  std::array<int64_t, 4> strides{};

  auto operator<=>(const HeadLayout&) const = default;
};

/// softmax(query key^T * scale + bias) value, all in one half type.
struct AttentionProblem {
  DType dtype = DType::Float16;
  HeadLayout query;
  HeadLayout key;
  HeadLayout value;
  HeadLayout out;
  bool has_bias = false;
  /// Finite. Its batch and its heads may be 1.
  HeadLayout bias;
  float scale = 1;
  bool causal = false;

  auto operator<=>(const AttentionProblem&) const = default;
};

using Problem = std::variant<MatmulProblem, ConvolutionProblem, AttentionProblem>;

inline constexpr size_t kLibraryAlignment = 16;

/// The device addresses for one run of a problem. Those that it does not have are null.
struct Buffers {
  /// Left and right; input and weight; or query, key and value.
  std::array<void*, 3> operands{};
  void* bias = nullptr;
  void* addend = nullptr;
  void* out = nullptr;
  void* workspace = nullptr;
};

}  // namespace modelrun::gpu
