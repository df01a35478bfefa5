#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "backends/cpu/gemm/gemm_tile.h"
#include "backends/cpu/threading/balanced_work.h"
#include "backends/cpu/threading/parallel.h"
#include "backends/matmul.h"

namespace modelrun::cpu {
namespace {

// A block of A (kBlockRows by kBlockDepth) stays in the second-level cache while blocks of B (kBlockDepth by one
// panel) pass through. The tiles that multiply one block of B fetch the next, so memory is read behind the arithmetic.
constexpr int64_t kBlockDepth = 384;
constexpr int64_t kBlockRows = 288;
constexpr int64_t kCacheLine = 64;
/// Up to here, widening B in registers for each tile is cheaper than widening it once into memory.
constexpr int64_t kMostRowsToWidenInRegisters = 2 * kTileRows;
/// Reading an element of B costs about as much as multiplying it by this many rows.
constexpr int64_t kRowsPerRead = 16;
constexpr int64_t kProductsWorthAThread = int64_t{1} << 18;

/// Computes rectangles of one product on one thread.
class BlockMultiplier {
 public:
  explicit BlockMultiplier(const GemmJob& job)
      : product_(job.product),
        b_(job.b),
        scales_(job.scales),
        packed_(job.packed),
        depth_blocks_(std::max<int64_t>(divide_up(b_.depth, kBlockDepth), 1)),
        block_depth_(depth_blocks_ == 1 ? b_.depth : divide_up(b_.depth, depth_blocks_ * kInt8Group) * kInt8Group) {
    const Activation& activation = product_.activation;
    const bool is_relu = activation.kind == Activation::Kind::Relu;
    clamps_ = is_relu || activation.kind == Activation::Kind::Clamp;
    bounds_[0] = is_relu ? 0 : activation.alpha;
    bounds_[1] = is_relu ? std::numeric_limits<float>::infinity() : activation.beta;
    adds_residual_last_ = product_.residual != nullptr && product_.residual_last && activation;
  }

  void multiply(Range rows, Range panels) {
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
    if (scales_ == nullptr) return nullptr;
    return reinterpret_cast<const float*>(scales_->panels().raw_data()) +
           (panel * b_.depth + depth_range(block).begin) / kInt8Group * kernels_.panel_width;
  }

  const std::byte* packed_block(int64_t panel, int64_t block) const {
    if (!packed_) return nullptr;
    return static_cast<const std::byte*>(b_.data) +
           (panel * b_.depth + depth_range(block).begin) * kernels_.panel_width * element_size(b_.dtype);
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
    if (source.column_stride == 1 && is_padded && (is_compact || rows <= kMostRowsToWidenInRegisters)) return source;

    float* floats = thread_scratch(kBlockDepth * width);
    kernels_.of(b_.dtype).pack_as_float(source, floats);
    if (scales_) kernels_.apply_scales(floats, block_scales(panel, block), depth.size(), columns);
    return {floats, DType::Float32, depth.size(), columns, width, 1};
  }

  void multiply_block(Range rows, int64_t panel, int64_t panel_count, int64_t block, const std::byte* next) {
    const int64_t width = kernels_.panel_width;
    const int64_t column = panel * width;
    const int64_t columns = std::min(panel_count * width, b_.columns - column);
    const MatrixView b = readable_block(rows.size(), panel, columns, block);
    const WeightKernels& kernels = kernels_.of(b.dtype);
    const bool is_first = block == 0;
    const bool is_last = block + 1 == depth_blocks_;
    const int64_t tiles = divide_up(rows.size(), kTileRows);
    const int64_t vectors = kernels_.vectors(columns);

    Tile tile{.a = product_.a + rows.begin * product_.a_stride + depth_range(block).begin,
              .a_stride = product_.a_stride,
              .b = b.data,
              .b_stride = b.depth_stride,
              .panel_stride = b_.depth * width,
              .scales = block_scales(panel, block),
              .c = product_.c + rows.begin * product_.c_stride + column,
              .c_stride = product_.c_stride,
              .depth = b.depth,
              .columns = columns,
              .bias = product_.bias && is_first ? product_.bias + column : nullptr,
              .addend_stride = is_first ? product_.residual_stride : product_.c_stride,
              .bounds = clamps_ && is_last ? bounds_ : nullptr,
              .prefetch = next ? next : static_cast<const std::byte*>(b.data),
              .prefetch_step = next ? std::min(kCacheLine, divide_up(width * element_size(b_.dtype), tiles)) : 0};

    // Tiles of nearly equal heights, since one of only a row or two would wait on its own sums.
    const int64_t short_height = rows.size() / tiles;
    const int64_t tall_tiles = rows.size() % tiles;
    int64_t row = rows.begin;
    for (int64_t index = 0; index < tiles; ++index) {
      const int64_t height = short_height + (index < tall_tiles ? 1 : 0);
      const float* residual = product_.residual ? product_.residual + row * product_.residual_stride + column : nullptr;
      tile.addend = !is_first ? tile.c : (adds_residual_last_ ? nullptr : residual);
      (panel_count > 1 ? kernels.row : kernels.tiles[height - 1][vectors - 1])(tile);
      if (is_last) finish(tile, height, residual);
      row += height;
      tile.a += height * tile.a_stride;
      tile.c += height * tile.c_stride;
      tile.prefetch += tile.prefetch_step * tile.depth;
    }
  }

  /// The part of the epilogue that the tile leaves, while its results are still in the first-level cache.
  void finish(const Tile& tile, int64_t height, const float* residual) const {
    if (product_.activation && !clamps_) activate(product_.activation, tile.c, height, tile.columns, tile.c_stride);
    if (!adds_residual_last_) return;
    for (int64_t row = 0; row < height; ++row) {
      kernels_.accumulate(tile.c + row * tile.c_stride, residual + row * product_.residual_stride, tile.columns);
    }
  }

  const GemmKernels& kernels_ = gemm_kernels();
  const Gemm& product_;
  const MatrixView& b_;
  const PackedMatrix* scales_;
  bool packed_;
  int64_t depth_blocks_;
  int64_t block_depth_;
  bool clamps_;
  bool adds_residual_last_;
  float bounds_[2];
};

void multiply_rectangle(const GemmJob& job, Range rows, Range panels) {
  const Gemm& product = job.product;
  if (rows.size() <= 0 || panels.size() <= 0) return;
  if (product.residual != product.c || !product.residual_last || !product.activation) {
    BlockMultiplier(job).multiply(rows, panels);
    return;
  }
  // The sums would overwrite the residual before it is added, so set it aside for one block of rows at a time.
  const Range columns{panels.begin * panel_width(), std::min(panels.end * panel_width(), job.b.columns)};
  const Storage saved(std::min(rows.size(), kBlockRows) * columns.end * sizeof(float), Device());
  auto* residual = reinterpret_cast<float*>(saved.data());
  for (int64_t first = rows.begin; first < rows.end; first += kBlockRows) {
    GemmJob piece = job;
    Gemm& part = piece.product;
    part.rows = std::min(kBlockRows, rows.end - first);
    part.a += first * product.a_stride;
    part.c += first * product.c_stride;
    part.residual = residual;
    part.residual_stride = columns.end;
    for (int64_t row = 0; row < part.rows; ++row) {
      std::copy_n(part.c + row * part.c_stride + columns.begin, columns.size(),
                  residual + row * columns.end + columns.begin);
    }
    BlockMultiplier(piece).multiply({0, part.rows}, panels);
  }
}

/// Into how many ranges of rows to cut a product for `threads`. Each range is then cut by panels.
int64_t choose_row_pieces(int64_t rows, int64_t panels, int64_t threads) {
  int64_t best = 1;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t pieces = 1; pieces <= std::min(threads, rows); ++pieces) {
    const int64_t height = divide_up(rows, pieces);
    const int64_t width = divide_up(panels, threads / pieces) * panel_width();
    const int64_t cost = height * width + kRowsPerRead * (width + height / 2);
    if (cost < least_cost) {
      least_cost = cost;
      best = pieces;
    }
  }
  return best;
}

int64_t panel_count(const GemmJob& job) { return divide_up(job.b.columns, panel_width()); }

/// `panels` counts through the jobs one after another.
void multiply_jobs(std::span<const GemmJob> jobs, Range rows, Range panels) {
  for (const GemmJob& job : jobs) {
    const int64_t count = panel_count(job);
    multiply_rectangle(job, rows, {std::max<int64_t>(panels.begin, 0), std::min(panels.end, count)});
    panels = {panels.begin - count, panels.end - count};
  }
}

/// Each thread owns a rectangle, which it takes in parts along whichever side is cheaper to cut.
void multiply_on_threads(std::span<const GemmJob> jobs, Range rows, Range panels, int threads) {
  constexpr int64_t kBandRows = 8 * kTileRows;
  const int64_t row_pieces = choose_row_pieces(rows.size(), panels.size(), threads);
  const int64_t panel_pieces = threads / row_pieces;
  const auto own_rows = [&](int owner) { return rows.piece(owner / panel_pieces, row_pieces); };
  const auto own_panels = [&](int owner) { return panels.piece(owner % panel_pieces, panel_pieces); };
  const auto owners = static_cast<int>(row_pieces * panel_pieces);
  const int64_t bands = divide_up(own_rows(0).size(), kBandRows);
  if (own_rows(0).size() <= kBlockRows && bands <= own_panels(0).size()) {
    run_balanced(owners, panels.size(), own_panels,
                 [&](int owner, Range part) { multiply_jobs(jobs, own_rows(owner), part); });
    return;
  }
  run_balanced(
      owners, kBlockRows / kBandRows, [bands](int /*owner*/) { return Range{0, bands}; },
      [&](int owner, Range part) {
        const Range own = own_rows(owner);
        multiply_jobs(jobs, {own.piece(part.begin, bands).begin, own.piece(part.end - 1, bands).end},
                      own_panels(owner));
      });
}

}  // namespace

float* thread_scratch(int64_t floats) {
  thread_local Tensor buffer;
  if (!buffer.defined() || buffer.numel() < floats) buffer = empty({floats});
  return reinterpret_cast<float*>(buffer.raw_data());
}

int64_t panel_width() { return gemm_kernels().panel_width; }

MatrixView MatrixView::of(const Tensor& tensor) {
  return {tensor.raw_data(), tensor.dtype(), tensor.size(-2), tensor.size(-1), tensor.stride(-2), tensor.stride(-1)};
}

PackedMatrix::PackedMatrix(const MatrixView& source)
    : panels_(empty({divide_up(source.columns, panel_width()), source.depth, panel_width()}, source.dtype)),
      columns_(source.columns) {
  if (panels_.numel() == 0) return;
  const int64_t width = panel_width();
  const int64_t panel_bytes = source.depth * width * panels_.element_size();
  parallel_for(panel_count(), grain_for(source.depth * width), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      std::byte* panel = panels_.raw_data() + index * panel_bytes;
      const int64_t columns = std::min(width, columns_ - index * width);
      if (columns < width) std::memset(panel, 0, panel_bytes);
      gemm_kernels().of(source.dtype).pack(source.block(0, source.depth, index * width, columns), panel);
    }
  });
}

GemmJob::GemmJob(const Gemm& rest, const PackedMatrix& matrix)
    : product(rest),
      b{matrix.panels().raw_data(), matrix.panels().dtype(), matrix.depth(), matrix.columns(), panel_width(), 1},
      packed(true) {}

void gemm(std::span<const GemmJob> jobs) {
  const Range rows{0, jobs.front().product.rows};
  Range panels{0, 0};
  double work = 0;
  for (const GemmJob& job : jobs) {
    panels.end += panel_count(job);
    work += static_cast<double>(rows.end + kRowsPerRead) * static_cast<double>(job.b.columns * job.b.depth);
  }
  const auto threads = static_cast<int>(
      work < 2 * kProductsWorthAThread ? 1 : std::min<double>(thread_count(), work / kProductsWorthAThread));
  if (threads == 1) {
    multiply_jobs(jobs, rows, panels);
  } else {
    multiply_on_threads(jobs, rows, panels, threads);
  }
}

void gemm(const Gemm& product, const PackedMatrix& b) { gemm(std::array{GemmJob(product, b)}); }

void gemm(const Gemm& product, const MatrixView& b) { gemm(std::array{GemmJob(product, b)}); }

void gemm_panels(const Gemm& product, const PackedMatrix& b, int64_t first_panel, int64_t last_panel) {
  multiply_rectangle({product, b}, {0, product.rows}, {first_panel, last_panel});
}

}  // namespace modelrun::cpu
