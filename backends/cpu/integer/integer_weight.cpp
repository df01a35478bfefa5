#include "backends/cpu/integer/integer_weight.h"

#include <ranges>

#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu {
namespace {

using enum IntegerEncoding;

/// So many results may wait in cache for the second pass of their epilogue.
constexpr int64_t kPendingFloats = 16384;

IntegerEncoding encoding_of(WeightFormat format) {
  if (!format.is_quantized()) return Int16;
  return format.group == 0 ? Int8 : (format.bits == 4 ? GroupedInt4 : GroupedInt8);
}

bool is_infinite_row(const int32_t* row) { return row[kRowScale] == std::bit_cast<int32_t>(INFINITY); }

/// Calls visit(panel, floats) with each panel of the source, on the current call's threads.
void for_each_panel(const WeightSource& source, FunctionRef<void(int64_t, const float*)> visit) {
  const int64_t width = tile_kernels().panel_width;
  parallel_for(divide_up(source.columns, width), grain_for(source.depth * width), [&](int64_t begin, int64_t end) {
    const Tensor buffer = empty({source.depth * width});
    auto* floats = buffer.data<float>();
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t count = std::min(width, source.columns - panel * width);
      if (count < width) std::fill_n(floats, source.depth * width, 0.0F);
      source.read(panel * width, count, floats);
      visit(panel, floats);
    }
  });
}

}  // namespace

bool IntegerWeight::takes(WeightFormat format) {
  return integer_tiles() != nullptr && integer_tiles()->of(encoding_of(format))[0][0] != nullptr;
}

IntegerWeight::IntegerWeight(const WeightSource& source)
    : encoding_(encoding_of(source.format)),
      format_(source.format),
      depth_(source.depth),
      columns_(source.columns),
      segment_depth_(
          std::min(depth_, round_up(divide_up(depth_, divide_up(depth_, source.max_segment_depth)), kSegmentStep))),
      factors_(zeros({round_up(depth_, kSegmentStep)})) {}

std::optional<IntegerWeight> IntegerWeight::pack(const WeightSource& source) {
  IntegerWeight weight(source);
  if (source.format.is_quantized()) {
    std::fill_n(weight.factors_.data<float>(), source.depth, 1.0F);
  } else if (!weight.choose_factors(source)) {
    return std::nullopt;
  }
  const int64_t block_words = (1 + weight.rows_for(weight.segment_depth_)) * tile_kernels().panel_width;
  weight.blocks_ = empty({weight.segment_count(), weight.panel_count(), block_words}, DType::Int32);
  for_each_panel(source, [&](int64_t panel, const float* floats) { weight.pack_panel(source, panel, floats); });
  return weight;
}

bool IntegerWeight::choose_factors(const WeightSource& source) {
  const int64_t width = tile_kernels().panel_width;
  // Each panel has sums of its own, so that the factors do not depend on the number of threads.
  const Tensor buffer = empty({panel_count(), depth_});
  auto* sizes = buffer.data<float>();
  std::atomic<bool> suits = true;
  for_each_panel(source, [&](int64_t panel, const float* floats) {
    if (!rounding_kernels().measure_inputs(floats, depth_, sizes + panel * depth_)) suits = false;
    for (int64_t column = 0; column < width; ++column) {
      const auto weight_at = [&](int64_t k) { return floats[k * width + column]; };
      if (is_fixed_point(std::views::iota(int64_t{0}, depth_) | std::views::transform(weight_at))) suits = false;
    }
  });
  const std::span factors(factors_.data<float>(), depth_);
  for (int64_t panel = 0; panel < panel_count(); ++panel) {
    for (int64_t k = 0; k < depth_; ++k) factors[k] += sizes[panel * depth_ + k];
  }
  constexpr float kMinFactor = 1e-30F;
  for (float& factor : factors) factor = factor > 0 ? std::max(factor / static_cast<float>(columns_), kMinFactor) : 0;
  return suits;
}

void IntegerWeight::pack_panel(const WeightSource& source, int64_t panel, const float* floats) const {
  const RoundingKernels& kernels = rounding_kernels();
  const int64_t width = tile_kernels().panel_width;
  CachedVector<float> buffer(source.scales.depth * width);
  if (format_.is_quantized()) {
    const MatrixView own =
        source.scales.block(0, source.scales.depth, panel * width, std::min(width, columns_ - panel * width));
    tile_kernels().of({own.dtype}).pack_as_float(own, nullptr, buffer.data());
  }
  for (int64_t index = 0; index < segment_count(); ++index) {
    const Range range = segment(index);
    const float* weights = floats + range.begin * width;
    if (encoding_ == Int16) {
      kernels.pack_int16(weights, range.size(), floats_or_null(factors_) + range.begin, block(index, panel));
    } else if (encoding_ == Int8) {
      kernels.pack_int8(weights, range.size(), buffer.data(), block(index, panel));
    } else {
      kernels.pack_grouped(weights, range.size(), buffer.data() + range.begin / kWeightGroup * width, format_.bits,
                           block(index, panel));
    }
  }
}

bool IntegerWeight::rounds_like(const IntegerWeight& other) const {
  return format_.is_quantized() && format_ == other.format_ && depth_ == other.depth_;
}

int64_t IntegerWeight::rows_for(int64_t depth) const {
  if (encoding_ == Int16) return divide_up(depth, 2);
  if (encoding_ == Int8) return 1 + divide_up(depth, 4);
  return depth / kWeightGroup + depth * format_.bits / 32;
}

int32_t* IntegerWeight::block(int64_t segment, int64_t panel) const {
  const Shape& strides = blocks_.strides();
  return reinterpret_cast<int32_t*>(blocks_.raw_data()) + segment * strides[0] + panel * strides[1];
}

void IntegerWeight::round(int64_t segment, const float* floats, int64_t stride, int64_t count,
                          RoundedRows rounded) const {
  const RoundingKernels& kernels = rounding_kernels();
  const Range range = this->segment(segment);
  const FloatRows rows{floats, stride, count, range.size()};
  if (encoding_ == Int8) {
    (format_.is_rotated ? kernels.rotate_and_round_to_bytes : kernels.round_to_bytes)(rows, rounded);
  } else {
    kernels.round_to_int16(rows, floats_or_null(factors_) + range.begin, kRowNorm, rounded);
  }
}

void IntegerWeight::multiply(int64_t segment, RoundedRows rounded, int64_t count, int64_t first_panel,
                             const Destination& destination) const {
  multiply_depth(segment, this->segment(segment).size(), rounded, count, first_panel, destination);
}

void IntegerWeight::skip(int64_t segment, int64_t count, int64_t first_panel, const Destination& destination) const {
  // The first segment starts the results, and the last one finishes them.
  if (segment > 0 && segment + 1 < segment_count()) return;
  int32_t blank[kRowHeaderWords] = {};
  multiply_depth(segment, 0, {blank, 0}, count, first_panel, destination);
}

void IntegerWeight::multiply_depth(int64_t segment, int64_t depth, RoundedRows rounded, int64_t count,
                                   int64_t first_panel, const Destination& destination) const {
  const TileKernels& kernels = tile_kernels();
  const int64_t width = kernels.panel_width;
  const bool is_last = (segment + 1) * segment_depth_ >= depth_;
  const int64_t tiles = divide_up(count, kTileRows);
  const int64_t height = count / tiles;
  bool has_infinity = false;
  for (int64_t row = 0; row < count; ++row) has_infinity |= is_infinite_row(rounded.row(row));

  // A group's multipliers are fetched along with its weights.
  const int64_t row_bytes = width * int64_t{sizeof(int32_t)} * (format_.group > 0 ? 5 : 4) / 4;
  const SplitEpilogue epilogue(destination.epilogue, destination.output, segment == 0, is_last);
  const auto finish = [&](int64_t first, int64_t columns) {
    const int64_t* const offsets = destination.row_offsets;
    PendingRows rows(epilogue, destination.output, columns);
    for (int64_t row = 0; row < count; ++row)
      rows.add(offsets[row] + destination.first_column + first, 1, count > 1 ? offsets[1] - offsets[0] : 0);
    rows.finish();
  };
  int64_t finished = 0;
  Tile tile{.depth = encoding_ == Int8 ? divide_up(depth, 4) : divide_up(depth, 2),
            .output = destination.output,
            .epilogue = epilogue.in_registers,
            .prefetch_step = tiles > 1 ? std::min(kCacheLine, divide_up(row_bytes, tiles)) : 0};
  for (int64_t column = 0, panel = first_panel; column < destination.columns; column += width, ++panel) {
    const int32_t* own = block(segment, panel);
    const bool turns = column + width >= destination.columns && !is_last;
    tile.prefetch = reinterpret_cast<uintptr_t>(turns ? block(segment + 1, first_panel) : block(segment, panel + 1));
    tile.scales = reinterpret_cast<const float*>(own);
    tile.weights = own + width;
    tile.first_column = destination.first_column + column;
    tile.columns = std::min(width, destination.columns - column);
    tile.rounded = rounded;
    tile.row_offsets = destination.row_offsets;
    const TileFunction* by_height = integer_tiles()->of(encoding_)[kernels.vectors(tile.columns) - 1];
    const auto run = [&](int64_t repeats, int64_t rows) {
      tile.repeats = repeats;
      if (repeats > 0) by_height[rows - 1](tile);
    };
    if (!has_infinity) {
      run(count - height * tiles, height + 1);
      run(tiles - (count - height * tiles), height);
    }
    for (int64_t row = 0; has_infinity && row < count; ++row) {
      tile.rounded = rounded.from(row);
      tile.row_offsets = destination.row_offsets + row;
      if (is_infinite_row(rounded.row(row))) {
        multiply_infinite_row(segment, rounded.row(row), tile, destination.epilogue);
      } else {
        run(1, 1);
      }
    }
    const int64_t done = column + tile.columns;
    if (epilogue.has_second_pass() && (done == destination.columns || (done - finished) * count >= kPendingFloats)) {
      finish(finished, done - finished);
      finished = done;
    }
  }
}

/// Infinities of opposite signs must meet as floats, so each is multiplied alone. The finite elements change nothing.
void IntegerWeight::multiply_infinite_row(int64_t segment, const int32_t* row, const Tile& whole,
                                          const FloatEpilogue& epilogue) const {
  const auto alone = [&](int64_t k) { return row[kRowHeaderWords + k / 2] & (k % 2 == 0 ? 0xffff : ~0xffff); };
  int64_t last = this->segment(segment).size() - 1;
  while (last > 0 && alone(last) == 0) --last;
  const int64_t unit = encoding_ == Int16 ? 2 : kWeightGroup;
  bool is_first = segment == 0;
  for (int64_t k = 0; k <= last; ++k) {
    if (alone(k) == 0 && k < last) continue;
    int32_t words[kRowHeaderWords + kWeightGroup / 2] = {row[kRowScale]};
    words[kRowHeaderWords + k % unit / 2] = alone(k);
    Tile tile = whole;
    tile.depth = unit / 2;
    tile.rounded = {words, 0};
    tile.weights = static_cast<const int32_t*>(whole.weights) + rows_for(k - k % unit) * tile_kernels().panel_width;
    tile.repeats = 1;
    tile.epilogue = SplitEpilogue(epilogue, tile.output, std::exchange(is_first, false),
                                  k == last && segment + 1 == segment_count())
                        .in_registers;
    integer_tiles()->of(encoding_)[tile_kernels().vectors(tile.columns) - 1][0](tile);
  }
}

}  // namespace modelrun::cpu
