# A plug-in for the tests alone. It is installed beside the library, where tests/conftest.py finds it.
add_library(modelrun_simulated_gpu MODULE simulated/driver.cpp simulated/fibers.cpp simulated/kernels.cpp
                                          simulated/libraries.cpp simulated/memory.cpp)
target_link_libraries(modelrun_simulated_gpu PRIVATE modelrun_internal)
# Kernels read their arrays as quads.
target_compile_options(modelrun_simulated_gpu PRIVATE -fno-strict-aliasing)
install(TARGETS modelrun_simulated_gpu LIBRARY DESTINATION lib COMPONENT tests)

add_executable(modelrun_gpu_tests blas_layout_checks.cpp fiber_checks.cpp simulated/fibers.cpp stream_checks.cpp)
target_link_libraries(modelrun_gpu_tests PRIVATE ${MODELRUN_LAYERS} GTest::gmock_main rapidcheck)
target_compile_options(modelrun_gpu_tests PRIVATE -O0)
target_precompile_headers(modelrun_gpu_tests REUSE_FROM modelrun_tests)
add_dependencies(modelrun_gpu_tests modelrun_simulated_gpu)
add_test(NAME modelrun_gpu_tests COMMAND modelrun_gpu_tests --gtest_brief=1)
set_tests_properties(modelrun_gpu_tests PROPERTIES ENVIRONMENT
                     "RC_PARAMS=seed=1;MODELRUN_GPU_PLUGIN=$<TARGET_FILE:modelrun_simulated_gpu>")

if(NOT TARGET modelrun_cuda)
  add_test(NAME cudnn_plans COMMAND ${CMAKE_COMMAND} -E echo "Skipped: the GPU plug-in is not built")
  set_tests_properties(cudnn_plans PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

add_library(modelrun_absent_driver SHARED absent_driver.cpp)
set_target_properties(modelrun_absent_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                                        LIBRARY_OUTPUT_DIRECTORY absent_driver)
add_executable(modelrun_plan_tests cudnn_plan_checks.cpp)
target_link_libraries(modelrun_plan_tests PRIVATE ${MODELRUN_LAYERS} modelrun_cudnn GTest::gmock_main)
target_compile_options(modelrun_plan_tests PRIVATE -O0)
set_source_files_properties(cudnn_plan_checks.cpp PROPERTIES COMPILE_DEFINITIONS
                            MODELRUN_H100="${CMAKE_CURRENT_SOURCE_DIR}/h100.json")
add_dependencies(modelrun_plan_tests modelrun_absent_driver)
add_test(NAME cudnn_plans COMMAND modelrun_plan_tests --gtest_brief=1)
set_tests_properties(cudnn_plans PROPERTIES ENVIRONMENT_MODIFICATION
                     "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:modelrun_absent_driver>")
