// Highway's quicksort for two types of key. Its library has it for all types, orders and targets, in 7 MB.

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

template <class Key>
void target_sort(std::span<Key> keys) {
  hwy::HWY_NAMESPACE::VQSortStatic(keys.data(), keys.size(), hwy::SortAscending());
}

void target_sort_narrow(std::span<uint64_t> keys) { target_sort(keys); }
void target_sort_wide(std::span<hwy::uint128_t> keys) { target_sort(keys); }

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_sort_narrow);
HWY_EXPORT(target_sort_wide);

void sort_keys(std::span<uint64_t> keys) { HWY_DYNAMIC_DISPATCH(target_sort_narrow)(keys); }
void sort_keys(std::span<hwy::uint128_t> keys) { HWY_DYNAMIC_DISPATCH(target_sort_wide)(keys); }

}  // namespace modelrun::cpu
#endif
