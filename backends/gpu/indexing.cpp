#include "backends/elementwise.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/index.h"
#include "backends/gpu/stream.h"
#include "backends/gpu/through_cpu.h"
#include "backends/gpu/walks.h"
#include "backends/reduction.h"
#include "core/base/check.h"

namespace modelrun::gpu {
namespace {

void launch_transfer(Stream& stream, Transfer::Mode mode, Combine combine, const Shape& sizes, const Tensor& plain,
                     const Tensor& indexed, std::span<const Subscript> subscripts) {
  Transfer kernel{.fault = stream.fault_to_raise(), .mode = mode, .combine = combine};
  CachedVector<WalkedOperand> operands{{stream.array(plain), plain.strides()},
                                       {stream.array(indexed), indexed.strides()}};
  for (const Subscript& subscript : subscripts) {
    operands.push_back({stream.array(subscript.positions), subscript.positions.strides()});
    kernel.choices[kernel.choice_count++] = {
        {}, subscript.dim, subscript.size, subscript.stride, subscript.allows_negative};
  }
  for_each_walk(sizes, operands, [&](Walk walk, std::span<Strided> strided) {
    kernel.count = place_count(walk);
    kernel.walk = walk;
    kernel.plain = strided[0];
    kernel.indexed = strided[1];
    for (int k = 0; k < kernel.choice_count; ++k) kernel.choices[k].positions = strided[k + 2];
    stream.launch(kernel);
  });
}

/// The sizes of an operation, with 1 wherever no position varies.
Shape varying_sizes(Shape sizes, std::span<const Subscript> subscripts) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const auto varies = [&](const Subscript& subscript) { return subscript.positions.strides()[dim] != 0; };
    if (std::ranges::none_of(subscripts, varies)) sizes[dim] = 1;
  }
  return sizes;
}

CachedVector<Subscript> on_host(ThroughCpu& trip, std::span<const Subscript> subscripts) {
  CachedVector<Subscript> copies(subscripts.begin(), subscripts.end());
  for (Subscript& subscript : copies) subscript.positions = trip.read(subscript.positions);
  return copies;
}

/// The `values` in the order of the low bits of `keys`. Both are contiguous int64.
Tensor sorted_by(Stream& stream, const Tensor& keys, int key_bits, const Tensor& values) {
  const Tensor sorted_keys = empty_like(keys);
  Tensor sorted = empty_like(values);
  const auto unsigned_data = [](const Tensor& tensor) { return reinterpret_cast<uint64_t*>(tensor.raw_data()); };
  const SortTask task{{unsigned_data(keys), unsigned_data(sorted_keys)},
                      {values.data<int64_t>(), sorted.data<int64_t>()},
                      keys.numel(),
                      key_bits};
  const size_t bytes = stream.queue().sort(task, nullptr, 0);
  const Tensor workspace = empty({static_cast<int64_t>(bytes)}, DType::UInt8, stream.device());
  stream.queue().sort(task, workspace.raw_data(), bytes);
  return sorted;
}

void divide(Math function, const Tensor& numbers, int64_t divisor, const Tensor& out) {
  elementwise_kernels().evaluate(std::array{Step{function}}, DType::Int64,
                                 std::array{Operand(numbers), Operand(Scalar(divisor))}, out);
}

class GpuIndexing final : public IndexingKernels {
 public:
  void gather(const Tensor& out, const Tensor& source, std::span<const Subscript> subscripts) const override {
    if (out.numel() == 0) return;
    if (subscripts.size() > kMaxSubscripts) {
      ThroughCpu trip;
      trip.kernels().indexing().gather(trip.written(out), trip.read(source), on_host(trip, subscripts));
      return trip.finish();
    }
    with_stream(out.device(), [&](Stream& stream) {
      launch_transfer(stream, Transfer::Mode::Gather, Combine::Assign, out.sizes(), out, source, subscripts);
    });
  }

  void scatter(const Tensor& target, const Tensor& values, std::span<const Subscript> subscripts,
               Combine combine) const override {
    if (subscripts.size() > kMaxSubscripts || (is_complex(target.dtype()) && combine != Combine::Assign)) {
      ThroughCpu trip;
      trip.kernels().indexing().scatter(trip.written(target), trip.read(values), on_host(trip, subscripts), combine);
      return trip.finish();
    }
    if (values.numel() == 0) return;
    with_stream(target.device(), [&](Stream& stream) {
      // When all threads have the same positions, as in writing one token to a cache, all fail or none does.
      if (const Shape varying = varying_sizes(values.sizes(), subscripts); varying.product() > 1) {
        launch_transfer(stream, Transfer::Mode::CheckBounds, combine, varying, values, target, subscripts);
      }
      launch_transfer(stream, Transfer::Mode::Scatter, combine, values.sizes(), values, target, subscripts);
    });
  }

  /// Every selection is a stable sort of all the rows at once.
  void argsort(const Tensor& order, const Tensor& rows, bool descending, Selection /*selection*/) const override {
    if (order.numel() == 0) return;
    if (is_complex(rows.dtype())) detail::fail_unsupported_dtype(rows.dtype());
    const int64_t length = rows.size(1);
    const auto row_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(rows.size(0) - 1)));
    MODELRUN_CHECK(row_bits <= 32, "cannot sort {} rows at once on a GPU", rows.size(0));
    with_stream(order.device(), [&](Stream& stream) {
      const Tensor keys = empty(rows.sizes(), DType::Int64, stream.device());
      Tensor positions = empty_like(keys);
      stream.launch(MakeSortKeys{rows.numel(), stream.array(rows), reinterpret_cast<uint64_t*>(keys.raw_data()),
                                 positions.data<int64_t>(), length, descending});
      const bool is_wide = rows.element_size() == 8;
      positions = sorted_by(stream, keys, is_wide ? 64 : 32 + row_bits, positions);
      if (is_wide && row_bits > 0) {
        divide(Math::TruncDivide, positions, length, keys);
        positions = sorted_by(stream, keys, row_bits, positions);
      }
      divide(Math::Fmod, positions.narrow(1, 0, order.size(1)), length, order);
    });
  }

  Tensor true_positions(const Tensor& mask) const override {
    const int64_t length = mask.numel();
    if (length == 0) return empty({0}, DType::Int64, mask.device());
    Tensor positions;
    with_stream(mask.device(), [&](Stream& stream) {
      const Tensor running = empty({length}, DType::Int64, stream.device());
      reduction_kernels().scan(Reduction::Sum, mask, {.length = length}, running);
      positions = empty({running.select(0, -1).item<int64_t>()}, DType::Int64, stream.device());
      stream.launch(ListRises{length, running.data<const int64_t>(), positions.data<int64_t>()});
    });
    return positions;
  }

  void progression(const Tensor& out, const Scalar& start, const Scalar& step) const override {
    with_stream(out.device(), [&](Stream& stream) {
      dispatch<int64_t, double>(out.dtype(), [&]<class V>() {
        stream.launch(Progression<V>{out.numel(), out.data<V>(), start.to<V>(), step.to<V>()});
      });
    });
  }
};

}  // namespace

const IndexingKernels& indexing_kernels() {
  static const GpuIndexing instance;
  return instance;
}

}  // namespace modelrun::gpu
