#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

namespace modelrun::gpu {

// Each is defined in kernels/.
struct ApplyEpilogue;
struct AttendOne;
struct AttendTiles;
struct Convolve;
struct ListRises;
struct MakeSortKeys;
struct MaskToBias;
struct MergeAttention;
struct MultiplyFewRows;
struct Sequence;
struct SoftmaxRows;
struct Transfer;
struct Unfold;
template <class V>
struct Map;
template <class V>
struct NormalizeRows;
template <class V>
struct Pool;
template <class V>
struct Progression;
template <class V>
struct Reduce;
template <class V>
struct Resize;
template <class V>
struct Scan;

template <class... Kernels>
struct KernelList {
  template <class Kernel>
  static consteval size_t place_of() {
    static_assert((std::is_same_v<Kernel, Kernels> || ...), "add the kernel to AllKernels");
    size_t place = 0;
    for (const bool matches : {std::is_same_v<Kernel, Kernels>...}) {
      if (matches) break;
      ++place;
    }
    return place;
  }
};

/// Every kernel that a plug-in compiles.
using AllKernels = KernelList<ApplyEpilogue, AttendOne, AttendTiles, Convolve, ListRises, MakeSortKeys, Map<float>,
                              Map<double>, Map<int64_t>, MaskToBias, MergeAttention, MultiplyFewRows,
                              NormalizeRows<float>, NormalizeRows<double>, Pool<float>, Pool<double>, Pool<int64_t>,
                              Progression<double>, Progression<int64_t>, Reduce<double>, Reduce<int64_t>, Resize<float>,
                              Resize<double>, Scan<double>, Scan<int64_t>, Sequence, SoftmaxRows, Transfer, Unfold>;

/// The other kind has a body for one index.
template <class Kernel>
concept TeamKernel = requires { typename Kernel::Shared; };

/// The size of a block for a kernel that is not a TeamKernel.
inline constexpr int kBlockThreads = 256;

}  // namespace modelrun::gpu
