#include "backends/normalization.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/elementwise/staged_output.h"
#include "backends/cpu/threading/parallel.h"
#include "backends/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduction/normalization.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/double_lanes-inl.h"
#include "backends/cpu/simd/fold-inl.h"
#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

/// A short row is one chain of dependent instructions, so each step is taken for several rows before the next.
constexpr int64_t kMaxGroup = 16;

template <class T>
int64_t rows_in_group(int64_t length) {
  constexpr int64_t kGroupBytes = 8192;
  return std::clamp<int64_t>(kGroupBytes / sizeof(T) / length, 1, kMaxGroup);
}

template <class Vector, class T>
void softmax_group(Softmax kind, const T* x, T* out, int64_t length, int64_t rows) {
  const auto map_row = [length](const T* from, T* to, const auto& function) HWY_ATTR {
    for (int64_t i = 0; i < length; i += Vector::kCount)
      function(Vector::load(from + i, length - i)).store(to + i, length - i);
  };
  T peaks[kMaxGroup];
  T factors[kMaxGroup];
  for (int64_t r = 0; r < rows; ++r) peaks[r] = Fold<Reduction::Maximum, T>::row(x + r * length, length);
  for (int64_t r = 0; r < rows; ++r)
    map_row(x + r * length, out + r * length, [peak = peaks[r]](Vector v) HWY_ATTR { return exp(v - peak); });
  for (int64_t r = 0; r < rows; ++r) {
    const T total = Fold<Reduction::Sum, T>::row(out + r * length, length);
    factors[r] = kind == Softmax::Log ? std::log(total) : 1 / total;
  }
  for (int64_t r = 0; r < rows; ++r, x += length, out += length) {
    const T peak = peaks[r], factor = factors[r];
    if (kind == Softmax::Safe && peak == -INFINITY) {
      std::fill_n(out, length, T{0});
    } else if (kind == Softmax::Log) {
      map_row(x, out, [=](Vector v) HWY_ATTR { return v - peak - factor; });
    } else {
      map_row(out, out, [=](Vector v) HWY_ATTR { return v * factor; });
    }
  }
}

template <class Vector, class T>
void softmax_of(Softmax kind, const T* x, T* out, int64_t length, int64_t rows) {
  const int64_t group = rows_in_group<T>(length);
  for (int64_t row = 0; row < rows; row += group)
    softmax_group<Vector>(kind, x + row * length, out + row * length, length, std::min(group, rows - row));
}

/// Both tensors are float32, or both are float64.
void softmax_rows(Softmax kind, const Tensor& x, const Tensor& out, int64_t length, int64_t begin, int64_t end) {
  const int64_t first = begin * length;
  if (x.dtype() == DType::Float32)
    return softmax_of<Lanes>(kind, x.data<const float>() + first, out.data<float>() + first, length, end - begin);
  softmax_of<f64::Lanes>(kind, x.data<const double>() + first, out.data<double>() + first, length, end - begin);
}

template <class T>
struct RowNormalizer {
  using Tag = hn::ScalableTag<T>;
  static constexpr int64_t kLaneCount = hn::MaxLanes(Tag());

  static HWY_INLINE hn::Vec<Tag> load(const T* from, int64_t available) { return load_up_to(Tag(), from, available); }

  static T* elements(const Tensor& tensor) {
    return tensor.defined() ? reinterpret_cast<T*>(tensor.raw_data()) : nullptr;
  }

  /// Null where the problem has no such tensor.
  struct Data {
    explicit Data(const RowNormalization& of)
        : input(elements(of.input)),
          residual(elements(of.residual)),
          weight(elements(of.weight)),
          bias(elements(of.bias)),
          sum(elements(of.sum)),
          out(elements(of.out)) {}

    const T *input, *residual, *weight, *bias;
    T *sum, *out;
  };

  /// Returns the row's input, after adding any residual.
  static HWY_INLINE const T* summed_row(const RowNormalization& problem, const Data& data, int64_t row) {
    const int64_t length = problem.length;
    const T* const x = data.input + row * length;
    if (data.residual == nullptr) return x;
    const T* const residual = data.residual + row * length;
    T* const sum = (data.sum != nullptr ? data.sum : data.out) + row * length;
    for (int64_t i = 0; i < length; i += kLaneCount)
      store_up_to(hn::Add(load(x + i, length - i), load(residual + i, length - i)), Tag(), sum + i, length - i);
    return sum;
  }

  static void run(const RowNormalization& problem, int64_t begin, int64_t end) {
    const int64_t length = problem.length;
    const int64_t group = rows_in_group<T>(length);
    const Data data(problem);
    const T* rows[kMaxGroup];
    T means[kMaxGroup];
    T scales[kMaxGroup];
    for (int64_t first = begin; first < end; first += group) {
      const int64_t count = std::min(group, end - first);
      // Two passes, since the mean square less the squared mean cancels when the mean is large.
      for (int64_t r = 0; r < count; ++r) {
        rows[r] = summed_row(problem, data, first + r);
        means[r] = problem.centered ? Fold<Reduction::Sum, T>::row(rows[r], length) / static_cast<T>(length) : 0;
      }
      for (int64_t r = 0; r < count; ++r) {
        const T variance = Fold<Reduction::SumOfSquares, T>::row(rows[r], length, means[r]) / static_cast<T>(length);
        scales[r] = 1 / std::sqrt(variance + static_cast<T>(problem.epsilon));
      }
      for (int64_t r = 0; r < count; ++r) {
        const T* const x = rows[r];
        T* const out = data.out + (first + r) * length;
        const auto mean = hn::Set(Tag(), means[r]), scale = hn::Set(Tag(), scales[r]);
        for (int64_t i = 0; i < length; i += kLaneCount) {
          auto y = hn::Mul(hn::Sub(load(x + i, length - i), mean), scale);
          if (data.weight != nullptr) y = hn::Mul(y, load(data.weight + i, length - i));
          if (data.bias != nullptr) y = hn::Add(y, load(data.bias + i, length - i));
          store_up_to(y, Tag(), out + i, length - i);
        }
      }
      if (problem.mean.defined()) std::copy_n(means, count, elements(problem.mean) + first);
      if (problem.inverse_deviation.defined()) std::copy_n(scales, count, elements(problem.inverse_deviation) + first);
    }
  }
};

/// Every tensor is float32, or every one is float64.
void normalize_range(const RowNormalization& problem, int64_t begin, int64_t end) {
  if (problem.input.dtype() == DType::Float32) return RowNormalizer<float>::run(problem, begin, end);
  RowNormalizer<double>::run(problem, begin, end);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {
namespace {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(normalize_range);

class CpuNormalization final : public NormalizationKernels {
 public:
  void softmax(Softmax kind, const Tensor& input, int64_t length, const Tensor& out) const override {
    const Tensor source = input.to(compute_dtype(input.dtype()));
    const StagedOutput staged(out, source.dtype());
    parallel_for(input.numel() / length, grain_for(4 * length), [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(softmax_rows)(kind, source, staged.tensor(), length, begin, end);
    });
    staged.commit();
  }

  void normalize_rows(const RowNormalization& problem) const override {
    const DType compute = compute_dtype(problem.input.dtype());
    const auto converted = [compute](const Tensor& tensor) { return tensor.defined() ? tensor.to(compute) : tensor; };
    const StagedOutput outputs[] = {
        {problem.out, compute}, {problem.sum, compute}, {problem.mean, compute}, {problem.inverse_deviation, compute}};
    const RowNormalization uniform{.length = problem.length,
                                   .centered = problem.centered,
                                   .epsilon = problem.epsilon,
                                   .input = converted(problem.input),
                                   .out = outputs[0].tensor(),
                                   .weight = converted(problem.weight),
                                   .bias = converted(problem.bias),
                                   .residual = converted(problem.residual),
                                   .sum = outputs[1].tensor(),
                                   .mean = outputs[2].tensor(),
                                   .inverse_deviation = outputs[3].tensor()};
    parallel_for(problem.input.numel() / problem.length, grain_for(3 * problem.length),
                 [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(normalize_range)(uniform, begin, end); });
    for (const StagedOutput& output : outputs) output.commit();
  }
};

}  // namespace

const NormalizationKernels& normalization_kernels() {
  static const CpuNormalization kernels;
  return kernels;
}

}  // namespace modelrun::cpu
#endif
