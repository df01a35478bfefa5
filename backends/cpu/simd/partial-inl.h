// Vectors that may reach the end of a row. Highway includes this once for each instruction set.
#if defined(MODELRUN_PARTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_PARTIAL_INL_H
#undef MODELRUN_PARTIAL_INL_H
#else
#define MODELRUN_PARTIAL_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// These touch no more than `available` numbers, which may be none. A masked access takes many times as long as a plain
// one on some processors, so whole vectors avoid it.

/// The other lanes are zero.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_up_to(Tag tag, const hn::TFromD<Tag>* from, int64_t available) {
  if (HWY_LIKELY(available >= int64_t{hn::MaxLanes(Tag())})) return hn::LoadU(tag, from);
  return hn::LoadN(tag, from, std::max<int64_t>(available, 0));
}

template <class Tag>
HWY_INLINE void store_up_to(hn::Vec<Tag> vector, Tag tag, hn::TFromD<Tag>* to, int64_t available) {
  if (HWY_LIKELY(available >= int64_t{hn::MaxLanes(Tag())})) return hn::StoreU(vector, tag, to);
  hn::StoreN(vector, tag, to, std::max<int64_t>(available, 0));
}

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
