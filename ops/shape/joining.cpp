// Operators that make one tensor of several.

#include "backends/backend.h"
#include "backends/elementwise.h"
#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/shape/views.h"
#include "ops/support/derived_forms.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

/// cat() passes over a vector with no elements, whatever the rank of the others. It still counts for the dtype.
bool is_placeholder(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

/// The promoted dtype, the common device, and the memory format if all agree on one.
TensorOptions common_options(const TensorList& tensors, std::string_view operation) {
  MODELRUN_CHECK(!tensors.empty(), "{} expects a non-empty TensorList", operation);
  TensorOptions options{tensors[0].dtype(), tensors[0].device(), suggested_format(tensors[0])};
  for (const Tensor& tensor : tensors) {
    check_on_device_of(tensors[0], tensor);
    options.dtype = promote_types(*options.dtype, tensor.dtype());
    if (suggested_format(tensor) != options.format) options.format = MemoryFormat::Contiguous;
  }
  return options;
}

Tensor cat(const TensorList& tensors, int64_t dim) {
  const TensorOptions options = common_options(tensors, "cat");
  for (size_t number = 0; number < tensors.size(); ++number) {
    MODELRUN_CHECK(tensors[number].dim() > 0, "zero-dimensional tensor (at position {}) cannot be concatenated",
                   number);
  }
  const auto first = std::ranges::find_if_not(tensors, is_placeholder);
  if (first == tensors.end()) return options.allocate({0});
  dim = wrap_dim(dim, first->dim());
  Shape sizes = first->sizes();
  sizes[dim] = 0;
  for (size_t number = 0; number < tensors.size(); ++number) {
    const Tensor& tensor = tensors[number];
    if (is_placeholder(tensor)) continue;
    MODELRUN_CHECK(tensor.dim() == first->dim(), "Tensors must have same number of dimensions: got {} and {}",
                   first->dim(), tensor.dim());
    for (int64_t other = 0; other < tensor.dim(); ++other) {
      MODELRUN_CHECK(other == dim || tensor.sizes()[other] == sizes[other],
                     "Sizes of tensors must match except in dimension {}. Expected size {} but got size {} for tensor "
                     "number {} in the list.",
                     dim, sizes[other], tensor.size(other), number);
    }
    sizes[dim] = checked_add(sizes[dim], tensor.size(dim));
  }
  Tensor result = options.allocate(sizes);
  const bool is_recorded = std::ranges::any_of(tensors, [](const Tensor& part) { return autograd::is_recorded(part); });
  if (!is_recorded && backend_for(result.device()).elementwise().concatenate(tensors, dim, result)) return result;
  int64_t start = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    result.narrow(dim, start, tensor.size(dim)).copy_(tensor);
    start += tensor.size(dim);
  }
  return result;
}

Tensor stack(TensorList tensors, int64_t dim) {
  MODELRUN_CHECK(!tensors.empty(), "stack expects a non-empty TensorList");
  const Shape sizes = tensors[0].sizes();
  for (size_t number = 0; number < tensors.size(); ++number) {
    MODELRUN_CHECK(tensors[number].sizes() == sizes,
                   "stack expects each tensor to be equal size, but got {} at entry 0 and {} at entry {}", sizes,
                   tensors[number].sizes(), number);
    tensors[number] = tensors[number].unsqueeze(dim);
  }
  return cat(tensors, dim);
}

Tensor cat_at_least(TensorList tensors, int64_t rank, int64_t dim) {
  for (Tensor& tensor : tensors) tensor = at_least(tensor, rank);
  return cat(tensors, dim);
}

Tensor vstack(TensorList tensors) { return cat_at_least(std::move(tensors), 2, 0); }

Tensor dstack(TensorList tensors) { return cat_at_least(std::move(tensors), 3, 2); }

Tensor hstack(TensorList tensors) {
  const int64_t dim = !tensors.empty() && tensors[0].dim() > 1 ? 1 : 0;
  return cat_at_least(std::move(tensors), 1, dim);
}

Tensor column_stack(TensorList tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.dim() <= 1) tensor = tensor.reshape({tensor.numel(), 1});
  }
  return cat(tensors, 1);
}

Tensor block_diag(TensorList tensors) {
  if (tensors.empty()) return TensorOptions().allocate({1, 0});
  Shape sizes{0, 0};
  for (Tensor& tensor : tensors) {
    MODELRUN_CHECK(tensor.dim() <= 2, "torch.block_diag: Input tensors must have 2 or fewer dimensions, but one has {}",
                   tensor.dim());
    tensor = at_least(tensor, 2);
    sizes = {checked_add(sizes[0], tensor.size(0)), checked_add(sizes[1], tensor.size(1))};
  }
  Tensor result = common_options(tensors, "block_diag").allocate(sizes).fill_(0);
  int64_t row = 0;
  int64_t column = 0;
  for (const Tensor& tensor : tensors) {
    result.narrow(0, row, tensor.size(0)).narrow(1, column, tensor.size(1)).copy_(tensor);
    row += tensor.size(0);
    column += tensor.size(1);
  }
  return result;
}

Tensor cartesian_prod(TensorList tensors) {
  for (const Tensor& tensor : tensors) {
    MODELRUN_CHECK(tensor.dim() == 1, "Expect a 1D vector, but got shape {}", tensor.sizes());
  }
  if (tensors.size() == 1) return tensors[0];
  const Value grids = invoke<"aten::meshgrid">(tensors);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = grids.items()[i].to_tensor();
  const Shape sizes{tensors[0].numel(), std::ssize(tensors)};
  return stack(std::move(tensors), -1).reshape(sizes);
}

Tensor combinations(const Tensor& self, int64_t length, bool may_repeat) {
  MODELRUN_CHECK(self.dim() == 1, "Expect a 1D vector, but got shape {}", self.sizes());
  MODELRUN_CHECK(length >= 0 && length <= int64_t{kMaxRank}, "Expect a length from 0 to {}, but got {}", kMaxRank,
                 length);
  if (length == 0) return empty({0}, self.dtype(), self.device());
  const Tensor places = positions_up_to(self.numel(), self.device());
  Tensor chosen = places.unsqueeze(1);
  // Each row is continued with every place that may follow its last.
  while (chosen.size(1) < length) {
    const Tensor last = chosen.narrow(1, chosen.size(1) - 1, 1);
    const TensorList pairs =
        nonzero_coordinates(may_repeat ? op<"aten::le.Tensor">(last, places) : op<"aten::lt.Tensor">(last, places));
    chosen = cat({Picks::slices(chosen, 0, pairs[0]).read(), pairs[1].unsqueeze(1)}, 1);
  }
  return Picks::slices(self, 0, chosen).read();
}

Tensor diff(const Tensor& self, int64_t order, int64_t dim, const Value& before, const Value& after) {
  MODELRUN_CHECK(self.dim() > 0, "diff expects input to be at least one-dimensional");
  MODELRUN_CHECK(order >= 0, "order must be non-negative but got {}", order);
  TensorList parts{self};
  if (!before.is_none()) parts.insert(parts.begin(), before.to_tensor());
  if (!after.is_none()) parts.push_back(after.to_tensor());
  Tensor result = parts.size() > 1 && order > 0 ? cat(parts, dim) : self;
  for (int64_t step = 0; step < order && result.size(dim) > 0; ++step) {
    const Tensor later = slice_view(result, dim, 1, std::nullopt);
    const Tensor earlier = slice_view(result, dim, 0, -1);
    result =
        result.dtype() == DType::Bool ? op<"aten::ne.Tensor">(later, earlier) : op<"aten::sub.Tensor">(later, earlier);
  }
  return result.is_same(self) ? self.clone() : result;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const char* name : {"cat", "concat", "concatenate"}) {
    register_op(fmt::format("aten::{}(Tensor[] tensors, int dim=0) -> Tensor", name), cat, kAnyDevice);
  }
  register_op("aten::stack(Tensor[] tensors, int dim=0) -> Tensor", stack, kAnyDevice);
  register_op("aten::hstack(Tensor[] tensors) -> Tensor", hstack, kAnyDevice);
  register_op("aten::vstack(Tensor[] tensors) -> Tensor", vstack, kAnyDevice);
  register_op("aten::row_stack(Tensor[] tensors) -> Tensor", vstack, kAnyDevice);
  register_op("aten::dstack(Tensor[] tensors) -> Tensor", dstack, kAnyDevice);
  register_op("aten::column_stack(Tensor[] tensors) -> Tensor", column_stack, kAnyDevice);
  register_op("aten::block_diag(Tensor[] tensors) -> Tensor", block_diag, kAnyDevice);
  register_op("aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor", diff,
              kAnyDevice);
  register_op("aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor", combinations,
              kAnyDevice);
  register_op("aten::cartesian_prod(Tensor[] tensors) -> Tensor", cartesian_prod, kUnmarkedView);
}

}  // namespace modelrun
