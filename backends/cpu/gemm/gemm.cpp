#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu {
namespace {

// A block of A (kBlockRows by kBlockDepth) stays in the second-level cache while blocks of B (kBlockDepth by one
// panel) pass through. The tiles that multiply one block of B fetch the next, so memory is read behind the arithmetic.
constexpr int64_t kBlockDepth = 384;
constexpr int64_t kBlockRows = 288;
/// A block holds whole groups of any quantized format.
constexpr int64_t kDepthStep = 32;
/// Up to here, widening B in registers for each tile is cheaper than widening it once into memory.
constexpr int64_t kMaxRowsToWidenInRegisters = 2 * kTileRows;
/// Reading an element of B costs about as much as multiplying it by this many rows.
constexpr int64_t kRowsPerRead = 16;
/// With fewer weights, rounding a row of A takes longer than it saves.
constexpr int64_t kMinWeightsToRound = int64_t{96} * 96;
constexpr int64_t kMinColumnsToRound = 32;
constexpr int64_t kProductsWorthAThread = int64_t{1} << 18;

/// Computes rectangles of one product on one thread.
class BlockMultiplier {
 public:
  explicit BlockMultiplier(const Gemm& product)
      : product_(product),
        b_(product.b->matrix),
        packed_(product.b->is_packed),
        depth_blocks_(std::max<int64_t>(divide_up(b_.depth, kBlockDepth), 1)),
        block_depth_(depth_blocks_ == 1 ? b_.depth : divide_up(b_.depth, depth_blocks_ * kDepthStep) * kDepthStep) {}

  void multiply(Range rows, Range panels) {
    if (rows.size() <= 0) return;
    if (rows.size() <= kTileRows) {
      multiply_few_rows(rows, panels);
      return;
    }
    const int64_t row_blocks = divide_up(rows.size(), kBlockRows);
    for (int64_t row_block = 0; row_block < row_blocks; ++row_block) {
      for (int64_t block = 0; block < depth_blocks_; ++block) {
        for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
          const std::byte* next = packed_block(panel + 1, block);
          if (panel + 1 == panels.end) {
            // After its last block, a thread most likely goes on to the panel that follows, or else to more rows.
            const bool goes_on = row_blocks == 1 && panels.end * kernels_.panel_width < b_.columns;
            next = block + 1 < depth_blocks_ ? packed_block(panels.begin, block + 1)
                                             : packed_block(goes_on ? panels.end : panels.begin, 0);
          }
          multiply_block(rows.piece(row_block, row_blocks), panel, 1, block, next);
        }
      }
    }
  }

 private:
  /// Each element of B is used once, so all that matters is to read B in the order in which it lies.
  void multiply_few_rows(Range rows, Range panels) {
    for (int64_t panel = panels.begin; panel < panels.end;) {
      const bool spans = packed_ && rows.size() == 1 && panel + kernels_.row_panels <= panels.end;
      const int64_t count = spans ? kernels_.row_panels : 1;
      for (int64_t block = 0; block < depth_blocks_; ++block) multiply_block(rows, panel, count, block, nullptr);
      panel += count;
    }
  }

  Range depth_range(int64_t block) const {
    return {block * block_depth_, std::min((block + 1) * block_depth_, b_.depth)};
  }

  const float* block_scales(int64_t panel, int64_t block) const {
    const WeightFormat format = product_.b->kernels->format;
    if (!format.is_quantized()) return nullptr;
    return reinterpret_cast<const float*>(product_.b->scales.raw_data()) +
           (panel * b_.depth + depth_range(block).begin) / format.group * kernels_.panel_width;
  }

  const std::byte* packed_block(int64_t panel, int64_t block) const {
    if (!packed_) return nullptr;
    return static_cast<const std::byte*>(b_.data) +
           (panel * b_.depth + depth_range(block).begin) * product_.b->kernels->panel_row_bytes;
  }

  /// A block of B in a form that the tiles can read: where it lies if that is fast, and otherwise in scratch memory.
  MatrixView readable_block(int64_t rows, int64_t panel, int64_t columns, int64_t block) {
    const int64_t width = kernels_.panel_width;
    const Range depth = depth_range(block);
    const MatrixView source = packed_
                                  ? MatrixView{packed_block(panel, block), b_.dtype, depth.size(), columns, width, 1}
                                  : b_.block(depth.begin, depth.size(), panel * width, columns);
    const bool is_float = b_.dtype == DType::Float32;
    const bool is_padded = packed_ || columns == (is_float ? kernels_.vectors(columns) * kernels_.lanes : width);
    const bool is_compact = is_float && source.depth_stride <= width;
    if (source.column_stride == 1 && is_padded && (is_compact || rows <= kMaxRowsToWidenInRegisters)) return source;

    float* floats = thread_scratch(kBlockDepth * width);
    product_.b->kernels->pack_as_float(source, block_scales(panel, block), floats);
    return {floats, DType::Float32, depth.size(), columns, width, 1};
  }

  void multiply_block(Range rows, int64_t panel, int64_t panel_count, int64_t block, const std::byte* next) {
    const int64_t width = kernels_.panel_width;
    const int64_t column = panel * width;
    const int64_t columns = std::min(panel_count * width, b_.columns - column);
    const MatrixView b = readable_block(rows.size(), panel, columns, block);
    const FormatKernels& format = b.dtype == DType::Float32 ? kernels_.float32() : *product_.b->kernels;
    const int64_t tiles = divide_up(rows.size(), kTileRows);
    const MatrixRows first_rows(product_.a, product_.a_stride, product_.c_stride);
    const SplitEpilogue epilogue(product_.epilogue, product_.c, block == 0, block + 1 == depth_blocks_);
    Tile tile{.depth = b.depth,
              .inputs = first_rows.inputs,
              .input_offset = rows.begin * product_.a_stride + depth_range(block).begin,
              .weights = b.data,
              .weight_stride = b.depth_stride,
              .panel_stride = b_.depth * width,
              .scales = block_scales(panel, block),
              .output = product_.c,
              .output_offset = rows.begin * product_.c_stride,
              .row_offsets = first_rows.offsets,
              .first_column = column,
              .columns = columns,
              .epilogue = epilogue.in_registers,
              .prefetch = reinterpret_cast<uintptr_t>(next ? next : b.data),
              .prefetch_step = next ? std::min(kCacheLine, divide_up(product_.b->kernels->panel_row_bytes, tiles)) : 0};
    const auto run = [&](int64_t count, int64_t height) {
      if (count == 0) return;
      tile.repeats = count;
      tile.input_advance = height * product_.a_stride;
      tile.output_advance = height * product_.c_stride;
      (panel_count > 1 ? format.row : format.tiles[kernels_.vectors(columns) - 1][height - 1])(tile);
    };
    // Tiles of nearly equal heights, since one of only a row or two would wait on its own sums.
    run(rows.size() % tiles, rows.size() / tiles + 1);
    run(tiles - rows.size() % tiles, rows.size() / tiles);
    epilogue.finish(product_.c, {rows.begin * product_.c_stride + column, rows.size(), product_.c_stride, columns});
  }

  const TileKernels& kernels_ = tile_kernels();
  const Gemm& product_;
  const MatrixView& b_;
  bool packed_;
  int64_t depth_blocks_;
  int64_t block_depth_;
};

/// A product, and the room for its rounded A as [segment][row] if its B is of integers.
struct Task {
  const Gemm* product;
  int32_t* words;

  RoundedRows rounded(int64_t segment) const {
    const int64_t stride = product->b->integers->row_words();
    return {words + segment * product->rows * stride, stride};
  }

  void round(Range rows) const {
    const std::optional<IntegerWeight>& weight = product->b->integers;
    for (int64_t segment = 0; weight && segment < weight->segment_count(); ++segment) {
      weight->round(segment, product->a + rows.begin * product->a_stride + weight->segment(segment).begin,
                    product->a_stride, rows.size(), rounded(segment).from(rows.begin));
    }
  }

  void multiply(Range rows, Range panels) const {
    if (panels.size() <= 0) return;
    const std::optional<IntegerWeight>& weight = product->b->integers;
    if (!weight) return BlockMultiplier(*product).multiply(rows, panels);
    const int64_t width = tile_kernels().panel_width;
    int64_t offsets[kBlockRows];
    const Destination destination{product->c, offsets, panels.begin * width,
                                  std::min(panels.end * width, weight->columns()) - panels.begin * width,
                                  product->epilogue};
    const int64_t blocks = divide_up(rows.size(), kBlockRows);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range own = rows.piece(block, blocks);
      for (int64_t row = 0; row < own.size(); ++row) offsets[row] = (own.begin + row) * product->c_stride;
      for (int64_t segment = 0; segment < weight->segment_count(); ++segment) {
        weight->multiply(segment, rounded(segment).from(own.begin), own.size(), panels.begin, destination);
      }
    }
  }
};

/// Gives each task its rounded A, which those that round alike share. Returns what owns them.
Tensor round_left_operands(std::span<Task> tasks) {
  int64_t words = 0;
  for (const Task& task : tasks) words += task.product->rows * task.product->b->rounded_words();
  if (words == 0) return {};
  Tensor buffer = empty({words}, DType::Int32);
  auto* next = buffer.data<int32_t>();
  const Gemm& first = *tasks.front().product;
  const auto repeats_first = [&](const Gemm& product) {
    return &product != &first && product.a == first.a && first.b->integers && product.b->integers &&
           product.b->integers->rounds_like(*first.b->integers);
  };
  for (Task& task : tasks) {
    task.words = repeats_first(*task.product)
                     ? tasks.front().words
                     : std::exchange(next, next + task.product->rows * task.product->b->rounded_words());
  }
  parallel_for(first.rows, grain_for(words / first.rows), [&](int64_t begin, int64_t end) {
    for (const Task& task : tasks) {
      if (!repeats_first(*task.product)) task.round({begin, end});
    }
  });
  return buffer;
}

/// Into how many ranges of rows to cut a product for `threads`. Each range is then cut by panels.
int64_t choose_row_pieces(int64_t rows, int64_t panels, int64_t threads) {
  int64_t best = 1;
  int64_t min_cost = std::numeric_limits<int64_t>::max();
  for (int64_t pieces = 1; pieces <= std::min(threads, rows); ++pieces) {
    const int64_t height = divide_up(rows, pieces);
    const int64_t width = divide_up(panels, threads / pieces) * tile_kernels().panel_width;
    const int64_t cost = height * width + kRowsPerRead * (width + height / 2);
    if (cost < min_cost) {
      min_cost = cost;
      best = pieces;
    }
  }
  return best;
}

/// `panels` counts through the products one after another.
void multiply_all(std::span<const Task> products, Range rows, Range panels) {
  for (const Task& task : products) {
    const int64_t count = task.product->b->panel_count();
    task.multiply(rows, {std::max<int64_t>(panels.begin, 0), std::min(panels.end, count)});
    panels = {panels.begin - count, panels.end - count};
  }
}

/// Each thread owns a rectangle, which it takes in parts along whichever side is cheaper to cut.
void multiply_on_threads(std::span<const Task> products, Range rows, Range panels, int threads) {
  constexpr int64_t kBandRows = 8 * kTileRows;
  const int64_t row_pieces = choose_row_pieces(rows.size(), panels.size(), threads);
  const int64_t panel_pieces = threads / row_pieces;
  const auto own_rows = [&](int owner) { return rows.piece(owner / panel_pieces, row_pieces); };
  const auto own_panels = [&](int owner) { return panels.piece(owner % panel_pieces, panel_pieces); };
  const auto owners = static_cast<int>(row_pieces * panel_pieces);
  const int64_t bands = divide_up(own_rows(0).size(), kBandRows);
  if (own_rows(0).size() <= kBlockRows && bands <= own_panels(0).size()) {
    run_balanced(owners, panels.size(), own_panels,
                 [&](int owner, Range part) { multiply_all(products, own_rows(owner), part); });
    return;
  }
  run_balanced(
      owners, kBlockRows / kBandRows, [bands](int /*owner*/) { return Range{0, bands}; },
      [&](int owner, Range part) {
        const Range own = own_rows(owner);
        multiply_all(products, {own.piece(part.begin, bands).begin, own.piece(part.end - 1, bands).end},
                     own_panels(owner));
      });
}

Tensor pack_panels(const MatrixView& source, const FormatKernels& kernels) {
  const int64_t width = tile_kernels().panel_width;
  const int64_t panel_bytes = source.depth * kernels.panel_row_bytes;
  Tensor panels = empty({divide_up(source.columns, width), panel_bytes}, DType::UInt8);
  parallel_for(panels.size(0), grain_for(source.depth * width), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      std::byte* panel = panels.raw_data() + index * panel_bytes;
      const int64_t columns = std::min(width, source.columns - index * width);
      if (columns < width) std::memset(panel, 0, panel_bytes);
      kernels.pack(source.block(0, source.depth, index * width, columns), panel);
    }
  });
  return panels;
}

std::optional<IntegerWeight> pack_integers(const WeightMatrix& weight) {
  const MatrixView matrix = MatrixView::of(weight.values);
  const bool is_quantized = weight.format.is_quantized();
  const bool is_faster = matrix.depth * matrix.columns >= kMinWeightsToRound && matrix.columns >= kMinColumnsToRound;
  if (weight.rounding == Rounding::None || !IntegerWeight::takes(weight.format) || !(is_quantized || is_faster)) {
    return std::nullopt;
  }
  const FormatKernels& kernels = tile_kernels().of(is_quantized ? kInt8Weights : weight.format);
  const auto read = [&](int64_t first, int64_t count, float* panel) {
    kernels.pack_as_float(matrix.block(0, matrix.depth, first, count), nullptr, panel);
  };
  const Tensor scales = is_quantized ? weight.scales.to(DType::Float32) : Tensor();
  return IntegerWeight::pack(
      {matrix.depth, matrix.columns, read, weight.format, is_quantized ? MatrixView::of(scales) : MatrixView()});
}

}  // namespace

GemmWeight::GemmWeight(const WeightMatrix& weight, bool packs)
    : matrix(MatrixView::of(weight.values)),
      is_packed(packs || weight.format.bits == 4),
      integers(pack_integers(weight)) {
  if (integers) return;
  kernels = &tile_kernels().of(weight.format);
  owner = weight.values;
  if (weight.format.is_quantized()) {
    scales = pack_panels(MatrixView::of(weight.scales.to(DType::Float32)), tile_kernels().float32());
  }
  if (!is_packed) return;
  owner = pack_panels(matrix, *kernels);
  matrix = {owner.raw_data(), matrix.dtype, matrix.depth, matrix.columns, tile_kernels().panel_width, 1};
}

void gemm(std::span<const Gemm> products) {
  const Range rows{0, products.front().rows};
  Range panels{0, 0};
  double work = 0;
  std::array<Task, kMaxSiblingProducts> listed{};
  size_t count = 0;
  for (const Gemm& product : products) {
    listed.at(count++).product = &product;
    const MatrixView& b = product.b->matrix;
    panels.end += product.b->panel_count();
    work += static_cast<double>(rows.end + kRowsPerRead) * static_cast<double>(b.columns * b.depth);
  }
  const auto threads = static_cast<int>(
      work < 2 * kProductsWorthAThread ? 1 : std::min<double>(thread_count(), work / kProductsWorthAThread));
  const std::span tasks(listed.data(), count);
  const Tensor rounded = round_left_operands(tasks);
  if (threads == 1) {
    multiply_all(tasks, rows, panels);
  } else {
    multiply_on_threads(tasks, rows, panels, threads);
  }
}

void gemm_panels(const Gemm& product, Range panels, int32_t* rounded) {
  const Task task{&product, rounded};
  task.round({0, product.rows});
  task.multiply({0, product.rows}, panels);
}

}  // namespace modelrun::cpu
