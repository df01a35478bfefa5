#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "backends/gpu/blas_layout.h"

namespace modelrun::gpu {
namespace {

constexpr DType kDType = DType::Float32;

/// Matrices in any of the ways that a view can leave them, over memory in which every number is different.
struct Sample {
  Sample(int64_t batch, int64_t rows, int64_t columns) {
    const auto step = [] { return *rc::gen::weightedElement<int64_t>({{6, 1}, {1, 0}, {1, 2}}); };
    const int64_t gap = *rc::gen::inRange(-1, 3);
    const bool by_rows = *rc::gen::arbitrary<bool>();
    const int64_t inner = step();
    const int64_t outer = ((by_rows ? columns : rows) + gap) * step();
    matrices = {{batch, rows, columns}, {*rc::gen::inRange(0, 40), by_rows ? outer : inner, by_rows ? inner : outer}};
    std::iota(memory.begin(), memory.end(), *rc::gen::inRange(-50, 50));
  }

  int64_t at(int64_t entry, int64_t row, int64_t column) const {
    return memory.at(entry * matrices.strides[0] + row * matrices.strides[1] + column * matrices.strides[2]);
  }

  /// Element (i, j) of op(X) as the reference BLAS defines it.
  int64_t as_blas(const BlasOperand& operand, int64_t entry, int64_t i, int64_t j) const {
    if (operand.transposed) std::swap(i, j);
    return memory.at(entry * operand.batch_stride + i + j * operand.leading);
  }

  Matrices matrices;
  std::array<int64_t, 400> memory{};
};

TEST(BlasLayout, AColumnMajorProductGivesTheRowMajorOne) {
  EXPECT_TRUE(rc::check([] {
    const auto size = [] { return *rc::gen::resize(100, rc::gen::inRange<int64_t>(1, 5)); };
    const int64_t batch = size();
    const int64_t m = size();
    const int64_t n = size();
    const int64_t k = size();
    const Sample a(batch, m, k);
    const Sample b(batch, k, n);
    RC_PRE(read_transposed(a.matrices, kDType) && read_transposed(b.matrices, kDType));

    const MatmulProblem p = describe_product(a.matrices, b.matrices, kDType);
    RC_ASSERT(p.left.leading >= (p.left.transposed ? p.depth : p.rows));
    RC_ASSERT(p.right.leading >= (p.right.transposed ? p.columns : p.depth));
    RC_ASSERT(!p.out.transposed && p.out.leading >= p.rows);
    std::vector<int64_t> actual(batch * m * n);
    std::vector<int64_t> expected(batch * m * n);
    for (int64_t place = 0; place < batch * m * n * k; ++place) {
      const int64_t entry = place / (m * n * k);
      const int64_t row = place / (n * k) % m;
      const int64_t column = place / k % n;
      const int64_t inner = place % k;
      expected[place / k] += a.at(entry, row, inner) * b.at(entry, inner, column);
      actual.at(entry * p.out.batch_stride + column + row * p.out.leading) +=
          b.as_blas(p.left, entry, column, inner) * a.as_blas(p.right, entry, inner, row);
    }
    RC_ASSERT(actual == expected);
  }));
}

TEST(BlasLayout, UsualLayoutsNeedNoCopy) {
  EXPECT_EQ(read_transposed({{1, 3, 5}, {15, 5, 1}}, kDType), (BlasOperand{false, 5, 0, 16}));
  EXPECT_EQ(read_transposed({{1, 3, 5}, {15, 1, 3}}, kDType), (BlasOperand{true, 3, 0, 16}));
  EXPECT_EQ(read_transposed({{2, 3, 5}, {0, 8, 1}}, kDType), (BlasOperand{false, 8, 0, 16}));
  EXPECT_EQ(read_transposed({{1, 1, 5}, {0, 0, 7}}, kDType), (BlasOperand{true, 7, 0, 16}));
}

TEST(BlasLayout, GapsAndRepeatsAreRefused) {
  EXPECT_FALSE(read_transposed({{1, 3, 5}, {0, 10, 2}}, kDType));
  EXPECT_FALSE(read_transposed({{1, 3, 5}, {0, 0, 1}}, kDType));
}

TEST(BlasLayout, AlignmentHoldsForEveryMatrixOfABatch) {
  EXPECT_EQ(read_transposed({{1, 3, 5}, {15, 5, 1}, 0x1008}, kDType)->alignment, 8);
  EXPECT_EQ(read_transposed({{2, 3, 5}, {15, 5, 1}, 0x1000}, kDType)->alignment, 4);
  EXPECT_EQ(read_transposed({{2, 3, 5}, {15, 5, 1}, 0x1000}, DType::Float16)->alignment, 2);
}

}  // namespace
}  // namespace modelrun::gpu
