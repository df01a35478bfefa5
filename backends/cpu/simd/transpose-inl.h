// For use in Highway code, included after <hwy/highway.h>.

#if defined(MODELRUN_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_TRANSPOSE_INL_H
#undef MODELRUN_TRANSPOSE_INL_H
#else
#define MODELRUN_TRANSPOSE_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Transposes N vectors of N lanes, by interleaving the first half of them with the second, log2(N) times over.
template <class Tag>
HWY_INLINE void transpose_vectors(Tag tag, hn::Vec<Tag>* lines) {
  constexpr int64_t kSide = hn::MaxLanes(Tag());
  if constexpr (kSide > 1) {
#pragma GCC unroll 4
    for (int64_t done = 1; done < kSide; done *= 2) {
      hn::Vec<Tag> mixed[kSide];
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSide / 2; ++i) {
        mixed[2 * i] = hn::InterleaveWholeLower(tag, lines[i], lines[i + kSide / 2]);
        mixed[2 * i + 1] = hn::InterleaveWholeUpper(tag, lines[i], lines[i + kSide / 2]);
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) lines[i] = mixed[i];
    }
  }
}

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
