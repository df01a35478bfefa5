// The loop of every SIMD TileKernel of real numbers. Highway includes this once for each instruction set.
#if defined(MODELRUN_TILE_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_TILE_LOOP_INL_H
#undef MODELRUN_TILE_LOOP_INL_H
#else
#define MODELRUN_TILE_LOOP_INL_H
#endif

#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/simd/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

/// For a count of whole vectors, so that the loop tests nothing.
template <class Formula, class Vector, class T>
HWY_NOINLINE void run_whole_vectors(const TileOperand* given, T* out, int64_t count) {
  constexpr size_t kLast = traits_of(Formula::kFunction).arity - 1;
  // Copies, which the compiler knows that no store changes. A formula ignores the operands that it lacks.
  const TileOperand a = given[0], b = given[HWY_MIN(1, kLast)], c = given[HWY_MIN(2, kLast)], d = given[kLast];
  for (int64_t start = 0; start < count; start += Vector::kCount) {
    const auto load = [start](TileOperand operand) HWY_ATTR {
      return Vector::load(static_cast<const T*>(operand.data) + (start & operand.index_mask), Vector::kCount);
    };
    Formula::of(load(a), load(b), load(c), load(d)).store(out + start, Vector::kCount);
  }
}

/// Gives `whole_vectors` the rest of a tile in buffers of one vector.
template <class Vector, class T>
HWY_NOINLINE void run_rest(void (*whole_vectors)(const TileOperand*, T*, int64_t), size_t arity,
                           const TileOperand* given, T* out, int64_t start, int64_t count) {
  const hn::Rebind<T, typename Vector::Tag> tag;
  T buffers[kMaxArity][Vector::kCount];
  TileOperand operands[kMaxArity] = {};
  for (size_t i = 0; i < arity; ++i) {
    const T* const first = static_cast<const T*>(given[i].data) + (start & given[i].index_mask);
    hn::StoreU(hn::LoadN(tag, first, count - start), tag, buffers[i]);
    operands[i] = {buffers[i], 0};
  }
  whole_vectors(operands, buffers[0], Vector::kCount);
  hn::StoreN(hn::LoadU(tag, buffers[0]), tag, out + start, count - start);
}

/// Computes in `Vector`, which is Lanes of either width, on elements of T.
template <class Formula, class Vector, class T>
void run_tile(const TileOperand* operands, void* out, int64_t count) {
  const int64_t whole = count - count % Vector::kCount;
  run_whole_vectors<Formula, Vector>(operands, static_cast<T*>(out), whole);
  if (whole == count) return;
  run_rest<Vector, T>(run_whole_vectors<Formula, Vector, T>, traits_of(Formula::kFunction).arity, operands,
                      static_cast<T*>(out), whole, count);
}

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
