#pragma once

#include <modelrun/tensor.h>

namespace modelrun::format {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The Python dict at the start of an .npy.
struct NpyHeader {
  /// For an unsigned type that tensors lack, the signed type of the same width.
  DType dtype = DType::Float32;
  bool needs_widening = false;
  bool big_endian = false;
  bool fortran_order = false;
  Shape sizes;
};

/// Reads the dict alone, without the magic, the version and the length before it.
NpyHeader parse_npy_header(std::string_view text);

/// All that precedes the elements of a C-ordered, little-endian array.
std::string make_npy_preamble(DType dtype, const Shape& sizes);

}  // namespace modelrun::format
