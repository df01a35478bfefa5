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

HWY_INLINE void turn(BlockStrides& from, BlockStrides& to, int64_t& rows, int64_t& columns) {
  std::swap(rows, columns);
  std::swap(from.row, from.column);
  std::swap(to.row, to.column);
}

template <class T>
void move_each(const T* source, BlockStrides from, T* target, BlockStrides to, int64_t rows, int64_t columns) {
  if (columns < kShortRow && columns < rows) turn(from, to, rows, columns);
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

/// A call of the library takes longer than a short row does. For a long one it uses an instruction that, on some
/// processors, is ten times slower when the two addresses lie a few bytes apart within their pages.
HWY_INLINE void copy_row(const void* source, void* target, size_t bytes) {
  constexpr size_t kPiece = 32, kMaxInlineBytes = 512;
  const bool are_in_step = (reinterpret_cast<uintptr_t>(source) - reinterpret_cast<uintptr_t>(target)) % kPiece == 0;
  if (bytes < kPiece || (bytes > kMaxInlineBytes && are_in_step)) {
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

/// Between `Ways` contiguous lines, `apart` from each other, and one in which their elements take turns. The lines fill
/// a vector, and the last vector overlaps its neighbour.
template <int Ways, bool Interleaves, class T>
HWY_INLINE void weave_lines(const T* source, T* target, int64_t apart, int64_t length) {
  constexpr hn::CappedTag<T, kShortRow> kTag;
  constexpr int64_t kLaneCount = hn::MaxLanes(kTag);
  for (int64_t next = 0; next < length; next += kLaneCount) {
    const int64_t i = HWY_MIN(next, length - kLaneCount);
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
}

template <class T>
struct Stack {
  template <class Move>
  HWY_INLINE void for_each_layer(const Move& move) const {
    for (int64_t layer = 0; layer < layers.count; ++layer)
      move(source + layer * layers.from, target + layer * layers.to);
  }

  const T* source;
  T* target;
  Layers layers;
};

/// Says whether it did.
template <bool Interleaves, class T>
bool weave(int64_t ways, Stack<T> stack, int64_t apart, int64_t length) {
  if (length < kShortRow || ways < 2 || ways > 4) return false;
  stack.for_each_layer([=](const T* source, T* target) HWY_ATTR {
    if (ways == 2) weave_lines<2, Interleaves>(source, target, apart, length);
    if (ways == 3) weave_lines<3, Interleaves>(source, target, apart, length);
    if (ways == 4) weave_lines<4, Interleaves>(source, target, apart, length);
  });
  return true;
}

/// The source's columns and the target's rows are contiguous. Squares are as wide as a vector, or else half as wide.
template <class T>
void transpose_any(Stack<T> stack, BlockStrides from, BlockStrides to, int64_t rows, int64_t columns) {
  constexpr int64_t kMostLanes = sizeof(T) == 4 ? 16 : 8;
  constexpr int64_t kSide = hn::MaxLanes(hn::CappedTag<T, kMostLanes>());
  const bool is_wide = std::min(rows, columns) >= kSide;
  if constexpr (sizeof(T) >= 4) {
    if (!is_wide && to.row == columns && weave<true>(columns, stack, from.column, rows)) return;
    if (!is_wide && from.column == rows && weave<false>(rows, stack, to.row, columns)) return;
  }
  stack.for_each_layer([=](const T* source, T* target) HWY_ATTR {
    if (is_wide) return transpose<T, kMostLanes>(source, from, target, to, rows, columns);
    transpose<T, std::max<int64_t>(kSide / 2, 1)>(source, from, target, to, rows, columns);
  });
}

/// For short rows of one number each. A row takes a whole vector, whose excess the next row overwrites.
template <class T>
void spread(const T* source, BlockStrides from, T* target, int64_t rows, int64_t columns) {
  constexpr int64_t kLaneCount = hn::MaxLanes(hn::ScalableTag<T>());
  for (; rows > 0; --rows, source += from.row, target += columns)
    fill_row(source, target, rows * columns >= kLaneCount ? kLaneCount : columns);
}

template <class T>
void move_typed(Stack<T> stack, BlockStrides from, BlockStrides to, int64_t rows, int64_t columns) {
  // The cases below write along the rows.
  if (to.row == 1 && to.column > 1) turn(from, to, rows, columns);
  const auto for_each_row = [=](const auto& move) HWY_ATTR {
    stack.for_each_layer([=](const T* source, T* target) HWY_ATTR {
      for (int64_t row = 0; row < rows; ++row) move(source + row * from.row, target + row * to.row, columns);
    });
  };
  const bool has_long_rows = to.column == 1 && columns >= kShortRow;
  if (has_long_rows && from.column == 1)
    return for_each_row([](const T* in, T* out, int64_t count) HWY_ATTR { copy_row(in, out, count * sizeof(T)); });
  if constexpr (sizeof(T) <= 8) {
    constexpr int64_t kLaneCount = hn::MaxLanes(hn::ScalableTag<T>());
    if (from.column == 0 && to.column == 1 && to.row == columns && columns <= kLaneCount)
      return stack.for_each_layer([=](const T* in, T* out) HWY_ATTR { spread(in, from, out, rows, columns); });
    if (has_long_rows && from.column == 0)
      return for_each_row([](const T* in, T* out, int64_t count) HWY_ATTR { fill_row(in, out, count); });
    if (has_long_rows && from.column == -1)
      return for_each_row([](const T* in, T* out, int64_t count) HWY_ATTR { reverse_row(in, out, count); });
  }
  if constexpr (sizeof(T) >= 2 && sizeof(T) <= 8) {
    if (to.column == 1 && from.row == 1) return transpose_any(stack, from, to, rows, columns);
  }
  stack.for_each_layer([=](const T* in, T* out) HWY_ATTR { move_each(in, from, out, to, rows, columns); });
}

void move_elements(const void* source, BlockStrides from, void* target, BlockStrides to, int64_t rows, int64_t columns,
                   int64_t element_bytes, const Layers& layers) {
  const auto move_as = [&]<class T>(T /*element*/) HWY_ATTR {
    move_typed<T>({static_cast<const T*>(source), static_cast<T*>(target), layers}, from, to, rows, columns);
  };
  if (element_bytes == 4) return move_as(uint32_t{});
  if (element_bytes == 8) return move_as(uint64_t{});
  if (element_bytes == 2) return move_as(uint16_t{});
  if (element_bytes == 1) return move_as(uint8_t{});
  move_as(std::complex<double>{});
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(move_elements);

void move_block(const void* source, BlockStrides from, void* target, BlockStrides to, int64_t rows, int64_t columns,
                int64_t element_bytes, const Layers& layers) {
  HWY_DYNAMIC_DISPATCH(move_elements)(source, from, target, to, rows, columns, element_bytes, layers);
}

}  // namespace modelrun::cpu
#endif
