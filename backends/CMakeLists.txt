modelrun_layer(backends DNNL::dnnl hwy::hwy hwy::hwy_contrib modelrun_openmp)
# One build of each kernel for AVX-512, one for AVX2 and one for the baseline keeps the build short.
target_compile_definitions(
  modelrun_backends
  PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
