cmake_minimum_required(VERSION 3.25)
project(modelrun VERSION 0.2.0 LANGUAGES CXX DESCRIPTION "Runs PyTorch modules without libtorch")

option(MODELRUN_PROVISION "Fetch the pinned libraries, and bundle them with an installation" ON)
set(MODELRUN_ENVIRONMENT ${PROJECT_SOURCE_DIR}/.conda CACHE PATH "Where MODELRUN_PROVISION puts the libraries")
option(MODELRUN_PYTHON "Build the Python package" OFF)
# A wheel is made to go to other machines.
set(cuda_by_default ${PROJECT_IS_TOP_LEVEL})
if(SKBUILD)
  set(cuda_by_default OFF)
endif()
option(MODELRUN_CUDA "Build the GPU plug-in, if the CUDA toolkit and cuDNN are found" ${cuda_by_default})
option(MODELRUN_TESTS "Build the C++ tests" OFF)
option(MODELRUN_FUZZER "Build the libFuzzer program with the tests; needs Clang" OFF)

# Unoptimised kernels are of no use to someone who has not asked for them.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(PREPEND CMAKE_CXX_FLAGS "-O2 -DNDEBUG ")
endif()
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)
include(cmake/bundle.cmake)

# From the bottom up: a layer includes only those named before it.
add_subdirectory(core)
add_subdirectory(ir)
add_subdirectory(format)
add_subdirectory(backends)
add_subdirectory(ops)
add_subdirectory(runtime)
add_subdirectory(loader)
add_subdirectory(interop)

add_library(modelrun SHARED)
add_library(modelrun::modelrun ALIAS modelrun)
target_link_libraries(modelrun PRIVATE ${MODELRUN_LAYERS})
target_include_directories(modelrun PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(modelrun PUBLIC cxx_std_20)
# core/base/static_guards.cpp has the wrappers.
target_link_options(modelrun PRIVATE LINKER:-Bsymbolic-functions
                    LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(modelrun PROPERTIES INSTALL_RPATH "$ORIGIN;${MODELRUN_DEPENDENCY_RPATH}"
                                          LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(MODELRUN_GENERATED_INCLUDE ${PROJECT_BINARY_DIR}/generated_include)
set(MODELRUN_LIBTORCH_INCLUDE ${PROJECT_BINARY_DIR}/libtorch_include)
add_subdirectory(tools/typed_api)

if(MODELRUN_CUDA)
  add_subdirectory(backends/cuda)
endif()
add_subdirectory(tools/cli)
if(MODELRUN_PYTHON)
  add_subdirectory(tools/python)
endif()
if(MODELRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
add_subdirectory(interop/libtorch)
