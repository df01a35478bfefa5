modelrun_layer(format flatbuffers::flatbuffers libzip::zip)

# The generated header works only with the FlatBuffers release that made it, so it is not kept in the repository.
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/format/package_generated.h
  COMMAND flatbuffers::flatc --cpp --scoped-enums -o ${generated}/format ${CMAKE_CURRENT_SOURCE_DIR}/package.fbs
  DEPENDS package.fbs)
target_sources(modelrun_format PRIVATE ${generated}/format/package_generated.h)
target_include_directories(modelrun_format SYSTEM PUBLIC ${generated})
