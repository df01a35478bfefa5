modelrun_layer(backends DNNL::dnnl hwy::hwy modelrun_openmp)
# One build of each kernel for AVX-512, one for AVX2 and one for the baseline keeps the build short.
target_compile_definitions(
  modelrun_backends
  PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_precompile_headers(modelrun_backends PRIVATE <immintrin.h>)
endif()

# Eigen is slow to compile, so only these see it, and the fuzzer's build checks only their use of memory.
get_target_property(eigen_headers Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set(eigen_options -isystem ${eigen_headers} $<$<BOOL:${MODELRUN_FUZZER}>:-fno-sanitize=undefined,fuzzer-no-link>)
set_source_files_properties(cpu/linalg/blocked_factors.cpp cpu/linalg/eigenvalues.cpp
                            PROPERTIES COMPILE_OPTIONS "${eigen_options}" SKIP_PRECOMPILE_HEADERS ${MODELRUN_FUZZER})
