#include "backends/attention.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/attention/attention_rows.h"
#include "backends/cpu/attention/integer_products.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/simd/register_tile.h"
#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu {
namespace {

// A task takes a block of the rows that share one key head, and walks the keys a block at a time, so the scores never
// leave the first-level cache. A row is one query of one head; the heads of a group lie next to each other.
constexpr int64_t kBlockKeys = 256;
constexpr int64_t kMaxTaskRows = 256;
constexpr int64_t kMinTaskRows = 4 * kTileRows;
constexpr double kFlopsWorthAThread = 1 << 18;
/// Beside any key above this, a key whose added mask is below it has a weight of exactly 0.
constexpr float kHiddenBelow = -1e30F;

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool empty() const { return begin >= end; }
  KeyRange within(KeyRange other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
  KeyRange joined(KeyRange other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
};

/// The least range that holds all the visible keys among the first `count`.
KeyRange visible_keys(const bool* mask, int64_t count) {
  const auto* first = static_cast<const bool*>(std::memchr(mask, 1, count));
  if (first == nullptr) return {};
  return {first - mask, static_cast<const bool*>(memrchr(mask, 1, count)) - mask + 1};
}

KeyRange visible_keys(const float* mask, int64_t count) {
  KeyRange range{0, count};
  while (!range.empty() && mask[range.end - 1] < kHiddenBelow) --range.end;
  while (!range.empty() && mask[range.begin] < kHiddenBelow) ++range.begin;
  // A row that is all very negative, yet finite, still has a softmax.
  return range.empty() ? KeyRange{0, count} : range;
}

bool takes_integers(const Attention& problem) {
  const Shape &queries = problem.query.sizes(), &values = problem.value.sizes();
  const int64_t keys = problem.causal ? std::min(queries[2], values[2]) / 2 : values[2];
  return problem.rounding != Rounding::None &&
         IntegerAttention::suits(queries[1] / values[1] * queries[2], keys, queries[3], values[3]);
}

/// Runs tasks on one thread, with that thread's scratch memory.
class AttentionWorker {
 public:
  /// `problem` has a float32 query, and `out` is float32.
  AttentionWorker(const Attention& problem, const Tensor& out, int64_t max_rows)
      : problem_(problem),
        out_(out),
        group_(problem.query.sizes()[1] / problem.key.sizes()[1]),
        depth_(problem.query.sizes()[3]),
        value_depth_(problem.value.sizes()[3]),
        block_keys_(std::min(kBlockKeys, round_up(problem.key.sizes()[2], width_))),
        rows_(max_rows),
        keys_(thread_scratch(block_keys_ * (depth_ + round_up(value_depth_, width_) + kTileRows) +
                             max_rows * (depth_ + value_depth_))),
        values_(keys_ + block_keys_ * depth_),
        scores_(values_ + block_keys_ * round_up(value_depth_, width_)),
        sums_(scores_ + block_keys_ * kTileRows),
        queries_(sums_ + max_rows * value_depth_) {
    if (takes_integers(problem)) integers_.emplace(max_rows, block_keys_, depth_, value_depth_);
  }

  void run(int64_t batch, int64_t key_head, int64_t first_row, int64_t row_count) {
    const KeyRange all{0, problem_.key.sizes()[2]};
    KeyRange keys;
    KeyRange shared = all;
    for (int64_t i = 0; i < row_count; ++i) {
      start_row(i, batch, key_head * group_ + (first_row + i) % group_, (first_row + i) / group_);
      keys = keys.joined(rows_[i].visible);
      shared = shared.within(rows_[i].visible);
    }
    std::fill_n(sums_, row_count * value_depth_, 0.0F);

    const MatrixView head_keys = head_matrix(problem_.key, batch, key_head);
    const MatrixView head_values = head_matrix(problem_.value, batch, key_head);
    skips_keys_ = may_skip_all_but(shared, head_keys, head_values, row_count);
    if (!skips_keys_) {
      keys = all;
      for (int64_t i = 0; i < row_count; ++i) rows_[i].visible = {0, key_count((first_row + i) / group_)};
    }
    rounds_ = integers_ && row_kernels_.is_moderate(head_keys) && row_kernels_.is_moderate(head_values) &&
              row_kernels_.is_moderate(query_rows(row_count));
    if (rounds_) integers_->set_queries(queries_, row_count);
    const int64_t tiles = divide_up(row_count, kTileRows);
    for (int64_t first_key = keys.begin; first_key < keys.end; first_key += block_keys_) {
      const KeyRange block{first_key, std::min(first_key + block_keys_, keys.end)};
      if (rounds_) {
        integers_->set_block(head_keys.block(block.begin, block.end - block.begin, 0, depth_),
                             head_values.block(block.begin, block.end - block.begin, 0, value_depth_));
      } else {
        pack_keys(head_keys, block);
        prepare_values(head_values, block, tiles);
      }
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const int64_t first = row_count * tile / tiles;
        attend_tile(first, row_count * (tile + 1) / tiles - first, block);
      }
    }
    for (int64_t i = 0; i < row_count; ++i) finish_row(i);
  }

 private:
  struct Row {
    KeyRange visible;
    RunningSoftmax softmax;
    const bool* bool_mask = nullptr;
    const float* added_mask = nullptr;
    float* out = nullptr;
  };

  static std::byte* row_data(const Tensor& tensor, int64_t batch, int64_t head, int64_t row) {
    const Shape& strides = tensor.strides();
    return tensor.raw_data() + (batch * strides[0] + head * strides[1] + row * strides[2]) * tensor.element_size();
  }

  /// [keys, depth].
  static MatrixView head_matrix(const Tensor& tensor, int64_t batch, int64_t head) {
    return {
        row_data(tensor, batch, head, 0), tensor.dtype(), tensor.sizes()[2], tensor.sizes()[3], tensor.strides()[2], 1};
  }

  MatrixView query_rows(int64_t count) const { return {queries_, DType::Float32, count, depth_, depth_, 1}; }

  /// How many keys causality lets a query see.
  int64_t key_count(int64_t query) const {
    return problem_.causal ? std::min(query + 1, problem_.key.sizes()[2]) : problem_.key.sizes()[2];
  }

  /// Whether leaving a hidden key out is the same as giving it a weight of 0. With a NaN or an infinity it is not.
  bool may_skip_all_but(KeyRange shared, const MatrixView& keys, const MatrixView& values, int64_t row_count) const {
    if (shared.end - shared.begin == keys.depth) return true;
    if (shared.empty()) shared = {};
    const auto is_moderate_outside = [&](const MatrixView& rows) {
      return row_kernels_.is_moderate(rows.block(0, shared.begin, 0, rows.columns)) &&
             row_kernels_.is_moderate(rows.block(shared.end, rows.depth - shared.end, 0, rows.columns));
    };
    if (!problem_.mask.defined()) return is_moderate_outside(values);
    return is_moderate_outside(values) && is_moderate_outside(keys) && row_kernels_.is_moderate(query_rows(row_count));
  }

  void start_row(int64_t index, int64_t batch, int64_t head, int64_t query) {
    std::memcpy(queries_ + index * depth_, row_data(problem_.query, batch, head, query), depth_ * sizeof(float));
    const int64_t count = key_count(query);
    Row& row = rows_[index];
    row = {.visible = {0, count}, .out = reinterpret_cast<float*>(row_data(out_, batch, head, query))};
    if (!problem_.mask.defined()) return;

    const std::byte* mask = row_data(problem_.mask, batch, head, query);
    if (problem_.mask.dtype() == DType::Bool) {
      row.bool_mask = reinterpret_cast<const bool*>(mask);
    } else {
      row.added_mask = reinterpret_cast<const float*>(mask);
    }
    // Heads, and often queries, share a row of the mask.
    if (mask != scanned_mask_ || count != scanned_count_) {
      scanned_range_ = row.bool_mask ? visible_keys(row.bool_mask, count) : visible_keys(row.added_mask, count);
      scanned_mask_ = mask;
      scanned_count_ = count;
    }
    row.visible = scanned_range_;
  }

  void finish_row(int64_t index) const {
    const Row& row = rows_[index];
    if (row.softmax.sum == 0) {
      for (int64_t i = 0; i < value_depth_; ++i) row.out[i] = problem_.unattended + sums_[index * value_depth_ + i];
    } else {
      row_kernels_.scale(sums_ + index * value_depth_, 1 / row.softmax.sum, row.out, value_depth_);
    }
  }

  /// Transposes a block of keys into panels.
  void pack_keys(const MatrixView& keys, KeyRange block) const {
    const MatrixView transposed{keys.data, keys.dtype, keys.columns, keys.depth, 1, keys.depth_stride};
    for (int64_t key = block.begin; key < block.end; key += width_) {
      kernels_.of({keys.dtype})
          .pack_as_float(transposed.block(0, depth_, key, std::min(width_, block.end - key)), nullptr,
                         keys_ + (key - block.begin) * depth_);
    }
  }

  /// Values that only one tile will read stay where they are.
  void prepare_values(const MatrixView& values, KeyRange block, int64_t tiles) {
    const MatrixView source = values.block(block.begin, block.end - block.begin, 0, value_depth_);
    if (tiles == 1 && value_depth_ % (values.dtype == DType::Float32 ? kernels_.lanes : width_) == 0) {
      block_values_ = source;
      value_panel_stride_ = width_;
      return;
    }
    block_values_ = {values_, DType::Float32, source.depth, value_depth_, width_, 1};
    value_panel_stride_ = block_keys_ * width_;
    for (int64_t column = 0; column < value_depth_; column += width_) {
      kernels_.of({values.dtype})
          .pack_as_float(source.block(0, source.depth, column, std::min(width_, value_depth_ - column)), nullptr,
                         values_ + column * block_keys_);
    }
  }

  void attend_tile(int64_t first_row, int64_t height, KeyRange block) {
    KeyRange keys = skips_keys_ ? KeyRange() : block;
    for (int64_t i = 0; i < height; ++i) keys = keys.joined(rows_[first_row + i].visible.within(block));
    if (keys.empty()) return;
    keys.begin -= (keys.begin - block.begin) % width_;
    const int64_t skipped = keys.begin - block.begin;
    const int64_t count = keys.end - keys.begin;

    rounds_ ? integers_->score(first_row, height, skipped, count, scores_) : score(first_row, height, skipped, count);
    float* const sums = sums_ + first_row * value_depth_;
    for (int64_t i = 0; i < height; ++i) {
      Row& row = rows_[first_row + i];
      const ScoreRow scores{.scores = scores_ + i * block_keys_,
                            .count = count,
                            .visible = std::clamp<int64_t>(row.visible.end - keys.begin, 0, count),
                            .bool_mask = row.bool_mask ? row.bool_mask + keys.begin : nullptr,
                            .added_mask = row.added_mask ? row.added_mask + keys.begin : nullptr};
      const float shrink = row_kernels_.exponentiate(scores, problem_.scale, row.softmax);
      if (shrink != 1) row_kernels_.scale(sums + i * value_depth_, shrink, sums + i * value_depth_, value_depth_);
    }
    rounds_ ? integers_->add_values(scores_, height, skipped, count, sums) : add_values(height, skipped, count, sums);
  }

  void score(int64_t first_row, int64_t height, int64_t skipped, int64_t count) const {
    const MatrixRows to_scores(queries_ + first_row * depth_, depth_, block_keys_);
    Tile tile{.depth = depth_,
              .inputs = to_scores.inputs,
              .weight_stride = width_,
              .output = scores_,
              .row_offsets = to_scores.offsets,
              .prefetch = reinterpret_cast<uintptr_t>(keys_)};
    for (int64_t key = 0; key < count; key += width_) {
      const int64_t vectors = kernels_.vectors(std::min(width_, count - key));
      tile.weights = keys_ + (skipped + key) * depth_;
      tile.first_column = key;
      tile.columns = vectors * kernels_.lanes;
      kernels_.float32().tiles[vectors - 1][height - 1](tile);
    }
  }

  void add_values(int64_t height, int64_t skipped, int64_t count, float* sums) const {
    const MatrixRows to_sums(scores_, block_keys_, value_depth_);
    Tile tile{.depth = count,
              .inputs = to_sums.inputs,
              .weight_stride = block_values_.depth_stride,
              .output = sums,
              .row_offsets = to_sums.offsets,
              .prefetch = reinterpret_cast<uintptr_t>(keys_)};
    tile.epilogue.residual = sums;
    for (int64_t column = 0, offset = 0; column < value_depth_; column += width_, offset += value_panel_stride_) {
      tile.weights = block_values_.block(skipped, count, offset, width_).data;
      tile.first_column = column;
      tile.columns = std::min(width_, value_depth_ - column);
      kernels_.of({block_values_.dtype}).tiles[kernels_.vectors(tile.columns) - 1][height - 1](tile);
    }
  }

  const TileKernels& kernels_ = tile_kernels();
  const AttentionRowKernels& row_kernels_ = attention_row_kernels();
  const int64_t width_ = kernels_.panel_width;
  const Attention& problem_;
  const Tensor& out_;
  const int64_t group_;
  const int64_t depth_;
  const int64_t value_depth_;
  const int64_t block_keys_;
  CachedVector<Row> rows_;

  float* const keys_;
  float* const values_;
  float* const scores_;
  float* const sums_;
  float* const queries_;

  std::optional<IntegerAttention> integers_;
  /// Whether this task uses them.
  bool rounds_ = false;
  bool skips_keys_ = true;
  MatrixView block_values_;
  int64_t value_panel_stride_ = 0;
  const std::byte* scanned_mask_ = nullptr;
  int64_t scanned_count_ = 0;
  KeyRange scanned_range_;
};

void attend_in_float32(const Attention& problem, const Tensor& out, double flops) {
  const int64_t key_heads = problem.key.sizes()[1];
  const int64_t heads = problem.query.sizes()[0] * key_heads;
  const int64_t rows = problem.query.sizes()[1] / key_heads * problem.query.sizes()[2];
  const int wanted = static_cast<int>(std::clamp<double>(flops / kFlopsWorthAThread, 1, thread_count()));
  // Each task packs the keys again, so a head's rows are cut only as far as the cache or an even load asks.
  const int64_t blocks_for_balance = heads % wanted == 0 ? 1 : divide_up(4 * wanted, heads);
  const int64_t blocks = std::max(divide_up(rows, kMaxTaskRows), std::min(blocks_for_balance, rows / kMinTaskRows));
  const int64_t tasks = heads * blocks;

  // Masks make tasks unequal, so they are handed out one at a time, a head's last and longest first.
  std::atomic<int64_t> next_task = 0;
  parallel_region(static_cast<int>(std::min<int64_t>(wanted, tasks)), [&](int /*thread*/, int /*threads*/) {
    AttentionWorker worker(problem, out, divide_up(rows, blocks));
    for (int64_t task = next_task++; task < tasks; task = next_task++) {
      const int64_t head = task / blocks;
      const int64_t block = blocks - 1 - task % blocks;
      const int64_t first_row = rows * block / blocks;
      worker.run(head / key_heads, head % key_heads, first_row, rows * (block + 1) / blocks - first_row);
    }
  });
}

class CpuAttentionKernels final : public AttentionKernels {
 public:
  void attend(const Attention& problem, const Tensor& out) const override {
    const double flops =
        2.0 * static_cast<double>(problem.query.numel() + out.numel()) * static_cast<double>(problem.key.sizes()[2]);
    if (out.dtype() == DType::Float32) {
      attend_in_float32(problem, out, flops);
    } else {
      // Keys and values, which may be a large cache, are widened a block at a time.
      Attention widened = problem;
      widened.query = empty(problem.query.sizes()).copy_(problem.query);
      const Tensor result = empty(out.sizes());
      attend_in_float32(widened, result, flops);
      out.copy_(result);
    }
    note_kernel(takes_integers(problem) ? "flash attention, int16" : "flash attention", flops);
  }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const CpuAttentionKernels instance;
  return instance;
}

}  // namespace modelrun::cpu
