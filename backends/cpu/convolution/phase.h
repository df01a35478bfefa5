#pragma once

#include "backends/cpu/convolution/float_convolution.h"
#include "core/base/function_ref.h"

/// Where the windows of a direct convolution lie.
namespace modelrun::cpu::convolution {

/// Calls visit(index) for each index inside `size`, in row-major order.
template <class Visit>
void for_each_index(const Extent& size, const Visit& visit) {
  for (int64_t z = 0; z < size[0]; ++z) {
    for (int64_t y = 0; y < size[1]; ++y) {
      for (int64_t x = 0; x < size[2]; ++x) visit(Extent{z, y, x});
    }
  }
}

inline int64_t flat_index(const Extent& index, const Extent& size) {
  return (index[0] * size[1] + index[1]) * size[2] + index[2];
}

/// Walks over a phase's pixels in row-major order.
struct Cursor {
  int64_t image;
  Extent pixel;

  static Cursor at(int64_t index, const Extent& size) {
    return {index / volume(size), {index / (size[1] * size[2]) % size[0], index / size[2] % size[1], index % size[2]}};
  }

  /// Goes no further than the start of the next row.
  void advance(int64_t count, const Extent& size) {
    pixel[2] += count;
    if (pixel[2] < size[2]) return;
    pixel[2] = 0;
    if (++pixel[1] < size[1]) return;
    pixel[1] = 0;
    if (++pixel[0] < size[0]) return;
    pixel[0] = 0;
    ++image;
  }
};

/// Calls visit(number of the tap, its position in the input) for each tap of a transposed convolution that reaches the
/// output `first`, and so all those that lie whole strides from it.
void for_each_transposed_tap(const Window& window, const Extent& first,
                             FunctionRef<void(int64_t, const Extent&)> visit);

/// A grid of outputs that use the same taps. That is all of them, unless a transposed convolution has a stride.
struct Phase {
  /// Where one output's window lies, with offsets in floats.
  struct Place {
    Extent source;
    int64_t input_offset;
    int64_t output_offset;
    bool has_all_taps;
  };

  static Phase forward(const Window& window, int64_t group_inputs, const Images& input, const Images& output);
  static Phase transposed(const Window& window, int64_t group_inputs, const Images& input, const Images& output,
                          const Extent& first);

  int64_t pixels() const { return output.batch * volume(size); }

  /// Whether no tap of the pixel falls in the padding.
  bool is_interior(const Extent& pixel) const {
    const auto fits = [&](size_t axis) {
      const int64_t source = pixel[axis] * input_step[axis];
      return source + lowest[axis] >= 0 && source + highest[axis] < input.size[axis];
    };
    return fits(2) && fits(1) && fits(0);
  }

  /// How many pixels of a row are interior, from this one on.
  int64_t interior_pixels_from(const Extent& pixel) const {
    if (!is_interior(pixel)) return 0;
    return std::min((input.size[2] - 1 - highest[2]) / input_step[2] + 1, size[2]) - pixel[2];
  }

  Place place_of(const Cursor& cursor) const {
    Extent source;
    Extent target;
#pragma GCC unroll 3
    for (size_t axis = 0; axis < 3; ++axis) {
      source[axis] = cursor.pixel[axis] * input_step[axis];
      target[axis] = cursor.pixel[axis] * output_step[axis] + first_output[axis];
    }
    return {source, (cursor.image * volume(input.size) + flat_index(source, input.size)) * input.channels,
            (cursor.image * volume(output.size) + flat_index(target, output.size)) * output.channels,
            is_interior(cursor.pixel)};
  }

  /// The pixel under a tap, or null in the padding.
  const float* input_at(const Place& place, int64_t tap) const {
    const auto fits = [&](size_t axis) {
      return static_cast<uint64_t>(place.source[axis] + tap_positions[tap][axis]) <
             static_cast<uint64_t>(input.size[axis]);
    };
    const bool is_present = place.has_all_taps || (fits(2) && fits(1) && fits(0));
    return is_present ? input.data + (place.input_offset + tap_offsets[tap]) : nullptr;
  }

  void add_tap(int64_t number, const Extent& position);

  Images input;
  Images output;
  /// Which of the convolution's phases this is, in row-major order.
  int64_t index = 0;
  Extent size{};
  Extent first_output{};
  Extent output_step{1, 1, 1};
  Extent input_step{1, 1, 1};
  /// Floats that each tap reads.
  int64_t depth = 0;
  /// For each tap, where in the input it lies for the first output, and its first row of weights.
  CachedVector<Extent> tap_positions;
  CachedVector<int64_t> tap_offsets;
  CachedVector<int64_t> weight_rows;
  /// The box around the taps' positions and the origin.
  Extent lowest{};
  Extent highest{};
};

}  // namespace modelrun::cpu::convolution
