// Python's rules for `tensor[...]`, and the check behind an accessor.

#include <modelrun/typed/accessor.h>
#include <modelrun/typed/subscripts.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

using Kind = Index::Kind;

bool is_mask(const Tensor& tensor) { return tensor.dtype() == DType::Bool || tensor.dtype() == DType::UInt8; }

/// A tensor with no dimensions indexes as the int or bool that it holds.
Index simplified(const Index& index) {
  if (index.kind() != Kind::Tensor) return index;
  const Tensor& tensor = index.tensor();
  MODELRUN_CHECK(tensor.defined(), "an index must not be an undefined tensor");
  if (tensor.dim() > 0) return index;
  if (is_mask(tensor)) return tensor.item<bool>();
  return is_integral(tensor.dtype()) ? Index(tensor.item<int64_t>()) : index;
}

int64_t dims_taken(const Index& index) {
  if (index.kind() == Kind::Tensor) return is_mask(index.tensor()) ? index.tensor().dim() : 1;
  return index.kind() == Kind::Position || index.kind() == Kind::Slice ? 1 : 0;
}

/// What is left once the ints, slices and new axes are applied.
struct Subscripted {
  Tensor view;
  /// For aten::index. Empty if the view is the whole answer.
  ValueList tensors;
};

Subscripted apply_views(const Tensor& tensor, std::span<const Index> given) {
  MODELRUN_CHECK(tensor.defined(), "an undefined tensor cannot be indexed");
  CachedVector<Index> indices;
  int64_t spare_dims = tensor.dim();
  for (const Index& index : given) spare_dims -= dims_taken(indices.emplace_back(simplified(index)));
  MODELRUN_CHECK(spare_dims >= 0, "too many indices for tensor of dimension {}", tensor.dim());
  MODELRUN_CHECK(std::ranges::count(indices, Kind::Ellipsis, &Index::kind) <= 1,
                 "an index can only have a single ellipsis");

  Subscripted result{tensor, {}};
  int64_t dim = 0;
  int64_t dims_listed = 0;
  const auto list = [&](const Tensor& index, int64_t dims) {
    result.tensors.resize(result.tensors.size() + dim - dims_listed);
    result.tensors.emplace_back(index);
    dims_listed = dim += dims;
  };
  for (const Index& index : indices) {
    switch (index.kind()) {
      case Kind::Position:
        result.view = result.view.select(dim, index.position());
        break;
      case Kind::Slice:
        result.view =
            op<"aten::slice.Tensor">(result.view, dim++, index.slice().start, index.slice().stop, index.slice().step);
        break;
      case Kind::Bool:
        result.view = result.view.unsqueeze(dim);
        list(zeros({index.position()}, DType::Int64), 1);
        break;
      case Kind::Tensor:
        list(index.tensor(), dims_taken(index));
        break;
      case Kind::NewAxis:
        result.view = result.view.unsqueeze(dim++);
        break;
      case Kind::Ellipsis:
        dim += spare_dims;
        break;
    }
  }
  return result;
}

}  // namespace

Tensor get_item(const Tensor& tensor, std::span<const Index> indices) {
  auto [view, tensors] = apply_views(tensor, indices);
  if (!tensors.empty()) return op<"aten::index.Tensor">(view, Value::list(std::move(tensors)));
  return view.is_same(tensor) ? view.as_strided(view.sizes(), view.strides()) : view;
}

void set_item(const Tensor& tensor, std::span<const Index> indices, const Tensor& value) {
  MODELRUN_CHECK(value.defined(), "an undefined tensor cannot be assigned to elements");
  auto [view, tensors] = apply_views(tensor, indices);
  Tensor source = value;
  while (source.dim() > 0 && source.size(0) == 1) source = source.select(0, 0);
  if (tensors.empty()) {
    view.copy_(source);
  } else {
    op<"aten::index_put_">(view, Value::list(std::move(tensors)), source.dim() == 0 ? source.to(view.dtype()) : source);
  }
}

void set_item(const Tensor& tensor, std::span<const Index> indices, const Scalar& value) {
  auto [view, tensors] = apply_views(tensor, indices);
  if (tensors.empty()) {
    view.fill_(value);
  } else {
    op<"aten::index_put_">(view, Value::list(std::move(tensors)), full({}, value, view.dtype()));
  }
}

void detail::check_accessible(const Tensor& tensor, size_t rank) {
  MODELRUN_CHECK(tensor.sizes().size() == rank, "TensorAccessor expected {} dims but tensor has {}", rank,
                 tensor.dim());
  MODELRUN_CHECK(tensor.device().is_cpu(), "an accessor needs a tensor on the CPU, not on {}", tensor.device());
}

}  // namespace modelrun
