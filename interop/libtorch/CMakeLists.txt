# A library of its own, so that libmodelrun never exports a name that the real libtorch has.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(modelrun_libtorch SHARED ${sources})
target_link_libraries(modelrun_libtorch PRIVATE modelrun modelrun_internal)
target_include_directories(modelrun_libtorch PRIVATE include)
# It only converts, so optimising further would only lengthen the build.
target_compile_options(modelrun_libtorch PRIVATE -O1)
target_precompile_headers(modelrun_libtorch PRIVATE <fmt/ranges.h> <modelrun/libtorch/module.h>)
target_link_options(modelrun_libtorch PRIVATE LINKER:-Bsymbolic-functions)
get_target_property(soversion modelrun SOVERSION)
set_target_properties(modelrun_libtorch PROPERTIES INSTALL_RPATH "$ORIGIN;${MODELRUN_DEPENDENCY_RPATH}"
                                                   SOVERSION ${soversion})

# The release of PyTorch whose C++ API this follows, and that the tests compare with.
set(torch_version 2.13.0)
string(REPLACE "." ";" parts ${torch_version})
list(POP_FRONT parts torch_major torch_minor torch_patch)
configure_file(version.h.in ${MODELRUN_LIBTORCH_INCLUDE}/modelrun/libtorch/generated/version.h @ONLY)

file(STRINGS headers.txt headers REGEX "^[^#]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS headers.txt)
foreach(header ${headers})
  set(content "#include <modelrun/libtorch/all.h>\n")
  # As in libtorch, <torch/script.h> leaves the names `nn` and `data` to the program.
  if(header MATCHES "torch/(torch.h|all.h|enum.h|nn/|data/)")
    string(APPEND content "#include <modelrun/libtorch/functional.h>\n")
  endif()
  file(CONFIGURE OUTPUT ${MODELRUN_LIBTORCH_INCLUDE}/${header} CONTENT "${content}")
endforeach()

include(CMakePackageConfigHelpers)
configure_file(TorchConfig.cmake.in TorchConfig.cmake @ONLY)
write_basic_package_version_file(TorchConfigVersion.cmake VERSION ${torch_version} COMPATIBILITY AnyNewerVersion)

# Off the ordinary search paths, so that it never hides a real libtorch.
set(prefix share/modelrun/libtorch)
install(TARGETS modelrun_libtorch OPTIONAL LIBRARY DESTINATION lib NAMELINK_COMPONENT pkgconfig)
modelrun_bundle(runtime lib/$<TARGET_FILE_NAME:modelrun_libtorch>)
install(DIRECTORY include/ ${MODELRUN_LIBTORCH_INCLUDE}/ DESTINATION ${prefix}/include)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/TorchConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/TorchConfigVersion.cmake
        DESTINATION ${prefix}/share/cmake/Torch)
