cmake_minimum_required(VERSION 3.25)
project(modelrun VERSION 0.1.0 LANGUAGES CXX)

option(MODELRUN_PYTHON "Build the Python package" ON)
option(MODELRUN_TESTS "Build the C++ tests" OFF)

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

# From the bottom up: a layer includes only those named before it.
add_subdirectory(core)
add_subdirectory(ir)
add_subdirectory(format)
add_subdirectory(backends)
add_subdirectory(ops)
add_subdirectory(runtime)
add_subdirectory(loader)

add_library(modelrun SHARED)
add_library(modelrun::modelrun ALIAS modelrun)
target_link_libraries(modelrun PRIVATE ${MODELRUN_LAYERS})
target_include_directories(modelrun PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(modelrun PUBLIC cxx_std_20)
target_link_options(modelrun PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(modelrun PROPERTIES INSTALL_RPATH "$ORIGIN" VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

add_subdirectory(tools/cli)
if(MODELRUN_PYTHON)
  add_subdirectory(tools/python)
endif()
if(MODELRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
