#include "core/tensor/overlap.h"

#include <functional>

#include "core/base/check.h"
#include "core/tensor/layout.h"

namespace modelrun {
namespace {

const std::byte* end_of(const Tensor& tensor) {
  const int64_t extent = tensor.is_contiguous() ? tensor.numel() : storage_extent(tensor.sizes(), tensor.strides());
  return tensor.raw_data() + extent * tensor.element_size();
}

bool have_same_layout(const Tensor& a, const Tensor& b) {
  if (a.element_size() != b.element_size() || a.numel() != b.numel()) return false;
  if (a.is_contiguous() && b.is_contiguous()) return true;
  return a.sizes() == b.sizes() && a.strides() == b.strides();
}

}  // namespace

// By address, because two storages may borrow the same memory.
Overlap overlap_between(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.device() != b.device()) return Overlap::None;
  if (a.raw_data() == b.raw_data() && have_same_layout(a, b)) return Overlap::Exact;
  const std::less<const std::byte*> before;
  return before(a.raw_data(), end_of(b)) && before(b.raw_data(), end_of(a)) ? Overlap::Partial : Overlap::None;
}

void check_no_internal_overlap(const Tensor& target) {
  if (target.is_contiguous() || target.numel() == 0) return;
  for (size_t dim = 0; dim < target.sizes().size(); ++dim) {
    MODELRUN_CHECK(target.sizes()[dim] <= 1 || target.strides()[dim] != 0,
                   "unsupported operation: more than one element of the written-to tensor refers to a single memory "
                   "location. Please clone() the tensor before performing the operation.");
  }
}

}  // namespace modelrun
