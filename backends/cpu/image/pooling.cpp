#include "backends/pooling.h"

#include <limits>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/image/pixel_kernels.h"
#include "backends/cpu/image/separable_filter.h"
#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu {
namespace {

/// Calls function<T>(input, output) with the narrowest of float, double and int64_t that holds the dtype.
template <class Function>
void in_compute_type(const Tensor& input, const Tensor& output, const Function& function) {
  const DType dtype = is_integral(input.dtype()) ? DType::Int64 : promote_types(input.dtype(), DType::Float32);
  const Tensor source = input.to(dtype);
  const Tensor result = dtype == output.dtype() ? output : empty_like(output, dtype);
  dispatch<float, double, int64_t>(dtype, [&]<class T>() { function(source.data<const T>(), result.data<T>()); });
  if (!result.is_same(output)) output.copy_(result);
}

template <class T>
SeparableFilter<T> pooling_filter(Blend blend, PlaneLayout layout, const PoolAxes& axes, PoolDivisor divisor) {
  SeparableFilter<T> filter{blend, layout};
  for (size_t i = 0; i < axes.size(); ++i) {
    FilterAxis<T>& table = filter.axes[i];
    table.input = axes[i].input;
    table.dilation = axes[i].dilation;
    table.windows.reserve(axes[i].output);
    for (int64_t position = 0; position < axes[i].output; ++position) {
      const PoolWindow window = axes[i].window(position);
      int64_t share = divisor.counts_padding ? window.padded_count : window.count;
      if (divisor.fixed != 0) share = i == 0 ? divisor.fixed : 1;
      table.windows.push_back({window.first, window.count, 0, static_cast<T>(share)});
    }
  }
  return filter;
}

template <class T>
SeparableFilter<T> resize_filter(PlaneLayout layout, const ResizeAxes& axes) {
  // The maximum of one element is a copy, which keeps the sign of a zero.
  SeparableFilter<T> filter{is_nearest(axes.back().filter) ? Blend::Maximum : Blend::Weighted, layout};
  for (size_t i = 0; i < axes.size(); ++i) {
    FilterAxis<T>& table = filter.axes[i];
    table.input = axes[i].input;
    table.windows.reserve(axes[i].output);
    table.weights.reserve(axes[i].output * ResizeTaps<T>(axes[i], 0).count());
    for (int64_t position = 0; position < axes[i].output; ++position) {
      const ResizeTaps<T> taps(axes[i], position);
      table.windows.push_back({taps.first(), taps.count(), table.weights.size()});
      for (int64_t tap = 0; tap < taps.count(); ++tap) table.weights.push_back(taps.weight(tap));
    }
  }
  return filter;
}

/// Calls visit(box, offset of the input plane, offset of the output position) on the call's threads.
void for_each_box(PlaneLayout layout, const PoolAxes& axes, FunctionRef<void(const PoolBox&, int64_t, int64_t)> visit) {
  const auto& [depth, height, width] = axes;
  const int64_t plane_size = depth.input * height.input * width.input * layout.channels;
  CachedVector<PoolWindow> columns(width.output);
  for (int64_t x = 0; x < width.output; ++x) columns[x] = width.window(x);
  const int64_t rows_in_plane = depth.output * height.output;
  parallel_for(layout.planes * rows_in_plane, grain_for(plane_size / rows_in_plane), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      PoolBox box{axes, {depth.window(row % rows_in_plane / height.output), height.window(row % height.output)}};
      const int64_t plane = row / rows_in_plane * plane_size;
      for (int64_t x = 0; x < width.output; ++x) {
        box.windows[2] = columns[x];
        visit(box, plane, (row * width.output + x) * layout.channels);
      }
    }
  });
}

/// `lowest` is the result for a window that dilation leaves with nothing but padding.
template <class T>
void find_maxima(const T* input, PlaneLayout layout, const PoolAxes& axes, T lowest, T* output, int64_t* indices) {
  for_each_box(layout, axes, [&](const PoolBox& box, int64_t plane, int64_t target) {
    const int64_t channels = layout.channels;
    if constexpr (std::is_same_v<T, float>) {
      if (channels > 1 && axes[0].input * axes[1].input * axes[2].input <= INT32_MAX)
        return find_channel_maxima(input + plane, channels, box, output + target, indices + target);
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      const T* first = input + plane + channel;
      T best = lowest;
      int64_t winner = box.position(0, 0, 0);
      box.for_each_position([&](int64_t position) {
        const T value = first[position * channels];
        const bool wins = (value > best) | std::isnan(value);
        best = wins ? value : best;
        winner = wins ? position : winner;
      });
      output[target + channel] = best;
      if (indices != nullptr) indices[target + channel] = winner;
    }
  });
}

void average_integers(const int64_t* input, PlaneLayout layout, const PoolAxes& axes, PoolDivisor rule,
                      int64_t* output) {
  for_each_box(layout, axes, [&](const PoolBox& box, int64_t plane, int64_t target) {
    const int64_t divisor = box.divisor(rule);
    for (int64_t channel = 0; channel < layout.channels; ++channel) {
      int64_t sum = 0;
      box.for_each_position([&](int64_t position) { sum += input[plane + position * layout.channels + channel]; });
      // Dividing the least integer by -1 would trap.
      output[target + channel] = divisor == -1 || divisor == 0 ? sum * divisor : sum / divisor;
    }
  });
}

int64_t lowest_integer(DType dtype) {
  return dispatch<uint8_t, int8_t, int16_t, int32_t, int64_t>(
      dtype, []<class T>() -> int64_t { return std::numeric_limits<T>::lowest(); });
}

class CpuPoolingKernels final : public PoolingKernels {
 public:
  void max_pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, const Tensor& output,
                const Tensor& indices) const override {
    int64_t* const winners = indices.defined() ? indices.data<int64_t>() : nullptr;
    in_compute_type(input, output, [&]<class T>(const T* source, T* result) {
      if constexpr (std::is_integral_v<T>) {
        find_maxima(source, layout, axes, lowest_integer(input.dtype()), result, winners);
      } else if (winners != nullptr) {
        find_maxima(source, layout, axes, -std::numeric_limits<T>::infinity(), result, winners);
      } else {
        apply_filter(pooling_filter<T>(Blend::Maximum, layout, axes, {}), source, result);
      }
    });
  }

  void average_pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, PoolDivisor divisor,
                    const Tensor& output) const override {
    in_compute_type(input, output, [&]<class T>(const T* source, T* result) {
      if constexpr (std::is_integral_v<T>) {
        average_integers(source, layout, axes, divisor, result);
      } else {
        apply_filter(pooling_filter<T>(Blend::Mean, layout, axes, divisor), source, result);
      }
    });
  }

  void resize(const Tensor& input, PlaneLayout layout, const ResizeAxes& axes, const Tensor& output) const override {
    in_compute_type(input, output, [&]<class T>(const T* source, T* result) {
      if constexpr (std::is_floating_point_v<T>) apply_filter(resize_filter<T>(layout, axes), source, result);
    });
  }
};

}  // namespace

const PoolingKernels& pooling_kernels() {
  static const CpuPoolingKernels instance;
  return instance;
}

}  // namespace modelrun::cpu
