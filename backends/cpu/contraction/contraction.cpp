// Runs a ContractionPlan.

#include "backends/cpu/contraction/contraction.h"

#include "backends/cpu/contraction/contraction_plan.h"
#include "backends/cpu/threading/parallel.h"
#include "core/base/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/contraction/contraction.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/partial-inl.h"
#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

using Plan = ContractionPlan;

/// One thread's buffers, and its work on tiles.
template <class T>
class TileWorker {
 public:
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());

  explicit TileWorker(const Plan& plan) : plan_(plan) {
    const int64_t size = plan.buffered[0] + plan.buffered[1] + plan.buffered[Plan::kOut];
    if (size == 0) return;
    memory_ = empty({size}, dtype_of<T>());
    buffers_[0] = memory_.template data<T>();
    for (size_t which = 1; which < buffers_.size(); ++which)
      buffers_[which] = buffers_[which - 1] + plan.buffered[which - 1];
  }

  void run(std::array<T*, 3> data, int64_t task) {
    int64_t lanes = plan_.lanes.size;
    int64_t columns = plan_.columns.size;
    for (const Plan::Loop& loop : plan_.loops) {
      const int64_t count = divide_up(loop.dimension.size, loop.step);
      const int64_t start = task % count * loop.step;
      task /= count;
      for (size_t which = 0; which < data.size(); ++which) data[which] += start * loop.dimension.strides[which];
      if (loop.role == Plan::Loop::Role::Plain) continue;
      (loop.role == Plan::Loop::Role::Lanes ? lanes : columns) = HWY_MIN(loop.step, loop.dimension.size - start);
    }
    for (int64_t start = 0; start < lanes; start += plan_.width) {
      run_tile(data, HWY_MIN(plan_.width, lanes - start), columns, start == 0);
      for (const size_t which : {0, 1}) data[which] += plan_.width * plan_.lanes.strides[which];
    }
  }

 private:
  enum class Mode : uint8_t { Plain, Broadcast, Summed };

  struct Block {
    const T* a;
    const T* b;
    T* out;
    int64_t lanes;
    /// For summed lanes: whether the results hold nothing yet.
    bool is_first;
  };

  static HWY_INLINE Vector load(const T* from, int64_t available) { return load_up_to(Tag(), from, available); }

  static HWY_INLINE void store(Vector vector, T* to, int64_t available) { store_up_to(vector, Tag(), to, available); }

  /// Copies a matrix of up to kLanes squared, with its rows becoming columns.
  static HWY_NOINLINE void turn(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                int64_t columns, int64_t stored) {
    Vector lines[kLanes];
#pragma GCC unroll 16
    for (int64_t row = 0; row < kLanes; ++row)
      lines[row] = row < rows ? load(from + row * from_stride, columns) : hn::Zero(Tag());
    transpose_vectors(Tag(), lines);
#pragma GCC unroll 16
    for (int64_t column = 0; column < kLanes; ++column) {
      if (column < columns) store(lines[column], to + column * to_stride, stored);
    }
  }

  /// Asks for the same elements of the next lanes. The processor does not follow so many streams by itself.
  static HWY_INLINE void prefetch_ahead(const T* first, int64_t stride) {
    if (stride < kLanes) return;
    for (int64_t lane = kLanes; lane < 2 * kLanes; ++lane) __builtin_prefetch(first + lane * stride);
  }

  const T* fill_buffer(size_t which, const T* source, int64_t lanes) {
    if (plan_.buffered[which] == 0) return source;
    const int64_t stride = plan_.lanes.strides[which];
    for (int64_t start = 0; start < lanes; start += kLanes) {
      const int64_t count = HWY_MIN(kLanes, lanes - start);
      for (const Plan::Run& run : plan_.runs[which]) {
        const T* from = source + start * stride + run.offset;
        T* to = buffers_[which] + run.element * plan_.width + start;
        prefetch_ahead(from, stride);
        if (run.length > 1) turn(from, stride, to, plan_.width, count, run.length, kLanes);
        for (int64_t lane = 0; lane < count && run.length == 1; ++lane) to[lane] = from[lane * stride];
      }
    }
    return buffers_[which];
  }

  void empty_buffer(T* target, int64_t lanes) {
    const int64_t stride = plan_.lanes.strides[Plan::kOut];
    for (int64_t start = 0; start < lanes; start += kLanes) {
      const int64_t count = HWY_MIN(kLanes, lanes - start);
      for (const Plan::Run& run : plan_.runs[Plan::kOut]) {
        const T* from = buffers_[Plan::kOut] + run.element * plan_.width + start;
        T* to = target + start * stride + run.offset;
        prefetch_ahead(to, stride);
        if (run.length > 1) turn(from, plan_.width, to, stride, run.length, count, run.length);
        for (int64_t lane = 0; lane < count && run.length == 1; ++lane) to[lane * stride] = from[lane];
      }
    }
  }

  template <Mode How, int Columns>
  HWY_INLINE void add_terms(const Block& block, int64_t start, int64_t available, Vector* sums) const {
    const int64_t a_stride = plan_.columns.strides[0];
    const int64_t b_stride = plan_.columns.strides[1];
    for (const Plan::Offsets& term : plan_.terms) {
      const T* a = block.a + term[0] + start;
      const T* b = block.b + term[1] + (How == Mode::Broadcast ? 0 : start);
#pragma GCC unroll 4
      for (int column = 0; column < Columns; ++column, a += a_stride, b += b_stride) {
        const Vector factor = How == Mode::Broadcast ? hn::Set(Tag(), *b) : load(b, available);
        sums[column] = hn::MulAdd(load(a, available), factor, sums[column]);
      }
    }
  }

  template <Mode How, int Columns>
  HWY_INLINE void run_block(Block& block) const {
    const int64_t out_stride = plan_.columns.strides[Plan::kOut];
    // Adding to this leaves a lone product as it is, with the sign of its zero.
    const Vector nothing = hn::Set(Tag(), T(-0.0));
    Vector sums[Columns];
    for (Vector& sum : sums) sum = nothing;
    for (int64_t start = 0; start < block.lanes; start += kLanes) {
      const int64_t available = block.lanes - start;
      if (HWY_LIKELY(available >= kLanes)) {
        add_terms<How, Columns>(block, start, kLanes, sums);
      } else {
        add_terms<How, Columns>(block, start, available, sums);
      }
#pragma GCC unroll 4
      for (int column = 0; column < Columns && How != Mode::Summed; ++column) {
        store(sums[column], block.out + column * out_stride + start, available);
        sums[column] = nothing;
      }
    }
#pragma GCC unroll 4
    for (int column = 0; column < Columns && How == Mode::Summed; ++column) {
      T& total = block.out[column * out_stride];
      total = (block.is_first ? 0 : total) + hn::ReduceSum(Tag(), sums[column]);
    }
    block.a += Columns * plan_.columns.strides[0];
    block.b += Columns * plan_.columns.strides[1];
    block.out += Columns * out_stride;
  }

  template <Mode How>
  HWY_NOINLINE void run_rows(const Block& first, int64_t columns) const {
    for (const Plan::Offsets& row : plan_.rows) {
      Block block{first.a + row[0], first.b + row[1], first.out + row[Plan::kOut], first.lanes, first.is_first};
      int64_t left = columns;
      for (; left >= 4; left -= 4) run_block<How, 4>(block);
      if (left == 3) run_block<How, 3>(block);
      for (; left % 3 != 0; --left) run_block<How, 1>(block);
    }
  }

  void run_tile(const std::array<T*, 3>& data, int64_t lanes, int64_t columns, bool is_first) {
    const bool is_out_buffered = plan_.buffered[Plan::kOut] != 0;
    const Block block{fill_buffer(0, data[0], lanes), fill_buffer(1, data[1], lanes),
                      (is_out_buffered ? buffers_ : data)[Plan::kOut], lanes, is_first};
    if (plan_.lanes.is_summed()) return run_rows<Mode::Summed>(block, columns);
    plan_.broadcasts ? run_rows<Mode::Broadcast>(block, columns) : run_rows<Mode::Plain>(block, columns);
    if (is_out_buffered) empty_buffer(data[Plan::kOut], lanes);
  }

  const Plan& plan_;
  Tensor memory_;
  std::array<T*, 3> buffers_{};
};

template <class T>
bool sum_typed_products(const Tensor& a, const Tensor& b, const Tensor& out) {
  const std::optional<Plan> plan = Plan::make(a, b, out, TileWorker<T>::kLanes);
  if (!plan) return false;
  const auto start_of = [](const Tensor& tensor) { return reinterpret_cast<T*>(tensor.raw_data()); };
  const std::array data{start_of(plan->is_swapped ? b : a), start_of(plan->is_swapped ? a : b), start_of(out)};
  int64_t tasks = 1;
  for (const Plan::Loop& loop : plan->loops) tasks *= divide_up(loop.dimension.size, loop.step);
  const int64_t terms = std::ssize(plan->terms) * (plan->lanes.is_summed() ? plan->lanes.size : 1);
  parallel_for(tasks, grain_for(out.numel() / tasks * terms), [&](int64_t begin, int64_t end) {
    TileWorker<T> worker(*plan);
    for (int64_t task = begin; task < end; ++task) worker.run(data, task);
  });
  return true;
}

bool target_sum_products(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (out.dtype() == DType::Float32) return sum_typed_products<float>(a, b, out);
  return out.dtype() == DType::Float64 && sum_typed_products<double>(a, b, out);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_sum_products);

bool sum_products(const Tensor& a, const Tensor& b, const Tensor& out) {
  return HWY_DYNAMIC_DISPATCH(target_sum_products)(a, b, out);
}

}  // namespace modelrun::cpu
#endif
