// Highway's quicksort for one type of key. Its library has it for all types, orders and targets, in 7 MB.

#include "backends/cpu/indexing/sort_keys.h"

#define VQSORT_ONLY_STATIC 1
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/indexing/sort_keys.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/contrib/sort/vqsort-inl.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

void target_sort(std::span<uint64_t> keys) {
  hwy::HWY_NAMESPACE::VQSortStatic(keys.data(), keys.size(), hwy::SortAscending());
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_sort);

void sort_keys(std::span<uint64_t> keys) { HWY_DYNAMIC_DISPATCH(target_sort)(keys); }

}  // namespace modelrun::cpu
#endif
