// Strided copies, by the size of an element and not its dtype.

#include <cstring>
#include <utility>

#include "backends/cpu/elementwise/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_move.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

/// Below this many columns, a call or a partial vector for each row costs more than it saves.
constexpr int64_t kShortRow = 8;

template <class T>
void move_each(const T* source, BlockStrides from, T* target, BlockStrides to, int64_t rows, int64_t columns) {
  if (columns < kShortRow && columns < rows) {
    std::swap(rows, columns);
    std::swap(from.row, from.column);
    std::swap(to.row, to.column);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const T* in = source + row * from.row;
    T* out = target + row * to.row;
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(out + column * to.column, in + column * from.column, sizeof(T));
    }
  }
}

template <class Tag, class T>
HWY_INLINE void transpose_square(Tag tag, const T* source, int64_t source_stride, T* target, int64_t target_stride) {
  constexpr int64_t kSide = hn::MaxLanes(Tag());
  hn::Vec<Tag> lines[kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) lines[i] = hn::LoadU(tag, source + i * source_stride);
  transpose_vectors(tag, lines);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) hn::StoreU(lines[i], tag, target + i * target_stride);
}

/// The squares at the edges overlap their neighbours, so that none is partial.
template <class T, size_t MostLanes>
void transpose(const T* source, BlockStrides from, T* target, BlockStrides to, int64_t rows, int64_t columns) {
  constexpr hn::CappedTag<T, MostLanes> kTag;
  constexpr int64_t kSide = hn::MaxLanes(kTag);
  if (rows < kSide || columns < kSide) return move_each(source, from, target, to, rows, columns);
  for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
    const int64_t row = HWY_MIN(next_row, rows - kSide);
    for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
      const int64_t column = HWY_MIN(next_column, columns - kSide);
      transpose_square(kTag, source + row + column * from.column, from.column, target + row * to.row + column, to.row);
    }
  }
}

template <class T>
void fill_row(const T* element, T* target, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLaneCount = hn::MaxLanes(kTag);
  T value;
  std::memcpy(&value, element, sizeof(T));
  const auto repeated = hn::Set(kTag, value);
  int64_t i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount) hn::StoreU(repeated, kTag, target + i);
  if (i < count) hn::StoreN(repeated, kTag, target + i, count - i);
}

/// A call of the library takes longer than a short row does.
HWY_INLINE void copy_row(const void* source, void* target, size_t bytes) {
  constexpr size_t kPiece = 32, kMaxInlineBytes = 512;
  if (bytes < kPiece || bytes > kMaxInlineBytes) {
    std::memcpy(target, source, bytes);
    return;
  }
  for (size_t next = 0; next < bytes; next += kPiece) {
    const size_t at = std::min(next, bytes - kPiece);
    std::memcpy(static_cast<std::byte*>(target) + at, static_cast<const std::byte*>(source) + at, kPiece);
  }
}

/// `source` is the first element to be read, and so the last in memory.
template <class T>
void reverse_row(const T* source, T* target, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLaneCount = hn::MaxLanes(kTag);
  int64_t i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount)
    hn::StoreU(hn::Reverse(kTag, hn::LoadU(kTag, source - (i + kLaneCount - 1))), kTag, target + i);
  for (; i < count; ++i) std::memcpy(target + i, source - i, sizeof(T));
}

/// Between `Ways` contiguous lines, `apart` from each other, and one in which their elements take turns. Returns how
/// many of each line it moved, in whole vectors.
template <int Ways, bool Interleaves, class T>
int64_t weave_lines(const T* source, T* target, int64_t apart, int64_t length) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLaneCount = hn::MaxLanes(kTag);
  int64_t i = 0;
  for (; i + kLaneCount <= length; i += kLaneCount) {
    hn::Vec<decltype(kTag)> x[4];
    if constexpr (Interleaves) {
#pragma GCC unroll 4
      for (int way = 0; way < Ways; ++way) x[way] = hn::LoadU(kTag, source + way * apart + i);
      if constexpr (Ways == 2) hn::StoreInterleaved2(x[0], x[1], kTag, target + 2 * i);
      if constexpr (Ways == 3) hn::StoreInterleaved3(x[0], x[1], x[2], kTag, target + 3 * i);
      if constexpr (Ways == 4) hn::StoreInterleaved4(x[0], x[1], x[2], x[3], kTag, target + 4 * i);
    } else {
      if constexpr (Ways == 2) hn::LoadInterleaved2(kTag, source + 2 * i, x[0], x[1]);
      if constexpr (Ways == 3) hn::LoadInterleaved3(kTag, source + 3 * i, x[0], x[1], x[2]);
      if constexpr (Ways == 4) hn::LoadInterleaved4(kTag, source + 4 * i, x[0], x[1], x[2], x[3]);
#pragma GCC unroll 4
      for (int way = 0; way < Ways; ++way) hn::StoreU(x[way], kTag, target + way * apart + i);
    }
  }
  return i;
}

template <bool Interleaves, class T>
int64_t weave(int64_t ways, const T* source, T* target, int64_t apart, int64_t length) {
  if (ways == 2) return weave_lines<2, Interleaves>(source, target, apart, length);
  if (ways == 3) return weave_lines<3, Interleaves>(source, target, apart, length);
  return ways == 4 ? weave_lines<4, Interleaves>(source, target, apart, length) : 0;
}

/// The source's columns and the target's rows are contiguous. Squares are as wide as a vector, or else half as wide.
template <class T>
void transpose_any(const T* source, BlockStrides from, T* target, BlockStrides to, int64_t rows, int64_t columns) {
  constexpr int64_t kMostLanes = sizeof(T) == 4 ? 16 : 8;
  constexpr int64_t kSide = hn::MaxLanes(hn::CappedTag<T, kMostLanes>());
  if (std::min(rows, columns) >= kSide) return transpose<T, kMostLanes>(source, from, target, to, rows, columns);
  if constexpr (sizeof(T) >= 4) {
    const int64_t done_rows = to.row == columns ? weave<true>(columns, source, target, from.column, rows) : 0;
    const int64_t done_columns =
        from.column == rows && done_rows == 0 ? weave<false>(rows, source, target, to.row, columns) : 0;
    source += done_rows + done_columns * from.column;
    target += done_rows * to.row + done_columns;
    rows -= done_rows;
    columns -= done_columns;
  }
  transpose<T, std::max<int64_t>(kSide / 2, 1)>(source, from, target, to, rows, columns);
}

template <class T>
void move_typed(const void* source_bytes, BlockStrides from, void* target_bytes, BlockStrides to, int64_t rows,
                int64_t columns) {
  const auto* source = static_cast<const T*>(source_bytes);
  auto* target = static_cast<T*>(target_bytes);
  // The cases below write along the rows.
  if (to.row == 1 && to.column > 1) {
    std::swap(rows, columns);
    std::swap(from.row, from.column);
    std::swap(to.row, to.column);
  }
  if constexpr (sizeof(T) <= 8) {
    constexpr hn::ScalableTag<T> kTag;
    constexpr int64_t kLaneCount = hn::MaxLanes(kTag);
    // Short rows of one number each take a whole vector, whose excess the next row overwrites.
    const bool is_spread = from.column == 0 && to.column == 1 && to.row == columns && columns <= kLaneCount;
    for (; is_spread && rows * columns >= kLaneCount; --rows, source += from.row, target += columns)
      fill_row(source, target, kLaneCount);
  }
  if (to.column == 1 && columns >= kShortRow) {
    if (from.column == 1) {
      for (int64_t row = 0; row < rows; ++row)
        copy_row(source + row * from.row, target + row * to.row, columns * sizeof(T));
      return;
    }
    if constexpr (sizeof(T) <= 8) {
      if (from.column == 0) {
        for (int64_t row = 0; row < rows; ++row) fill_row(source + row * from.row, target + row * to.row, columns);
        return;
      }
      if (from.column == -1) {
        for (int64_t row = 0; row < rows; ++row) reverse_row(source + row * from.row, target + row * to.row, columns);
        return;
      }
    }
  }
  if constexpr (sizeof(T) >= 2 && sizeof(T) <= 8) {
    if (to.column == 1 && from.row == 1) return transpose_any(source, from, target, to, rows, columns);
  }
  move_each(source, from, target, to, rows, columns);
}

void move_elements(const void* source, BlockStrides from, void* target, BlockStrides to, int64_t rows, int64_t columns,
                   int64_t element_bytes) {
  switch (element_bytes) {
    case 1:
      return move_typed<uint8_t>(source, from, target, to, rows, columns);
    case 2:
      return move_typed<uint16_t>(source, from, target, to, rows, columns);
    case 4:
      return move_typed<uint32_t>(source, from, target, to, rows, columns);
    case 8:
      return move_typed<uint64_t>(source, from, target, to, rows, columns);
    default:
      return move_typed<std::complex<double>>(source, from, target, to, rows, columns);
  }
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(move_elements);

void move_block(const void* source, BlockStrides from, void* target, BlockStrides to, int64_t rows, int64_t columns,
                int64_t element_bytes) {
  HWY_DYNAMIC_DISPATCH(move_elements)(source, from, target, to, rows, columns, element_bytes);
}

}  // namespace modelrun::cpu
#endif
