// Operators that order elements, or pick one by its rank.

#include <cmath>
#include <numeric>

#include "backends/backend.h"
#include "backends/parallel_for.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/host_numbers.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

using ValuesAndIndices = std::tuple<Tensor, Tensor>;

int64_t length_along(const Tensor& self, int64_t dim) { return self.dim() == 0 ? 1 : self.size(dim); }

/// For each line along `dim`, the positions of its first `count` elements in sorted order. At least a vector.
Tensor order_along(const Tensor& self, int64_t dim, int64_t count, bool descending, Selection selection) {
  MODELRUN_CHECK(!is_complex(self.dtype()), "complex numbers have no order");
  const Tensor lines = move_dim(at_least(self, 1), dim, -1).contiguous();
  Shape sizes = lines.sizes();
  sizes.back() = count;
  const Tensor order = empty(sizes, DType::Int64, self.device());
  if (order.numel() > 0) {
    backend_for(self.device())
        .indexing()
        .argsort(order.reshape({-1, count}), lines.reshape({-1, lines.size(-1)}), descending, selection);
  }
  return move_dim(order, -1, dim);
}

Tensor sorted_order(const Tensor& self, int64_t dim, bool descending = false, bool stable = true) {
  // PyTorch gives a long vector of integers to a radix sort, which is stable whether or not that was asked for.
  constexpr int64_t kRadixSortFrom = 32768;
  stable |= self.dim() == 1 && is_integral(self.dtype()) && !descending && self.numel() >= kRadixSortFrom;
  return order_along(self, dim, length_along(self, dim), descending, stable ? Selection::AllStable : Selection::All);
}

Tensor values_at(const Tensor& self, int64_t dim, const Tensor& positions) {
  return Picks::elements(at_least(self, 1), dim, positions).read();
}

/// With self's sizes, and its order of strides.
Tensor laid_out_like(const Tensor& self, const Tensor& result) {
  if (result.sizes() == self.sizes() && result.strides() == self.strides()) return result;
  return empty_like(self, result.dtype()).copy_(result.reshape(self.sizes()));
}

ValuesAndIndices sort(const Tensor& self, std::optional<bool> stable, int64_t dim, bool descending) {
  dim = wrap_dim(dim, self.dim());
  const Tensor order = sorted_order(self, dim, descending, stable.value_or(false));
  return {laid_out_like(self, values_at(self, dim, order)), laid_out_like(self, order)};
}

Tensor argsort(const Tensor& self, bool stable, int64_t dim, bool descending) {
  return laid_out_like(self, sorted_order(self, wrap_dim(dim, self.dim()), descending, stable));
}

ValuesAndIndices topk(const Tensor& self, int64_t k, int64_t dim, bool largest, bool sorted) {
  dim = wrap_dim(dim, self.dim());
  MODELRUN_CHECK(k >= 0 && k <= length_along(self, dim), "selected index k out of range");
  if (self.dim() == 0) return sort(self, true, 0, false);
  const Tensor order =
      order_along(self, dim, k, largest, sorted ? Selection::Top : Selection::TopUnsorted).contiguous();
  return {values_at(self, dim, order), order};
}

int64_t reduced_dim(const Tensor& self, int64_t dim, std::string_view operation) {
  dim = wrap_dim(dim, self.dim());
  MODELRUN_CHECK(length_along(self, dim) > 0, "{}(): Expected reduction dim {} to have non-zero size.", operation, dim);
  return dim;
}

/// The result of a reduction that chose one position along `dim`.
ValuesAndIndices chosen(const Tensor& self, int64_t dim, const Tensor& positions, bool keepdim) {
  const Tensor values = values_at(self, dim, positions);
  const Tensor indices = contiguous_copy(positions);
  if (keepdim && self.dim() > 0) return {values, indices};
  return {values.squeeze(dim), indices.squeeze(dim)};
}

/// How many elements of each line are not NaN.
Tensor count_numbers(const Tensor& lines, int64_t dim) {
  return op<"aten::sum.dim_IntList">(op<"aten::eq.Tensor">(lines, lines), Shape{dim}, true);
}

/// The lower of two middle elements. Unless NaNs are ignored, a line that has any gives its first.
template <bool IgnoresNan>
ValuesAndIndices median_along(const Tensor& self, int64_t dim, bool keepdim) {
  dim = reduced_dim(self, dim, "median");
  const Tensor order = sorted_order(self, dim);
  const int64_t length = order.size(dim);
  const int64_t middle = (length - 1) / 2;
  const Tensor numbers = count_numbers(at_least(self, 1), dim);
  const Tensor rank =
      IgnoresNan ? op<"aten::where.ScalarSelf">(op<"aten::eq.Scalar">(numbers, 0), middle,
                                                op<"aten::floor_divide.Scalar">(op<"aten::sub.Scalar">(numbers, 1), 2))
                 : op<"aten::where.ScalarSelf">(op<"aten::eq.Scalar">(numbers, length), middle, numbers);
  return chosen(self, dim, values_at(order, dim, rank), keepdim);
}

template <bool IgnoresNan>
Tensor median(const Tensor& self) {
  if (self.numel() == 0) return full({}, NAN, DType::Float32, self.device()).to(self.dtype());
  return std::get<0>(median_along<IgnoresNan>(self.reshape({self.numel()}), 0, false));
}

/// A line's elements, each with its position.
template <class T>
using Entries = CachedVector<std::pair<T, int64_t>>;

/// Lets `choose(entries)` pick a position in each line along `dim`, on the host.
template <class Choose>
ValuesAndIndices choose_in_lines(const Tensor& self, int64_t dim, bool keepdim, const Choose& choose) {
  const Tensor lines = widened_on_host(move_dim(at_least(self, 1), dim, -1));
  Shape sizes = lines.sizes();
  const int64_t length = std::exchange(sizes.back(), 1);
  const Tensor positions = empty(sizes, DType::Int64);
  dispatch<double, int64_t>(lines.dtype(), [&]<class T>() {
    auto* const chosen_positions = positions.data<int64_t>();
    parallel_for(positions.numel(), grain_for(8 * length), [&](int64_t begin, int64_t end) {
      const T* value = lines.data<const T>() + begin * length;
      Entries<T> entries(length);
      for (int64_t line = begin; line < end; ++line) {
        for (int64_t i = 0; i < length; ++i) entries[i] = {*value++, i};
        chosen_positions[line] = choose(entries);
      }
    });
  });
  return chosen(self, dim, move_dim(positions, -1, dim), keepdim);
}

constexpr auto kByValue = [](const auto& a, const auto& b) { return sorts_before(a.first, b.first); };

/// Hoare's selection with the median of three as pivot. Which of several equal elements it finds depends on just
/// this order of exchanges, which is the textbook's and PyTorch's.
template <class T>
int64_t position_of_rank(Entries<T>& entries, int64_t rank) {
  const auto order = [&](int64_t first, int64_t second) {
    if (kByValue(entries[second], entries[first])) std::swap(entries[first], entries[second]);
  };
  int64_t low = 0;
  int64_t high = std::ssize(entries) - 1;
  while (high - low > 1) {
    check_interrupt();
    std::swap(entries[std::midpoint(low, high)], entries[low + 1]);
    order(low + 1, high);
    order(low, high);
    order(low + 1, low);
    int64_t up = low + 1;
    int64_t down = high;
    while (true) {
      while (kByValue(entries[++up], entries[low])) continue;
      while (kByValue(entries[low], entries[--down])) continue;
      if (down < up) break;
      std::swap(entries[up], entries[down]);
    }
    std::swap(entries[low], entries[down]);
    if (down <= rank) low = up;
    if (down >= rank) high = down - 1;
  }
  if (high - low == 1) order(low, high);
  return entries[rank].second;
}

ValuesAndIndices kthvalue(const Tensor& self, int64_t k, int64_t dim, bool keepdim) {
  dim = reduced_dim(self, dim, "kthvalue");
  MODELRUN_CHECK(k >= 1 && k <= length_along(self, dim), "kthvalue(): selected number k out of range for dimension {}",
                 dim);
  return choose_in_lines(self, dim, keepdim, [k](auto& entries) { return position_of_rank(entries, k - 1); });
}

/// Where the least of the most frequent values is. The sort is PyTorch's, so it is the same one of its copies.
template <class T>
int64_t position_of_mode(Entries<T>& entries) {
  std::sort(entries.begin(), entries.end(), kByValue);
  int64_t position = 0;
  for (size_t i = 0, run = 1, longest = 0; i < entries.size(); ++i, ++run) {
    if (i + 1 < entries.size() && entries[i].first == entries[i + 1].first) continue;
    if (run > longest) position = entries[i].second;
    longest = std::max(longest, std::exchange(run, 0));
  }
  return position;
}

ValuesAndIndices mode(const Tensor& self, int64_t dim, bool keepdim) {
  return choose_in_lines(self, reduced_dim(self, dim, "mode"), keepdim,
                         [](auto& entries) { return position_of_mode(entries); });
}

/// The values at fractional `ranks` of each sorted line.
Tensor interpolate_ranks(const Tensor& sorted, const Tensor& ranks, std::string_view method) {
  const auto at = [&](const Tensor& whole) { return op<"aten::gather">(sorted, -1, whole.to(DType::Int64)); };
  if (method == "nearest") return at(op<"aten::round">(ranks));
  const Tensor below = op<"aten::floor">(ranks);
  const Tensor above = op<"aten::ceil">(ranks);
  if (method == "lower") return at(below);
  if (method == "higher") return at(above);
  if (method == "midpoint") return op<"aten::lerp.Scalar">(at(below), at(above), 0.5);
  MODELRUN_CHECK(method == "linear",
                 "quantile() interpolation must be one of linear, lower, higher, midpoint or nearest, but got {}",
                 method);
  return op<"aten::lerp.Tensor">(at(below), at(above), op<"aten::sub.Tensor">(ranks, below));
}

template <bool IgnoresNan>
Tensor quantile(const Tensor& self, const Value& fractions, std::optional<int64_t> along, bool keepdim,
                std::string_view method) {
  MODELRUN_CHECK(self.numel() > 0, "quantile() input tensor must be non-empty");
  MODELRUN_CHECK(self.dtype() == DType::Float32 || self.dtype() == DType::Float64,
                 "quantile() input tensor must be either float or double dtype");
  const Tensor q = fractions.is_tensor() ? matching_source(self, fractions.to_tensor(), "quantile")
                                         : full({}, fractions.to_double(), self.dtype(), self.device());
  MODELRUN_CHECK(q.dim() <= 1, "quantile() q must be a scalar or 1D tensor");
  MODELRUN_CHECK(op<"aten::all">(op<"aten::eq.Tensor">(q, op<"aten::clamp">(q, 0, 1))).item<bool>(),
                 "quantile() q values must be in the range [0, 1]");
  const int64_t dim = wrap_dim(along.value_or(0), self.dim());
  const Tensor lines = along ? move_dim(at_least(self, 1), dim, -1) : self.reshape({self.numel()});
  // Through the operator, so that it is recorded.
  const Tensor sorted = invoke<"aten::sort.stable">(lines, true, -1, false).items()[0].to_tensor();
  const int64_t last = sorted.size(-1) - 1;
  const Tensor last_number = op<"aten::sub.Scalar">(count_numbers(sorted, -1), 1);
  Tensor ranks = op<"aten::mul.Tensor">(at_least(q, 1), op<"aten::clamp_min">(last_number, 0));
  // NaNs sort last, so the last rank finds one.
  if (!IgnoresNan) ranks = op<"aten::where.ScalarSelf">(op<"aten::lt.Scalar">(last_number, last), last, ranks);

  Shape sizes = along ? self.sizes() : Shape::filled(keepdim ? self.dim() : 0, 1);
  if (along && self.dim() > 0) {
    sizes.erase_at(dim);
    if (keepdim) sizes.insert_at(dim, 1);
  }
  if (q.dim() == 1) sizes.insert_at(0, q.numel());
  return move_dim(interpolate_ranks(sorted, ranks, method), -1, 0).contiguous().reshape(sizes);
}

template <bool IgnoresNan>
void register_statistics(std::string_view prefix) {
  register_op(fmt::format("aten::{}median(Tensor self) -> Tensor", prefix), median<IgnoresNan>, kAnyDevice);
  register_op(
      fmt::format("aten::{}median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
                  prefix),
      median_along<IgnoresNan>, kAnyDevice);
  for (const char* opening : {"(Tensor self, Tensor q", ".scalar(Tensor self, float q"}) {
    register_op(fmt::format("aten::{}quantile{}, int? dim=None, bool keepdim=False, *, str interpolation=\"linear\") "
                            "-> Tensor",
                            prefix, opening),
                quantile<IgnoresNan>, kAnyDevice);
  }
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)",
      [](const Tensor& self, int64_t dim, bool descending) { return sort(self, false, dim, descending); }, kAnyDevice);
  register_op(
      "aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
      "(Tensor values, Tensor indices)",
      sort, kAnyDevice);
  register_op(
      "aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
      [](const Tensor& self, int64_t dim, bool descending) { return argsort(self, false, dim, descending); },
      kAnyDevice);
  register_op("aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor", argsort,
              kAnyDevice);
  register_op(
      "aten::msort(Tensor self) -> Tensor", +[](const Tensor& self) { return std::get<0>(sort(self, true, 0, false)); },
      kAnyDevice);
  register_op(
      "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> "
      "(Tensor values, Tensor indices)",
      topk, kAnyDevice);
  register_op(
      "aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
      kthvalue);
  register_op("aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)", mode);
  register_statistics<false>("");
  register_statistics<true>("nan");
}

}  // namespace modelrun
