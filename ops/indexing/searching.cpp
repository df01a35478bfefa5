// Operators that find which interval, bin or set each element belongs to.

#include "backends/parallel_for.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/support/derived_forms.h"
#include "ops/support/host_numbers.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

/// Both as tensors of the dtype in which PyTorch compares them.
std::pair<Tensor, Tensor> comparable(const Value& a, const Value& b) {
  ResultType result_type;
  result_type.add(a);
  result_type.add(b);
  const DType dtype = result_type.dtype();
  const auto convert = [&](const Value& value) {
    return widened_on_host(value.is_tensor() ? value.to_tensor().to(dtype) : full({}, value.to_scalar(), dtype));
  };
  return {convert(a), convert(b)};
}

/// Bisects for several values at once and without branches, which would be mispredicted half of the time. Written so
/// that a NaN goes past the end, and so that an unsorted line is harmless.
template <int Count, bool AfterEquals, class T>
void find_insertion_points(const T* line, int64_t length, const T* values, int64_t* out, int64_t count) {
  for (; count >= Count; count -= Count, values += Count, out += Count) {
    int64_t low[Count] = {}, left[Count];
    std::fill_n(left, Count, length);
    for (int64_t most = length; most > 0; most /= 2) {
#pragma GCC unroll 4
      for (int i = 0; i < Count; ++i) {
        const int64_t half = left[i] >> 1, is_open = left[i] > 0 ? 1 : 0;
        const T middle = line[(low[i] + half) & -is_open];
        const int64_t goes_up =
            is_open & static_cast<int64_t>(!(AfterEquals ? middle > values[i] : middle >= values[i]));
        low[i] += (half + 1) & -goes_up;
        left[i] = (left[i] - goes_up) >> 1;
      }
    }
    std::copy_n(low, Count, out);
  }
  if constexpr (Count > 1) find_insertion_points<1, AfterEquals>(line, length, values, out, count);
}

Tensor search(const Tensor& sequence, const Value& wanted, bool out_int32, bool right) {
  constexpr int64_t kTouchesPerSearch = 8;
  const std::pair<Tensor, Tensor> operands = comparable(sequence, wanted);
  const Tensor& lines = operands.first;
  const Tensor& values = operands.second;
  MODELRUN_CHECK(lines.dim() > 0,
                 "torch.searchsorted(): boundaries tensor should have positive dimension, but got 0 dimension");
  const size_t outer = lines.dim() - 1;
  MODELRUN_CHECK(
      outer == 0 || (values.dim() == lines.dim() && values.sizes().slice(0, outer) == lines.sizes().slice(0, outer)),
      "torch.searchsorted(): boundaries tensor should be 1 dimension or the first N-1 dimensions of "
      "boundaries tensor and input value tensor must match, but we got boundaries tensor {} and input "
      "value tensor {}",
      lines.sizes(), values.sizes());
  const int64_t length = lines.size(-1);
  const int64_t values_per_line = std::max<int64_t>(outer == 0 ? values.numel() : values.size(-1), 1);
  const Tensor result = empty(values.sizes(), DType::Int64);
  int64_t* out = result.data<int64_t>();
  dispatch<double, int64_t>(lines.dtype(), [&]<class T>() {
    const T* boundaries = lines.data<const T>();
    const T* in = values.data<const T>();
    parallel_for(values.numel(), grain_for(kTouchesPerSearch), [&](int64_t begin, int64_t end) {
      const auto find = right ? find_insertion_points<4, true, T> : find_insertion_points<4, false, T>;
      for (int64_t line = begin / values_per_line, first = begin; first < end; first = ++line * values_per_line)
        find(boundaries + line * length, length, in + first, out + first,
             std::min(end, (line + 1) * values_per_line) - first);
    });
  });
  return out_int32 ? result.to(DType::Int32) : result;
}

Tensor searchsorted(const Tensor& sequence, const Value& wanted, bool out_int32, bool right, const Value& side,
                    const std::optional<Tensor>& sorter) {
  if (!side.is_none()) {
    MODELRUN_CHECK(side.to_string() == "left" || side.to_string() == "right",
                   "torch.searchsorted(): side can only be 'left' or 'right' but got {}", side.to_string());
    MODELRUN_CHECK(
        !right || side.to_string() == "right",
        "torch.searchsorted(): side and right can't be set to opposites, got side of left while right was True");
    right = side.to_string() == "right";
  }
  if (!sorter) return search(sequence, wanted, out_int32, right);
  MODELRUN_CHECK(
      sorter->sizes() == sequence.sizes() && sorter->dtype() == DType::Int64,
      "torch.searchsorted(): sorter must be a long tensor of the boundaries' sizes {}, but got {} of sizes {}",
      sequence.sizes(), sorter->dtype(), sorter->sizes());
  return search(op<"aten::gather">(sequence, -1, *sorter), wanted, out_int32, right);
}

Tensor bucketize(const Value& self, const Tensor& boundaries, bool out_int32, bool right) {
  MODELRUN_CHECK(boundaries.dim() == 1, "boundaries tensor must be 1 dimension, but got dim({})", boundaries.dim());
  return search(boundaries, self, out_int32, right);
}

Tensor isin(const Value& elements, const Value& members, bool /*assume_unique*/, bool invert) {
  const std::pair<Tensor, Tensor> operands = comparable(elements, members);
  const Tensor set = operands.second.clone();
  Tensor result = empty(operands.first.sizes(), DType::Bool);
  dispatch<double, int64_t>(set.dtype(), [&]<class T>() {
    const std::span<T> sorted = elements_of<T>(set);
    std::ranges::sort(sorted, sorts_before<T>);
    std::ranges::transform(elements_of<const T>(operands.first), result.data<bool>(), [&](T value) {
      return invert != (!std::isnan(value) && std::ranges::binary_search(sorted, value, sorts_before<T>));
    });
  });
  return result;
}

Tensor bincount(const Tensor& self, const std::optional<Tensor>& weights, int64_t least_length) {
  MODELRUN_CHECK(least_length >= 0, "minlength should be >= 0");
  if (self.dim() == 1 && self.numel() == 0) return zeros({least_length}, DType::Int64, self.device());
  MODELRUN_CHECK(self.dim() == 1 && is_integral(self.dtype()) && op<"aten::min">(self).item<int64_t>() >= 0,
                 "bincount only supports 1-d non-negative integral inputs.");
  MODELRUN_CHECK(!weights || weights->sizes() == self.sizes(),
                 "weights should be 1-d and have the same length as input");
  const int64_t length = std::max(least_length, checked_add(op<"aten::max">(self).item<int64_t>(), 1));
  const DType dtype = !weights ? DType::Int64 : weights->dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  Tensor counts = zeros({length}, dtype, self.device());
  Picks::slices(counts, 0, self).write(weights ? weights->to(dtype) : ones({}, dtype, self.device()), Combine::Add);
  return counts;
}

Tensor histc(const Tensor& self, int64_t bins, const Scalar& min, const Scalar& max) {
  MODELRUN_CHECK(bins > 0, "torch.histc: bins must be > 0, but got {}", bins);
  MODELRUN_CHECK(is_floating(self.dtype()) || is_integral(self.dtype()), "histc is not implemented for {}",
                 self.dtype());
  double low = min.to_double();
  double high = max.to_double();
  if (low == high && self.numel() > 0) {
    low = op<"aten::min">(self).item<double>();
    high = op<"aten::max">(self).item<double>();
  }
  if (low == high) {
    low -= 1;
    high += 1;
  }
  MODELRUN_CHECK(std::isfinite(low) && std::isfinite(high), "torch.histc: range of [{}, {}] is not finite", low, high);
  MODELRUN_CHECK(low < high, "torch.histc: max must be larger than min");
  const Tensor counts = zeros({bins}, DType::Int64);
  int64_t* count = counts.data<int64_t>();
  // The precision decides the bin of a value that lies near an edge, so each step rounds as PyTorch's does.
  const Tensor values = self.to(is_floating(self.dtype()) ? self.dtype() : DType::Float64).contiguous();
  dispatch<Half, BFloat16, float, double>(values.dtype(), [&]<class T>() {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto rounded = [](auto number) { return static_cast<Wide>(static_cast<T>(static_cast<Wide>(number))); };
    const Wide left = rounded(low), right = rounded(high), steps = rounded(bins);
    for (const T element : elements_of<const T>(values)) {
      const auto value = static_cast<Wide>(element);
      if (!(value >= left && value <= right)) continue;
      const Wide bin = rounded(rounded(rounded(value - left) * steps) / rounded(right - left));
      ++count[bin < steps ? std::min(static_cast<int64_t>(bin), bins - 1) : bins - 1];
    }
  });
  return counts.to(self.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const char* type : {"Tensor", "Scalar"}) {
    register_op(fmt::format("aten::searchsorted.{0}(Tensor sorted_sequence, {0} self, *, bool out_int32=False, "
                            "bool right=False, str? side=None, Tensor? sorter=None) -> Tensor",
                            type),
                searchsorted);
    register_op(fmt::format("aten::bucketize.{0}({0} self, Tensor boundaries, *, bool out_int32=False, "
                            "bool right=False) -> Tensor",
                            type),
                bucketize);
  }
  for (const char* opening :
       {"Tensor_Tensor(Tensor elements, Tensor test_elements", "Tensor_Scalar(Tensor elements, Scalar test_element",
        "Scalar_Tensor(Scalar element, Tensor test_elements"}) {
    register_op(fmt::format("aten::isin.{}, *, bool assume_unique=False, bool invert=False) -> Tensor", opening), isin);
  }
  register_op("aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount, kAnyDevice);
  register_op("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", histc);
}

}  // namespace modelrun
