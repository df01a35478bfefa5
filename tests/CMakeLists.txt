find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

# One program, linked to the layers themselves so that tests reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
list(APPEND sources runtime/filecheck.cpp)
add_executable(modelrun_tests ${sources})
target_link_libraries(modelrun_tests PRIVATE ${MODELRUN_LAYERS} GTest::gmock_main rapidcheck)
set_source_files_properties(format/malformed_program_test.cpp format/package_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS MODELRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Optimising the tests would cost more time than it saves.
target_compile_options(modelrun_tests PRIVATE -O0)
target_precompile_headers(modelrun_tests PRIVATE ${MODELRUN_COMMON_HEADERS} <gmock/gmock.h> <rapidcheck.h>)
add_test(NAME modelrun_tests COMMAND modelrun_tests --gtest_brief=1)
set_tests_properties(modelrun_tests PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
