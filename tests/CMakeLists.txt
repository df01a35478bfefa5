find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

# What the tests share with the fuzzer.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp runtime/text_modules.cpp)
list(FILTER sources EXCLUDE REGEX "(main|_test)\\.cpp$")
add_library(modelrun_test_support OBJECT ${sources})
target_link_libraries(modelrun_test_support PUBLIC modelrun_internal)
target_compile_options(modelrun_test_support PRIVATE -O0)
set_source_files_properties(fuzz/targets.cpp PROPERTIES COMPILE_DEFINITIONS MODELRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_precompile_headers(modelrun_test_support PRIVATE ${MODELRUN_COMMON_HEADERS})

# One program, linked to the layers themselves so that tests reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
list(APPEND sources runtime/passes/filecheck.cpp runtime/sample_models.cpp)
add_executable(modelrun_tests ${sources})
modelrun_unite_folders(modelrun_tests)
target_link_libraries(modelrun_tests PRIVATE ${MODELRUN_LAYERS} modelrun_test_support GTest::gmock_main rapidcheck)
set_source_files_properties(format/malformed_program_test.cpp format/package_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS MODELRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Sends operator new, plain and aligned, through runtime/vm/failed_allocation_test.cpp.
target_link_options(modelrun_tests PRIVATE LINKER:--wrap=_Znwm,--wrap=_ZnwmSt11align_val_tRKSt9nothrow_t)
# Sends locks through runtime/module/real_time_test.cpp.
target_link_options(modelrun_tests PRIVATE
                    LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_rwlock_rdlock,--wrap=pthread_rwlock_wrlock)
# Optimising the tests would cost more time than it saves.
target_compile_options(modelrun_tests PRIVATE -O0)
target_precompile_headers(modelrun_tests PRIVATE ${MODELRUN_COMMON_HEADERS} <gmock/gmock.h> <rapidcheck.h>)
add_test(NAME modelrun_tests COMMAND modelrun_tests --gtest_brief=1)
set_tests_properties(modelrun_tests PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")

# Where cmake/test_layers.py finds each layer's object files.
foreach(layer ${MODELRUN_LAYERS})
  string(REPLACE modelrun_ "" name ${layer})
  file(GENERATE OUTPUT ${name}.objects CONTENT "$<TARGET_OBJECTS:${layer}>")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.objects DESTINATION share/modelrun/tests COMPONENT tests)
endforeach()

if(NOT MODELRUN_FUZZER)
  add_subdirectory(gpu)
endif()

add_library(modelrun_fuzz_main OBJECT fuzz/main.cpp)
target_link_libraries(modelrun_fuzz_main PRIVATE modelrun_internal)
if(MODELRUN_FUZZER)
  foreach(layer ${MODELRUN_LAYERS})
    target_compile_options(${layer} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  # Tracing the comparisons in the kernels' loops would only slow the fuzzer down.
  target_compile_options(modelrun_backends PRIVATE -fno-sanitize-coverage=trace-cmp)
  add_executable(modelrun_fuzz)
  target_link_libraries(modelrun_fuzz PRIVATE ${MODELRUN_LAYERS} modelrun_test_support modelrun_fuzz_main)
  target_link_options(modelrun_fuzz PRIVATE -fsanitize=fuzzer)
endif()
