// Operators that make evenly spaced numbers, and the window functions of signal processing.

#include <cmath>
#include <numbers>

#include "backends/backend.h"
#include "backends/indexing.h"
#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/base/function_ref.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

/// start + i * step, computed in int64 or float64 and then converted.
Tensor progression(int64_t count, const Scalar& start, const Scalar& step, const TensorOptions& options) {
  const DType dtype = options.dtype_or_default();
  MODELRUN_CHECK(is_integral(dtype) || is_floating(dtype), "arange is not implemented for {}", dtype);
  const Tensor wide = empty({count}, is_integral(dtype) ? DType::Int64 : DType::Float64, options.device_or_default());
  backend_for(wide.device()).indexing().progression(wide, start, step);
  return wide.to(dtype);
}

/// How many steps lead from start to end, as a real number.
double steps_between(const Scalar& start, const Scalar& end, const Scalar& step) {
  const double from = start.to_double();
  const double to = end.to_double();
  MODELRUN_CHECK(step.to_double() > 0 || step.to_double() < 0, "step must be nonzero");
  MODELRUN_CHECK(std::isfinite(from) && std::isfinite(to), "unsupported range: {} -> {}", from, to);
  MODELRUN_CHECK(step.to_double() > 0 ? to >= from : to <= from,
                 "upper bound and lower bound inconsistent with step sign");
  return (to - from) / step.to_double();
}

int64_t to_count(double count) {
  MODELRUN_CHECK(count >= 0 && count < 0x1p63, "invalid size, possible overflow?");
  return static_cast<int64_t>(count);
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& given) {
  const auto is_whole = [](const Scalar& value) { return value.is_int() || value.is_bool(); };
  const bool all_whole = is_whole(start) && is_whole(end) && is_whole(step);
  const TensorOptions options = all_whole ? given.or_dtype(DType::Int64) : given;
  const double steps = steps_between(start, end, step);
  if (options.dtype != DType::Int64) return progression(to_count(std::ceil(steps)), start, step, options);
  // Doubles cannot count exactly beyond 2^53. As in PyTorch, fractions are dropped before counting.
  MODELRUN_CHECK(step.to_int() != 0, "step must be nonzero");
  int64_t span = 0;
  MODELRUN_CHECK(!__builtin_sub_overflow(end.to_int(), start.to_int(), &span) && span != INT64_MIN,
                 "invalid size, possible overflow?");
  return progression(span / step.to_int() + (span % step.to_int() != 0 ? 1 : 0), start, step, options);
}

Tensor inclusive_range(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options) {
  return progression(to_count(steps_between(start, end, step) + 1), start, step, options);
}

/// A vector of value(0), value(1) and so on, computed on the host.
template <class T>
Tensor tabulate(int64_t count, FunctionRef<T(int64_t)> value, const TensorOptions& options) {
  const Tensor table = empty({count}, dtype_of<T>());
  T* out = table.data<T>();
  parallel_for(count, grain_for(4), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = value(i);
  });
  return table.to(options.dtype_or_default()).to(options.device_or_default());
}

Scalar to_bound(const Value& bound) {
  if (!bound.is_tensor()) return bound.to_scalar();
  MODELRUN_CHECK(bound.to_tensor().dim() == 0,
                 "only 0-dimensional start and end tensors are supported, but got {} "
                 "dimension(s).",
                 bound.to_tensor().dim());
  return bound.to_tensor().item();
}

/// Counts from the nearer end, so that both ends are exact.
template <class T>
T interpolate(T start, T end, int64_t steps, int64_t i) {
  using Real = decltype(std::abs(start));
  if (steps == 1) return start;
  const T step = (end - start) / static_cast<Real>(steps - 1);
  const bool from_start = i < steps / 2;
  const T origin = from_start ? start : end;
  const auto distance = static_cast<Real>(from_start ? i : i - (steps - 1));
  if constexpr (std::is_same_v<T, Real>)
    return std::fma(step, distance, origin);
  else
    return origin + step * distance;
}

/// linspace, or logspace if there is a base.
Tensor spaced(Call call, std::optional<double> base, const TensorOptions& given) {
  const Scalar start = to_bound(call[0]);
  const Scalar end = to_bound(call[1]);
  const int64_t steps = call[2].to_int();
  MODELRUN_CHECK(steps >= 0, "number of steps must be non-negative");
  const bool has_complex_bound = start.is_complex() || end.is_complex();
  const TensorOptions options = has_complex_bound ? given.or_dtype(widen_literal(DType::Complex64)) : given;
  const DType dtype = options.dtype_or_default();
  MODELRUN_CHECK(!has_complex_bound || is_complex(dtype), "inferred a complex dtype, which cannot be cast to {}",
                 dtype);
  MODELRUN_CHECK(dtype != DType::Bool || steps <= 1, "linspace is not implemented for bool");
  const auto fill = [&]<class T>(T from, T to) {
    const auto value = [&](int64_t i) {
      const T point = interpolate(from, to, steps, i);
      return base ? static_cast<T>(std::pow(*base, point)) : point;
    };
    return tabulate<T>(steps, value, options);
  };
  if (is_complex(dtype)) return fill(start.to_complex(), end.to_complex());
  // As in PyTorch, the bounds are rounded to the dtype first, and only logspace is wider than float32 inside.
  if (is_integral(dtype) && (steps > 1 || !base)) {
    return fill(static_cast<double>(start.to_int()), static_cast<double>(end.to_int()));
  }
  if (dtype == DType::Float32 && !base) return fill(start.to<float>(), end.to<float>());
  return fill(start.to_double(), end.to_double());
}

/// A window's value at `phase`, which runs from 0 to 1, given up to two parameters.
using WindowShape = double (*)(double phase, double first, double second);

double cosine_wave(double phase) { return std::cos(2 * std::numbers::pi * phase); }

double hamming(double phase, double alpha, double beta) { return alpha - beta * cosine_wave(phase); }

double hann(double phase, double /*first*/, double /*second*/) { return hamming(phase, 0.5, 0.5); }

double blackman(double phase, double /*first*/, double /*second*/) {
  return 0.42 - 0.5 * cosine_wave(phase) + 0.08 * cosine_wave(2 * phase);
}

double bartlett(double phase, double /*first*/, double /*second*/) { return 1 - std::abs(2 * phase - 1); }

double kaiser(double phase, double beta, double /*second*/) {
  // Past this, the Bessel function overflows a double.
  constexpr double kMaxBeta = 700;
  MODELRUN_CHECK(std::abs(beta) <= kMaxBeta, "kaiser_window: beta must be at most {}, got {}", kMaxBeta, beta);
  const double centred = 2 * phase - 1;
  return std::cyl_bessel_i(0.0, std::abs(beta) * std::sqrt(1 - centred * centred)) /
         std::cyl_bessel_i(0.0, std::abs(beta));
}

/// Serves every overload of a window, each of which adds one argument to the one before.
Tensor window(Call call, const TensorOptions& options, WindowShape shape, double first = 0, double second = 0) {
  constexpr size_t kOptionCount = 4;
  const size_t given = call.argument_count() - kOptionCount;
  const int64_t length = call[0].to_int();
  const bool is_periodic = given < 2 || call[1].to_bool();
  if (given > 2) first = call[2].to_double();
  if (given > 3) second = call[3].to_double();
  MODELRUN_CHECK(length >= 0, "a window requires non-negative window_length, got window_length={}", length);
  MODELRUN_CHECK(is_floating(options.dtype_or_default()), "a window expects floating point dtypes, got: {}",
                 options.dtype_or_default());
  const auto period = static_cast<double>(is_periodic ? length : length - 1);
  const auto value = [&](int64_t i) { return length == 1 ? 1 : shape(static_cast<double>(i) / period, first, second); };
  return tabulate<double>(length, value, options);
}

void register_window(std::string_view name, Factory factory) {
  register_factory(fmt::format("aten::{}_window(int window_length, *", name), factory);
  register_factory(fmt::format("aten::{}_window.periodic(int window_length, bool periodic, *", name), factory);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  using Options = const TensorOptions&;
  register_factory("aten::arange(Scalar end, *",
                   [](Call call, Options options) { return arange(0, call[0].to_scalar(), 1, options); });
  register_factory("aten::arange.start(Scalar start, Scalar end, *", [](Call call, Options options) {
    return arange(call[0].to_scalar(), call[1].to_scalar(), 1, options);
  });
  register_factory("aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *",
                   [](Call call, Options options) {
                     return arange(call[0].to_scalar(), call[1].to_scalar(), call[2].to_scalar(), options);
                   });
  register_factory("aten::range(Scalar start, Scalar end, *", [](Call call, Options options) {
    return inclusive_range(call[0].to_scalar(), call[1].to_scalar(), 1, options);
  });
  register_factory("aten::range.step(Scalar start, Scalar end, Scalar step=1, *", [](Call call, Options options) {
    return inclusive_range(call[0].to_scalar(), call[1].to_scalar(), call[2].to_scalar(), options);
  });

  for (const char* bounds : {"(Scalar start, Scalar end", ".Scalar_Tensor(Scalar start, Tensor end",
                             ".Tensor_Scalar(Tensor start, Scalar end", ".Tensor_Tensor(Tensor start, Tensor end"}) {
    register_factory(fmt::format("aten::linspace{}, int steps, *", bounds),
                     [](Call call, Options options) { return spaced(call, std::nullopt, options); });
    register_factory(fmt::format("aten::logspace{}, int steps, float base=10., *", bounds),
                     [](Call call, Options options) { return spaced(call, call[3].to_double(), options); });
  }

  const Factory hamming_window = [](Call call, Options options) { return window(call, options, hamming, 0.54, 0.46); };
  const Factory kaiser_window = [](Call call, Options options) { return window(call, options, kaiser, 12); };
  register_window("hann", [](Call call, Options options) { return window(call, options, hann); });
  register_window("blackman", [](Call call, Options options) { return window(call, options, blackman); });
  register_window("bartlett", [](Call call, Options options) { return window(call, options, bartlett); });
  register_window("hamming", hamming_window);
  register_window("kaiser", kaiser_window);
  register_factory("aten::hamming_window.periodic_alpha(int window_length, bool periodic, float alpha, *",
                   hamming_window);
  register_factory(
      "aten::hamming_window.periodic_alpha_beta(int window_length, bool periodic, float alpha, float beta, *",
      hamming_window);
  register_factory("aten::kaiser_window.beta(int window_length, bool periodic, float beta, *", kaiser_window);
}

}  // namespace modelrun
