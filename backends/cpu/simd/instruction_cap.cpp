// ONEDNN_MAX_CPU_ISA caps oneDNN's instruction set. Highway follows it, so that one setting shows how the whole
// runtime behaves on an older CPU.

#include <dnnl.h>
#include <hwy/targets.h>

#include <cstdlib>

namespace modelrun::cpu {
namespace {

/// The targets that the cap rules out. Highway gives better targets lower bits.
int64_t capped_targets() noexcept {
  if (!HWY_ARCH_X86 || std::getenv("ONEDNN_MAX_CPU_ISA") == nullptr) return 0;
  const dnnl_cpu_isa_t allowed = dnnl_get_effective_cpu_isa();
  const auto allows = [allowed](dnnl_cpu_isa_t isa) { return (allowed & isa) == isa; };
  if (allows(dnnl_cpu_isa_avx512_core)) return 0;
  return (allows(dnnl_cpu_isa_avx2) ? HWY_AVX2 : HWY_SSE2) - 1;
}

[[gnu::constructor]] void apply_instruction_cap() {
  if (const int64_t targets = capped_targets()) hwy::DisableTargets(targets);
}

}  // namespace
}  // namespace modelrun::cpu
