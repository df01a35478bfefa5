// Histograms and covariances, in terms of other operators.

#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

Tensor multiply(const Value& a, const Value& b) { return op<"aten::mul.Tensor">(a, b); }

Tensor divide(const Value& a, const Value& b) { return op<"aten::div.Tensor">(a, b); }

/// Evenly spaced over `range`, which is two numbers, or over the values if it is empty.
Tensor even_edges(const Tensor& values, int64_t bins, std::span<const Value> range) {
  MODELRUN_CHECK(bins > 0, "torch.histogram(): bins must be > 0, but got {}", bins);
  double low = 0;
  double high = 1;
  if (!range.empty()) {
    low = range[0].to_double();
    high = range[1].to_double();
  } else if (values.numel() > 0) {
    low = op<"aten::min">(values).item<double>();
    high = op<"aten::max">(values).item<double>();
  }
  MODELRUN_CHECK(std::isfinite(low) && std::isfinite(high) && low <= high,
                 "torch.histogram: the range [{}, {}] must be finite and ascending", low, high);
  const double margin = low == high ? 0.5 : 0;
  return op<"aten::linspace">(low - margin, high + margin, checked_add(bins, 1), values.dtype(), Value(),
                              values.device());
}

/// The last dimension of `self` holds each point's coordinates. `bins` has a count or a vector of edges for each.
std::tuple<Tensor, TensorList> histogram_of_points(const Tensor& self, const Value& bins, const Value& range,
                                                   const Value& weights, bool density) {
  MODELRUN_CHECK(self.dim() >= 2, "torch.histogramdd: input tensor should have at least 2 dimensions, but got {}",
                 self.dim());
  MODELRUN_CHECK(is_floating(self.dtype()), "histogram is not implemented for {}", self.dtype());
  const auto rank = static_cast<size_t>(self.size(-1));
  MODELRUN_CHECK(rank > 0 && (bins.is_int() || bins.items().size() == rank),
                 "histogramdd: The size of bins must be equal to the innermost dimension of the input.");
  MODELRUN_CHECK(range.is_none() || range.items().size() == 2 * rank,
                 "torch.histogramdd: range should have {} elements", 2 * rank);
  const Shape point_sizes = self.sizes().slice(0, self.dim() - 1);
  const int64_t count = point_sizes.product();
  const Tensor amounts = weights.is_none() ? ones({}, self.dtype(), self.device()).expand({count})
                                           : matching_source(self, weights.to_tensor(), "histogram").reshape({count});
  TensorList edges;
  TensorList places;
  Shape sizes;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Tensor values = self.select(-1, axis).reshape({count});
    const Value& given = bins.is_int() ? bins : bins.items()[axis];
    edges.push_back(given.is_tensor()
                        ? matching_source(self, given.to_tensor(), "histogram").clone()
                        : even_edges(values, given.to_int(),
                                     range.is_none() ? std::span<const Value>() : range.items().subspan(2 * axis, 2)));
    MODELRUN_CHECK(edges.back().dim() == 1 && edges.back().numel() > 1,
                   "torch.histogram: bins must be a vector of at least two edges");
    // The first place collects what lies outside, and the last edge belongs to the bin before it.
    const Tensor is_inside = multiply(op<"aten::ge.Tensor">(values, edges.back().select(0, 0)),
                                      op<"aten::le.Tensor">(values, edges.back().select(0, -1)));
    const Tensor above = op<"aten::searchsorted.Tensor">(edges.back(), values, false, true);
    places.push_back(multiply(op<"aten::clamp_max">(above, edges.back().numel() - 1), is_inside));
    sizes.push_back(edges.back().numel());
  }
  Tensor counts = op<"aten::index_put_">(zeros(sizes, self.dtype(), self.device()), places, amounts, true);
  for (size_t axis = 0; axis < rank; ++axis) counts = counts.narrow(axis, 1, sizes[axis] - 1);
  if (!density) return {counts.clone(), edges};
  counts = divide(counts, counts.sum());
  for (size_t axis = 0; axis < rank; ++axis) {
    counts = divide(counts, spread_along(op<"aten::diff">(edges[axis]), axis, counts.sizes()));
  }
  return {counts, edges};
}

std::tuple<Tensor, Tensor> histogram(const Tensor& self, const Value& bins, const Value& range, const Value& weights,
                                     bool density) {
  const auto [counts, edges] =
      histogram_of_points(self.reshape({self.numel(), 1}), Value::list({bins}), range, weights, density);
  return {counts, edges[0]};
}

Tensor checked_weights(const Value& given, int64_t count, std::string_view name) {
  const Tensor& weights = given.to_tensor();
  MODELRUN_CHECK(weights.dim() <= 1 && weights.numel() == count,
                 "cov(): expected {} to be a vector of {} elements, but got sizes {}", name, count, weights.sizes());
  MODELRUN_CHECK(is_integral(weights.dtype()) == (name == "fweights"), "cov(): {} cannot have dtype {}", name,
                 weights.dtype());
  MODELRUN_CHECK(!op<"aten::any">(op<"aten::lt.Scalar">(weights, 0)).item<bool>(), "cov(): {} cannot be negative",
                 name);
  return weights;
}

Tensor covariance(const Tensor& self, int64_t correction, const Value& frequencies, const Value& importances) {
  MODELRUN_CHECK(self.dim() <= 2,
                 "cov(): expected input to have two or fewer dimensions but got an input with {} dimensions",
                 self.dim());
  MODELRUN_CHECK(self.dtype() != DType::Bool, "cov(): bool dtype is not supported for input");
  const Tensor samples = at_least(self, 2).to(at_least_floating(self.dtype()));
  const int64_t count = samples.size(1);
  Tensor weights = ones({count}, DType::Int64, self.device());
  if (!frequencies.is_none()) weights = multiply(weights, checked_weights(frequencies, count, "fweights"));
  if (!importances.is_none()) weights = multiply(weights, checked_weights(importances, count, "aweights"));
  const Tensor total = weights.sum();
  MODELRUN_CHECK((frequencies.is_none() && importances.is_none()) || total.item<bool>(),
                 "cov(): weights sum to zero, can't be normalized");
  const Tensor lost = importances.is_none() ? ones({}, DType::Int64, self.device())
                                            : divide(multiply(weights, importances).sum(), total);
  const Tensor freedom = op<"aten::clamp_min">(op<"aten::sub.Tensor">(total, lost, correction), 0);
  const Tensor mean = divide(op<"aten::sum.dim_IntList">(multiply(samples, weights), Shape{1}, true), total);
  const Tensor centred = op<"aten::sub.Tensor">(samples, mean);
  return op<"aten::squeeze">(
      divide(op<"aten::mm">(centred, op<"aten::conj_physical">(multiply(centred, weights)).transpose(0, 1)), freedom));
}

Tensor correlation(const Tensor& self) {
  const Tensor covariances = covariance(self, 1, {}, {});
  if (covariances.dim() == 0) return divide(covariances, covariances);
  const Tensor deviations = op<"aten::sqrt">(op<"aten::real">(diagonal_view(covariances, 0, 0, 1)));
  Tensor result = divide(divide(covariances, deviations.unsqueeze(1)), deviations);
  op<"aten::clamp_">(is_complex(result.dtype()) ? op<"aten::view_as_real">(result) : result, -1, 1);
  return result;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr std::string_view kWeighting = "Tensor? weight=None, bool density=False";
  register_op(fmt::format("aten::histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, {}) -> "
                          "(Tensor hist, Tensor bin_edges)",
                          kWeighting),
              histogram, kAnyDevice);
  register_op(
      fmt::format("aten::histogram.bins_tensor(Tensor self, Tensor bins, *, {}) -> (Tensor hist, Tensor bin_edges)",
                  kWeighting),
      [](const Tensor& self, const Value& edges, const Value& weights, bool density) {
        return histogram(self, edges, {}, weights, density);
      },
      kAnyDevice);
  for (const char* opening :
       {"(Tensor self, int[]", ".int_bins(Tensor self, int", ".TensorList_bins(Tensor self, Tensor[]"}) {
    register_op(fmt::format("aten::histogramdd{} bins, float[]? range=None, {}) -> (Tensor hist, Tensor[] bin_edges)",
                            opening, kWeighting),
                histogram_of_points, kAnyDevice);
  }
  register_op("aten::cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor",
              covariance, kAnyDevice);
  register_op("aten::corrcoef(Tensor self) -> Tensor", correlation, kAnyDevice);
}

}  // namespace modelrun
