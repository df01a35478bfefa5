// Operators that drop repeated elements or slices. As in PyTorch, a NaN equals nothing.

#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/host_numbers.h"

namespace modelrun {
namespace {

/// The distinct values, which of them each input is, and how often each occurs.
using Groups = std::tuple<Tensor, Tensor, Tensor>;

/// Merges equal neighbours along the first dimension. An inverse that is not wanted may be undefined.
Groups group_runs(const Tensor& items, bool wants_inverse = true) {
  const int64_t count = items.size(0);
  const Device device = items.device();
  if (count == 0) return {items.clone(), empty({0}, DType::Int64, device), empty({0}, DType::Int64, device)};
  Tensor differs = op<"aten::ne.Tensor">(items.narrow(0, 1, count - 1), items.narrow(0, 0, count - 1));
  if (items.dim() > 1) differs = op<"aten::any.dim">(differs.reshape({count - 1, items.numel() / count}), 1);
  const Tensor is_edge = ones({count + 1}, DType::Bool, device);
  is_edge.narrow(0, 1, count - 1).copy_(differs);
  const Tensor edges = nonzero_positions(is_edge);
  const Tensor starts = edges.narrow(0, 0, edges.numel() - 1);
  return {Picks::slices(items, 0, starts).read(),
          wants_inverse ? op<"aten::sub.Scalar">(op<"aten::cumsum">(is_edge.narrow(0, 0, count), 0), 1) : Tensor(),
          op<"aten::sub.Tensor">(edges.narrow(0, 1, starts.numel()), starts)};
}

/// Merges all equal items, given the order that sorts them.
Groups group_sorted(const Tensor& items, const Tensor& order, bool wants_inverse = true) {
  const auto [values, sorted_inverse, counts] = group_runs(Picks::slices(items, 0, order).read(), wants_inverse);
  if (!wants_inverse) return {values, Tensor(), counts};
  const Tensor inverse = empty_like(sorted_inverse);
  Picks::slices(inverse, 0, order).write(sorted_inverse);
  return {values, inverse, counts};
}

Tensor lexicographic_order(const Tensor& items) {
  const Tensor rows = widened_on_host(items);
  const Tensor order = positions_up_to(items.size(0), Device());
  const int64_t width = items.numel() / std::max<int64_t>(items.size(0), 1);
  dispatch<double, int64_t>(rows.dtype(), [&]<class T>() {
    const std::span<const T> values = elements_of<const T>(rows);
    std::ranges::sort(elements_of<int64_t>(order), [&](int64_t a, int64_t b) {
      return std::ranges::lexicographical_compare(values.subspan(a * width, width), values.subspan(b * width, width),
                                                  sorts_before<T>);
    });
  });
  return order.to(items.device());
}

Groups unique_elements(const Tensor& self, bool only_neighbours, bool wants_inverse, bool wants_counts) {
  const Tensor items = self.reshape({self.numel()});
  const auto [values, inverse, counts] =
      only_neighbours ? group_runs(items, wants_inverse)
                      : group_sorted(items, op<"aten::argsort.stable">(items, true), wants_inverse);
  const auto nothing = [&] { return empty({0}, DType::Int64, self.device()); };
  return {values, wants_inverse ? inverse.reshape(self.sizes()) : nothing(), wants_counts ? counts : nothing()};
}

/// These give all three results, asked for or not.
Groups unique_slices(const Tensor& self, int64_t dim, bool only_neighbours) {
  MODELRUN_CHECK(std::ranges::count(self.sizes(), 0) == (self.size(dim) == 0 ? 1 : 0),
                 "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
  const Tensor items = move_dim(self, dim, 0);
  const auto [values, inverse, counts] =
      only_neighbours ? group_runs(items) : group_sorted(items, lexicographic_order(items));
  return {move_dim(values, 0, dim), inverse, counts};
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  const auto add = [](std::string_view opening, const Kernel& kernel) {
    register_op(fmt::format("aten::{} -> (Tensor, Tensor, Tensor)", opening), kernel, kAnyDevice);
  };
  register_op(
      "aten::_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
      [](const Tensor& self, bool /*sorted*/, bool wants_inverse) {
        const Groups groups = unique_elements(self, false, wants_inverse, false);
        return std::tuple(std::get<0>(groups), std::get<1>(groups));
      },
      kAnyDevice);
  add("_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False)",
      [](const Tensor& self, bool /*sorted*/, bool wants_inverse, bool wants_counts) {
        return unique_elements(self, false, wants_inverse, wants_counts);
      });
  add("unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? dim=None)",
      [](const Tensor& self, bool wants_inverse, bool wants_counts, std::optional<int64_t> dim) {
        if (dim && (*dim != 0 || self.dim() != 1)) return unique_slices(self, *dim, true);
        return unique_elements(self, true, wants_inverse, wants_counts);
      });
  add("unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool return_counts=False)",
      [](const Tensor& self, int64_t dim, bool /*sorted*/, bool /*wants_inverse*/, bool /*wants_counts*/) {
        return unique_slices(self, dim, false);
      });
  add("unique_dim_consecutive(Tensor self, int dim, bool return_inverse=False, bool return_counts=False)",
      [](const Tensor& self, int64_t dim, bool /*wants_inverse*/, bool /*wants_counts*/) {
        return unique_slices(self, dim, true);
      });
}

}  // namespace modelrun
