# Writes the typed functions from the schemas that the library has just been built with.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(modelrun_typed_api_generator ${sources})
# By its file, since linking the target would wait for these headers.
target_link_libraries(modelrun_typed_api_generator PRIVATE modelrun_internal $<TARGET_FILE:modelrun>)
add_dependencies(modelrun_typed_api_generator modelrun)
target_compile_options(modelrun_typed_api_generator PRIVATE -O0)
set_target_properties(modelrun_typed_api_generator PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:modelrun>)

set(folder ${MODELRUN_GENERATED_INCLUDE}/modelrun/generated)
set(libtorch_folder ${MODELRUN_LIBTORCH_INCLUDE}/modelrun/libtorch/generated)
add_custom_command(
  OUTPUT written.stamp
  BYPRODUCTS ${folder}/functions.inc ${folder}/methods.inc ${libtorch_folder}/functions.inc
             ${libtorch_folder}/methods.inc
  COMMAND modelrun_typed_api_generator ${folder} ${libtorch_folder}
  COMMAND ${CMAKE_COMMAND} -E touch written.stamp
  DEPENDS modelrun_typed_api_generator
  COMMENT "Writing the typed functions")
add_custom_target(modelrun_typed_api_headers ALL DEPENDS written.stamp)

add_library(modelrun_typed_api INTERFACE)
add_dependencies(modelrun_typed_api modelrun_typed_api_headers)
target_include_directories(modelrun_typed_api INTERFACE ${MODELRUN_GENERATED_INCLUDE})
target_link_libraries(modelrun INTERFACE $<BUILD_INTERFACE:modelrun_typed_api>)
