// Operators that draw random numbers. They draw on the host, whatever the device, so a seed gives the same numbers
// everywhere: those of PyTorch on a CPU.

#include <numbers>
#include <numeric>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/base/function_ref.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/overlap.h"
#include "ops/creation/generator.h"
#include "ops/pointwise/expression.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

constexpr OperatorOptions kDraws{.effects = Effects::Observable, .any_device = true};

/// Lets `generate` write all of self's elements as T, in the order in which they lie in memory.
template <class T>
Tensor fill_all(const Tensor& self, const Value& generator, FunctionRef<void(Draws&, std::span<T>)> generate) {
  check_no_internal_overlap(self);
  const bool is_direct = self.dtype() == dtype_of<T>() && self.device().is_cpu() && is_dense(self);
  const Tensor host = is_direct ? self : TensorOptions{dtype_of<T>(), Device()}.allocate_like(self);
  {
    Draws draws(generator);
    generate(draws, std::span(host.data<T>(), host.numel()));
  }
  return is_direct ? self : self.copy_(host);
}

template <class T>
Tensor fill_each(const Tensor& self, const Value& generator, FunctionRef<T(Draws&)> draw) {
  return fill_all<T>(self, generator, [&](Draws& draws, std::span<T> values) {
    for (T& value : values) value = draw(draws);
  });
}

void check_floating(const Tensor& self, std::string_view operation) {
  MODELRUN_CHECK(is_floating(self.dtype()), "{} expects a floating-point tensor, but got {}", operation, self.dtype());
}

Tensor real_parts(const Tensor& self) { return is_complex(self.dtype()) ? op<"aten::view_as_real">(self) : self; }

Tensor uniform(const Tensor& self, double from, double to, const Value& generator) {
  const Tensor parts = real_parts(self);
  check_floating(parts, "uniform_");
  MODELRUN_CHECK(from <= to, "uniform_ expects to return a [from, to) range, but found from={} > to={}", from, to);
  for (const double bound : {from, to, to - from}) Scalar(bound).check_fits(parts.dtype());
  dispatch_floating(parts.dtype(), [&]<class T>() {
    using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto low = static_cast<Real>(from);
    const auto high = static_cast<Real>(to);
    fill_all<Real>(parts, generator, [low, high](Draws& draws, std::span<Real> values) {
      for (Real& value : values) {
        const Real share = draws.uniform<Real>();
        value = static_cast<Real>(T(low == 0 ? share * high : std::fma(share, high - low, low)));
        // Rounding must not reach the open end.
        if (value == static_cast<Real>(T(high))) value = low;
      }
    });
  });
  return self;
}

constexpr size_t kNormalBlock = 16;

/// The Box-Muller transform on whole blocks of uniform numbers. A block's first half gives radii, and its second
/// angles.
template <class Real>
void transform_blocks(std::span<Real> values, Real mean, Real deviation) {
  constexpr int64_t kHalf = kNormalBlock / 2;
  constexpr int64_t kBlocksAtOnce = 256;
  parallel_for(values.size() / kNormalBlock, kBlocksAtOnce, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kBlocksAtOnce) {
      const Tensor blocks = from_blob(&values[first * kNormalBlock], {std::min(kBlocksAtOnce, end - first), 2, kHalf});
      const Tensor lengths = blocks.select(1, 0), turns = blocks.select(1, 1);
      Expression r(blocks.dtype()), a(blocks.dtype());
      const Tensor radii = r.evaluate(apply(Math::Sqrt, -2.0 * apply(Math::Log, 1.0 - r(lengths))), blocks.dtype());
      const Tensor angles = a.evaluate(a(turns) * (2 * std::numbers::pi), blocks.dtype());
      for (const Math wave : {Math::Cos, Math::Sin}) {
        Expression e(blocks.dtype());
        e.evaluate_into(e(radii) * apply(wave, e(angles)) * deviation + mean, wave == Math::Cos ? lengths : turns);
      }
    }
  });
}

/// The last block is drawn afresh where it overlaps the one before. PyTorch first draws, and then discards, the
/// remainder too, except for the half types.
template <class Real>
void draw_normal_blocks(Draws& draws, std::span<Real> values, Real mean, Real deviation, bool draws_remainder) {
  const auto draw_uniform = [&](std::span<Real> part) {
    for (Real& value : part) value = draws.uniform<Real>();
  };
  draw_uniform(draws_remainder ? values : values.first(values.size() - values.size() % kNormalBlock));
  transform_blocks(values, mean, deviation);
  if (values.size() % kNormalBlock == 0) return;
  draw_uniform(values.last(kNormalBlock));
  transform_blocks(values.last(kNormalBlock), mean, deviation);
}

Tensor normal(const Tensor& self, double mean, double deviation, const Value& generator) {
  MODELRUN_CHECK(deviation >= 0, "normal expects std >= 0.0, but found std {}", deviation);
  const Tensor parts = real_parts(self);
  check_floating(parts, "normal_");
  if (is_complex(self.dtype())) deviation /= std::numbers::sqrt2;
  if (static_cast<size_t>(parts.numel()) < kNormalBlock || !parts.is_contiguous()) {
    fill_each<double>(parts, generator, [&](Draws& draws) { return draws.normal() * deviation + mean; });
    return self;
  }
  dispatch<float, double>(promote_types(parts.dtype(), DType::Float32), [&]<class Real>() {
    fill_all<Real>(parts, generator, [&](Draws& draws, std::span<Real> values) {
      draw_normal_blocks<Real>(draws, values, mean, deviation, !is_half(parts.dtype()));
    });
  });
  return self;
}

/// torch.normal, where the mean, the deviation or both are tensors.
Tensor normal_from(const Value& mean, const Value& deviation, const Value& generator) {
  const Tensor& model = (mean.is_tensor() ? mean : deviation).to_tensor();
  if (!deviation.is_tensor()) {
    const Tensor noise = TensorOptions().or_like(model).allocate(model.sizes());
    return op<"aten::add_.Tensor">(normal(noise, 0, deviation.to_double(), generator), mean);
  }
  const Tensor& spread = deviation.to_tensor();
  MODELRUN_CHECK(op<"aten::all">(op<"aten::ge.Scalar">(spread, 0)).item<bool>(),
                 "normal expects all elements of std >= 0.0");
  const Tensor noise = TensorOptions().or_like(model).allocate(broadcast_sizes(model.sizes(), spread.sizes()));
  return op<"aten::add_.Tensor">(op<"aten::mul_.Tensor">(normal(noise, 0, 1, generator), spread), mean);
}

Tensor exponential(const Tensor& self, double rate, const Value& generator) {
  check_floating(self, "exponential_");
  MODELRUN_CHECK(rate > 0, "exponential_ expects lambda > 0.0, but found lambda={}", rate);
  return fill_each<double>(self, generator,
                           [&](Draws& draws) { return -1 / rate * std::log1p(-draws.uniform<double>()); });
}

Tensor cauchy(const Tensor& self, double median, double sigma, const Value& generator) {
  check_floating(self, "cauchy_");
  MODELRUN_CHECK(sigma > 0, "cauchy_ expects sigma > 0.0, but found sigma={}", sigma);
  return fill_each<double>(self, generator, [&](Draws& draws) {
    return median + sigma * std::tan(std::numbers::pi * (draws.uniform<double>() - 0.5));
  });
}

Tensor log_normal(const Tensor& self, double mean, double deviation, const Value& generator) {
  check_floating(self, "log_normal_");
  MODELRUN_CHECK(deviation > 0, "log_normal_ expects std > 0.0, but found std={}", deviation);
  return fill_each<double>(self, generator, [&](Draws& draws) { return std::exp(draws.normal() * deviation + mean); });
}

Tensor geometric(const Tensor& self, double p, const Value& generator) {
  MODELRUN_CHECK(p > 0 && p < 1, "geometric_ expects p to be in (0, 1), but got p={}", p);
  return fill_each<double>(self, generator,
                           [&](Draws& draws) { return std::ceil(std::log(draws.uniform<double>()) / std::log1p(-p)); });
}

void check_probability(double p) {
  MODELRUN_CHECK(p >= 0 && p <= 1, "bernoulli_ expects p to be in [0, 1], but got p={}", p);
}

Tensor bernoulli_with_number(const Tensor& self, double p, const Value& generator) {
  check_probability(p);
  return fill_each<bool>(self, generator, [&](Draws& draws) { return draws.uniform<double>() < p; });
}

Tensor bernoulli_with_tensor(const Tensor& self, const Tensor& p, const Value& generator) {
  check_floating(p, "bernoulli_");
  return dispatch<float, double>(promote_types(p.dtype(), DType::Float32), [&]<class Real>() {
    const bool lies_alike = p.device().is_cpu() && p.dtype() == dtype_of<Real>() && p.sizes() == self.sizes() &&
                            p.is_contiguous() && self.is_contiguous();
    const Tensor chances = lies_alike ? p : TensorOptions{dtype_of<Real>(), Device()}.allocate_like(self).copy_(p);
    return fill_all<bool>(self, generator, [&](Draws& draws, std::span<bool> values) {
      const Real* chance = chances.data<const Real>();
      for (bool& value : values) {
        if (!(*chance >= 0 && *chance <= 1)) check_probability(*chance);
        value = draws.uniform<Real>() < *chance++;
      }
    });
  });
}

Tensor contiguous_like(const Tensor& self) { return TensorOptions().or_like(self).allocate(self.sizes()); }

/// The greatest number up to which the dtype holds every integer.
int64_t greatest_whole(DType dtype) {
  return dispatch_real(dtype, []<class T>() -> int64_t {
    if constexpr (std::is_integral_v<T>) return std::numeric_limits<T>::max();
    if constexpr (std::is_same_v<T, Half>) return 1 << 11;
    if constexpr (std::is_same_v<T, BFloat16>) return 1 << 8;
    if constexpr (std::is_floating_point_v<T>) return int64_t{1} << std::numeric_limits<T>::digits;
  });
}

/// Whole numbers from `from` up to, and without, `to`.
Tensor random_between(const Tensor& self, int64_t from, std::optional<int64_t> to, const Value& generator) {
  MODELRUN_CHECK(!to || from < *to, "random_ expects 'from' to be less than 'to', but got from={} >= to={}", from, *to);
  const int64_t last = to ? *to - 1 : greatest_whole(self.dtype());
  MODELRUN_CHECK(from <= last, "random_ expects 'from' to be at most {}, but got {}", last, from);
  for (const int64_t bound : {from, last}) {
    const bool is_unsigned = self.dtype() == DType::UInt8 || self.dtype() == DType::Bool;
    MODELRUN_CHECK(!is_unsigned || (bound >= 0 && bound <= greatest_whole(self.dtype())), "{} is out of bounds for {}",
                   bound, self.dtype());
    Scalar(bound).check_fits(self.dtype());
  }
  const uint64_t range = static_cast<uint64_t>(last) - static_cast<uint64_t>(from) + 1;
  return fill_each<int64_t>(self, generator,
                            [&](Draws& draws) { return static_cast<int64_t>(draws.below(range) + from); });
}

Tensor random_whole(const Tensor& self, const Value& generator) {
  const uint64_t range = static_cast<uint64_t>(greatest_whole(self.dtype())) + 1;
  return fill_each<int64_t>(self, generator, [&](Draws& draws) {
    return static_cast<int64_t>((self.element_size() == 8 ? draws.bits64() : draws.bits32()) % range);
  });
}

Tensor permutation(int64_t count, const Value& generator, const TensorOptions& options) {
  MODELRUN_CHECK(count >= 0, "n must be non-negative, got {}", count);
  const Tensor result = options.or_dtype(DType::Int64).allocate({count});
  MODELRUN_CHECK(count - 1 <= greatest_whole(result.dtype()), "n is too large for result tensor type: '{}'",
                 result.dtype());
  return fill_all<int64_t>(result, generator, [&](Draws& draws, std::span<int64_t> values) {
    // Beyond this, the remainder of a 32-bit draw is visibly biased.
    constexpr int64_t kMaxRangeOfNarrowDraws = std::numeric_limits<uint32_t>::max() / 20;
    std::iota(values.begin(), values.end(), 0);
    for (int64_t i = 0; i + 1 < count; ++i) {
      const uint64_t bits = count < kMaxRangeOfNarrowDraws ? draws.bits32() : draws.bits64();
      std::swap(values[i], values[i + bits % (count - i)]);
    }
  });
}

Tensor sample_with_replacement(const Tensor& weights, int64_t count, const Value& generator) {
  Shape sizes = weights.sizes();
  sizes.back() = count;
  const Tensor points = fill_each<double>(empty(sizes, DType::Float64, weights.device()), generator,
                                          [](Draws& draws) { return draws.uniform<double>(); });
  const Tensor totals = op<"aten::cumsum">(weights, -1, DType::Float64);
  return op<"aten::searchsorted.Tensor">(op<"aten::div.Tensor">(totals, totals.narrow(-1, weights.size(-1) - 1, 1)),
                                         points);
}

Tensor multinomial(const Tensor& weights, int64_t count, bool replacement, const Value& generator) {
  check_floating(weights, "multinomial");
  MODELRUN_CHECK(weights.dim() == 1 || weights.dim() == 2, "prob_dist must be 1 or 2 dim");
  MODELRUN_CHECK(count > 0, "cannot sample n_sample <= 0 samples");
  MODELRUN_CHECK(replacement || count <= weights.size(-1),
                 "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  const auto all_of = [](const Tensor& flags) { return op<"aten::all">(flags).item<bool>(); };
  MODELRUN_CHECK(all_of(op<"aten::ge.Scalar">(weights, 0)) && all_of(op<"aten::isfinite">(weights)),
                 "probability tensor contains either `inf`, `nan` or element < 0");
  MODELRUN_CHECK(all_of(op<"aten::any.dim">(weights, -1)),
                 "invalid multinomial distribution (sum of probabilities <= 0)");
  if (replacement && count > 1) return sample_with_replacement(weights, count, generator);
  // Each class waits an exponential time at its own rate, and the first to arrive are the sample.
  const Tensor speeds = op<"aten::div.Tensor">(weights, exponential(empty_like(weights), 1, generator));
  if (count == 1) return op<"aten::argmax">(speeds, -1, true);
  return invoke<"aten::topk">(speeds, count).items()[1].to_tensor();
}

/// The generator, which comes straight before the dtype in the overloads that have one.
Value generator_at(Call call, size_t place, bool has_format) {
  const size_t option_count = has_format ? 5 : 4;
  return call.argument_count() > place + option_count ? call[place] : Value();
}

/// Registers `name(arguments, *, ...)` and its twin, which also takes a generator.
void register_random_factory(std::string_view name, std::string_view twin, std::string_view arguments,
                             FactoryTraits traits, Factory factory) {
  traits.effects = Effects::Observable;
  register_factory(fmt::format("aten::{}({}, *", name, arguments), factory, traits);
  register_factory(fmt::format("aten::{}({}, *, Generator? generator", twin, arguments), factory, traits);
}

void register_factories() {
  using Options = const TensorOptions&;
  constexpr FactoryTraits kLike{.has_memory_format = true};
  constexpr FactoryTraits kWhole{.defaults_to_int64 = true};
  register_random_factory("rand", "rand.generator", "SymInt[] size", {}, [](Call call, Options options) {
    return uniform(options.allocate(call[0].to_shape()), 0, 1, generator_at(call, 1, false));
  });
  register_random_factory("randn", "randn.generator", "SymInt[] size", {}, [](Call call, Options options) {
    return normal(options.allocate(call[0].to_shape()), 0, 1, generator_at(call, 1, false));
  });
  register_random_factory("rand_like", "rand_like.generator", "Tensor self", kLike, [](Call call, Options options) {
    return uniform(options.allocate_like(call[0].to_tensor()), 0, 1, generator_at(call, 1, true));
  });
  register_random_factory("randn_like", "randn_like.generator", "Tensor self", kLike, [](Call call, Options options) {
    return normal(options.allocate_like(call[0].to_tensor()), 0, 1, generator_at(call, 1, true));
  });
  register_random_factory("randperm", "randperm.generator", "SymInt n", kWhole, [](Call call, Options options) {
    return permutation(call[0].to_int(), generator_at(call, 1, false), options);
  });
  register_random_factory("randint", "randint.generator", "SymInt high, SymInt[] size", kWhole,
                          [](Call call, Options options) {
                            return random_between(options.or_dtype(DType::Int64).allocate(call[1].to_shape()), 0,
                                                  call[0].to_int(), generator_at(call, 2, false));
                          });
  register_random_factory("randint.low", "randint.low_generator", "SymInt low, SymInt high, SymInt[] size", kWhole,
                          [](Call call, Options options) {
                            return random_between(options.or_dtype(DType::Int64).allocate(call[2].to_shape()),
                                                  call[0].to_int(), call[1].to_int(), generator_at(call, 3, false));
                          });
  const Factory like_below = [](Call call, Options options) {
    const int64_t high = call[1].is_tensor() ? call[1].to_tensor().item<int64_t>() : call[1].to_int();
    return random_between(options.allocate_like(call[0].to_tensor()), 0, high, generator_at(call, 2, true));
  };
  register_random_factory("randint_like", "randint_like.generator", "Tensor self, SymInt high", kLike, like_below);
  register_random_factory("randint_like.Tensor", "randint_like.Tensor_generator", "Tensor self, Tensor high", kLike,
                          like_below);
  register_random_factory("randint_like.low_dtype", "randint_like.low_generator_dtype",
                          "Tensor self, SymInt low, SymInt high", kLike, [](Call call, Options options) {
                            return random_between(options.allocate_like(call[0].to_tensor()), call[1].to_int(),
                                                  call[2].to_int(), generator_at(call, 3, true));
                          });
  register_factory("aten::normal.float_float(float mean, float std, SymInt[] size, *, Generator? generator=None",
                   [](Call call, Options options) {
                     return normal(options.allocate(call[2].to_shape()), call[0].to_double(), call[1].to_double(),
                                   call[3]);
                   },
                   {.effects = Effects::Observable});
}

std::string filling_schema(std::string_view name, std::string_view parameters) {
  return fmt::format("aten::{}(Tensor(a!) self, {}*, Generator? generator=None) -> Tensor(a!)", name, parameters);
}

void register_sampler(std::string_view name, std::string_view parameters, const Kernel& kernel) {
  register_op(fmt::format("aten::{}({}, *, Generator? generator=None) -> Tensor", name, parameters), kernel, kDraws);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_factories();
  register_update(filling_schema("uniform_", "float from=0., float to=1., "), uniform, kDraws);
  register_update(filling_schema("exponential_", "float lambd=1., "), exponential, kDraws);
  register_update(filling_schema("cauchy_", "float median=0., float sigma=1., "), cauchy, kDraws);
  register_update(filling_schema("log_normal_", "float mean=1., float std=2., "), log_normal, kDraws);
  register_update(filling_schema("geometric_", "float p, "), geometric, kDraws);
  register_update(filling_schema("random_", ""), random_whole, kDraws);
  register_update(filling_schema("random_.from", "int from, int? to, "), random_between, kDraws);
  register_update(
      filling_schema("random_.to", "int to, "),
      [](const Tensor& self, int64_t to, const Value& generator) { return random_between(self, 0, to, generator); },
      kDraws);

  register_sampler("normal_functional", "Tensor self, float mean=0., float std=1.",
                   on_a_copy(register_op(filling_schema("normal_", "float mean=0., float std=1., "), normal, kDraws)));
  register_sampler("normal.Tensor_Tensor", "Tensor mean, Tensor std", normal_from);
  register_sampler("normal.Tensor_float", "Tensor mean, float std=1.", normal_from);
  register_sampler("normal.float_Tensor", "float mean, Tensor std", normal_from);

  register_update(filling_schema("bernoulli_.Tensor", "Tensor p, "), bernoulli_with_tensor, kDraws);
  register_op(filling_schema("bernoulli_.float", "float p=0.5, "), bernoulli_with_number, kDraws);
  register_sampler("bernoulli", "Tensor self", [](const Tensor& p, const Value& generator) {
    return bernoulli_with_tensor(contiguous_like(p), p, generator);
  });
  register_sampler(
      "bernoulli.p", "Tensor self, float p", +[](const Tensor& self, double p, const Value& generator) {
        return bernoulli_with_number(contiguous_like(self), p, generator);
      });
  register_sampler("multinomial", "Tensor self, SymInt num_samples, bool replacement=False", multinomial);
}

}  // namespace modelrun
