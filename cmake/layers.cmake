set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# What every target that sees the internal headers is built with.
add_library(modelrun_internal INTERFACE)
target_include_directories(modelrun_internal INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(modelrun_internal INTERFACE fmt::fmt Threads::Threads)
target_compile_definitions(modelrun_internal INTERFACE MODELRUN_NO_TYPED_API MODELRUN_VERSION="${PROJECT_VERSION}")
# Integer tensors wrap on overflow as PyTorch's do, and a product is fused with a sum only where a kernel says so.
target_compile_options(
  modelrun_internal
  INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers -fwrapv -ffp-contract=off
            -fno-math-errno -fno-semantic-interposition>)

# Parsing these again for every source would be nearly half of the build. The first are for the library's clients too.
set(MODELRUN_CLIENT_HEADERS
    <algorithm> <array> <atomic> <bit> <charconv> <chrono> <cmath> <complex> <deque> <filesystem> <functional> <map>
    <memory> <mutex> <numeric> <optional> <ranges> <set> <span> <string> <unordered_map> <unordered_set> <vector>
    <modelrun/containers.h> <modelrun/operator.h>)
set(MODELRUN_COMMON_HEADERS ${MODELRUN_CLIENT_HEADERS} <core/base/check.h> <core/dispatch/builtin.h>
                            <core/dispatch/context.h> <core/tensor/layout.h>)

# A unity build, which the sanitizers' is for speed, compiles each folder as one unit. Highway's sources include
# themselves, and so stay apart.
function(modelrun_unite_folders target)
  if(NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "^/")
  foreach(source ${sources})
    file(STRINGS ${source} includes_itself REGEX "foreach_target\\.h")
    if(NOT includes_itself)
      cmake_path(GET source PARENT_PATH folder)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# One folder's sources as the object library modelrun_<name>. Further arguments are the libraries that it uses.
macro(modelrun_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/(backends/cuda|interop/libtorch)/")
  add_library(modelrun_${name} OBJECT ${sources})
  modelrun_unite_folders(modelrun_${name})
  target_link_libraries(modelrun_${name} PUBLIC modelrun_internal ${ARGN})
  # The backends are compiled with OpenMP, which a precompiled header must agree with.
  if("${name}" MATCHES "^(core|backends)$")
    target_precompile_headers(modelrun_${name} PRIVATE ${MODELRUN_COMMON_HEADERS})
  else()
    target_precompile_headers(modelrun_${name} REUSE_FROM modelrun_core)
  endif()
  set(MODELRUN_LAYERS ${MODELRUN_LAYERS} modelrun_${name} PARENT_SCOPE)
endmacro()
