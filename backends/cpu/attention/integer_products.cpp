#include "backends/cpu/attention/integer_products.h"

#include <numeric>

#include "backends/cpu/elementwise/tile.h"

namespace modelrun::cpu {
namespace {

int64_t words_for(int64_t length) { return kRowHeaderWords + round_up(length, kSegmentStep) / 2; }

}  // namespace

bool IntegerAttention::suits(int64_t rows, int64_t keys, int64_t depth, int64_t value_depth) {
  // With fewer of any, rounding takes longer than it saves.
  constexpr int64_t kMinRows = 96, kMinKeys = 96, kMinDepth = 48, kMinKeyFloats = 8192;
  const int64_t least_depth = std::min(depth, value_depth);
  return integer_tiles() != nullptr && rows >= kMinRows && keys >= kMinKeys && least_depth >= kMinDepth &&
         keys >= divide_up(kMinKeyFloats, least_depth) && std::max(depth, value_depth) <= kMaxSegmentDepth;
}

IntegerAttention::IntegerAttention(int64_t max_rows, int64_t block_keys, int64_t depth, int64_t value_depth)
    : block_keys_(block_keys),
      depth_(depth),
      value_depth_(value_depth),
      // The two operands' errors are then about equal.
      value_norm_(std::min(kRowNorm, std::sqrt(kRowNorm * kColumnNorm * std::sqrt(static_cast<float>(value_depth)) /
                                               static_cast<float>(block_keys)))),
      weight_norm_(std::min(
          kRowNorm, 0.99F * kRowNorm * kColumnNorm / (value_norm_ * std::sqrt(static_cast<float>(block_keys))))) {
  const int64_t longest = std::max(depth, value_depth);
  const int64_t padded = round_up(std::max(longest, block_keys), kSegmentStep);
  const int64_t sizes[] = {max_rows * words_for(depth),
                           std::max(block_keys * words_for(longest), kTileRows * words_for(block_keys)),
                           block_keys * divide_up(depth, 2),
                           block_keys / 2 * round_up(value_depth, width_),
                           block_keys,
                           block_keys + kSegmentStep,
                           padded};
  memory_ = empty({std::reduce(std::begin(sizes), std::end(sizes))}, DType::Int32);
  auto take = [next = memory_.data<int32_t>(), size = sizes + 0]() mutable {
    return std::exchange(next, next + *size++);
  };
  queries_ = {take(), words_for(depth)};
  staged_ = {take(), words_for(longest)};
  keys_ = take();
  values_ = take();
  for (float** floats : {&key_scales_, &value_scales_, &ones_}) *floats = reinterpret_cast<float*>(take());
  std::fill_n(key_scales_, 2 * block_keys + kSegmentStep, 0.0F);
  std::fill_n(ones_, padded, 1.0F);
}

void IntegerAttention::set_queries(const float* queries, int64_t count) const {
  rounding_.round_to_int16({queries, depth_, count, depth_}, ones_, kRowNorm, queries_);
}

void IntegerAttention::round(const MatrixView& rows, float norm) const {
  if (rows.dtype == DType::Float32) {
    const FloatRows floats{static_cast<const float*>(rows.data), rows.depth_stride, rows.depth, rows.columns};
    return rounding_.round_to_int16(floats, ones_, norm, staged_);
  }
  const Tensor widened = empty({rows.depth, rows.columns});
  for (int64_t row = 0; row < rows.depth; ++row)
    convert_row(rows.block(row, 1, 0, rows.columns).data, rows.dtype, widened.data<float>() + row * rows.columns,
                DType::Float32, rows.columns);
  round(MatrixView::of(widened), norm);
}

void IntegerAttention::set_block(const MatrixView& keys, const MatrixView& values) const {
  const int64_t count = keys.depth, words = divide_up(depth_, 2);
  const auto collect_scales = [&](float* scales) {
    for (int64_t key = 0; key < count; ++key) scales[key] = std::bit_cast<float>(staged_.row(key)[kRowScale]);
  };
  round(keys, kRowNorm);
  collect_scales(key_scales_);
  for (int64_t key = 0; key < count; key += width_) {
    move_block(staged_.row(key) + kRowHeaderWords, {1, staged_.stride}, keys_ + key * words, {width_, 1}, words,
               std::min(width_, count - key), sizeof(int32_t));
  }
  round(values, value_norm_);
  collect_scales(value_scales_);
  // An odd last key is paired with itself, and its copy has a weight of zero.
  for (int64_t key = 0; key < count; key += 2) {
    rounding_.pair_rows(staged_.row(key), staged_.row(std::min(key + 1, count - 1)), value_depth_,
                        values_ + key / 2 * width_, block_keys_ / 2 * width_);
  }
}

void IntegerAttention::score(int64_t first_row, int64_t rows, int64_t first_key, int64_t count, float* scores) const {
  const MatrixRows places(scores, 0, block_keys_);
  Tile tile{.depth = divide_up(depth_, 2), .output = scores, .prefetch = reinterpret_cast<uintptr_t>(keys_)};
  for (int64_t key = 0; key < count; key += width_) {
    const int64_t vectors = kernels_.vectors(std::min(width_, count - key));
    tile.rounded = queries_.from(first_row);
    tile.row_offsets = places.offsets;
    tile.weights = keys_ + (first_key + key) * tile.depth;
    tile.scales = key_scales_ + first_key + key;
    tile.first_column = key;
    tile.columns = vectors * kernels_.lanes;
    tiles_[vectors - 1][rows - 1](tile);
  }
}

void IntegerAttention::add_values(const float* weights, int64_t rows, int64_t first_key, int64_t count,
                                  float* sums) const {
  const RoundedRows rounded{staged_.words, words_for(block_keys_)};
  rounding_.round_to_int16({weights, block_keys_, rows, count}, value_scales_ + first_key, weight_norm_, rounded);
  const MatrixRows places(sums, 0, value_depth_);
  Tile tile{
      .depth = divide_up(count, 2), .scales = ones_, .output = sums, .prefetch = reinterpret_cast<uintptr_t>(values_)};
  tile.epilogue.residual = sums;
  for (int64_t column = 0; column < value_depth_; column += width_) {
    tile.rounded = rounded;
    tile.row_offsets = places.offsets;
    tile.weights = values_ + column * block_keys_ / 2 + first_key / 2 * width_;
    tile.first_column = column;
    tile.columns = std::min(width_, value_depth_ - column);
    tiles_[kernels_.vectors(tile.columns) - 1][rows - 1](tile);
  }
}

}  // namespace modelrun::cpu
