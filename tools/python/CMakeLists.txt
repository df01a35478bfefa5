find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITEARCH}/nanobind/cmake)

set(MODELRUN_PYTHON_DIR "lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/modelrun"
    CACHE STRING "Where the Python package goes, below the install prefix")
file(RELATIVE_PATH library_from_package /prefix/${MODELRUN_PYTHON_DIR} /prefix/lib)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# A wheel keeps to the limited API, where the build asks Python for it.
nanobind_add_module(modelrun_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN modelrun ${sources})
target_link_libraries(modelrun_python PRIVATE modelrun dlpack::dlpack Python::NumPy)
target_compile_options(modelrun_python PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_precompile_headers(modelrun_python PRIVATE <nanobind/nanobind.h> ${MODELRUN_CLIENT_HEADERS} <modelrun/modelrun.h>)
target_compile_definitions(modelrun_python PRIVATE MODELRUN_NO_TYPED_API MODELRUN_VERSION="${PROJECT_VERSION}")
set_target_properties(modelrun_python PROPERTIES OUTPUT_NAME _native
                      INSTALL_RPATH "$ORIGIN/${library_from_package};${MODELRUN_DEPENDENCY_RPATH}")

install(TARGETS modelrun_python LIBRARY DESTINATION ${MODELRUN_PYTHON_DIR} COMPONENT python)
install(DIRECTORY modelrun/ DESTINATION ${MODELRUN_PYTHON_DIR} COMPONENT python PATTERN __pycache__ EXCLUDE)

if(MODELRUN_PROVISION)
  modelrun_bundle(python ${MODELRUN_PYTHON_DIR}/$<TARGET_FILE_NAME:modelrun_python>)
  # A self-contained installation has the licences of all that is in it. nanobind holds a copy of robin-map.
  file(GLOB nanobind_licence ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
  file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h robin_map)
  string(REGEX REPLACE "#ifndef.*" "" robin_map_licence "${robin_map}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/LICENSE.robin-map "${robin_map_licence}")
  install(FILES ${nanobind_licence} ${CMAKE_CURRENT_BINARY_DIR}/LICENSE.robin-map
          DESTINATION share/licenses/modelrun/nanobind COMPONENT python)
endif()

# pip writes a wheel's own.
function(install_command name module)
  configure_file(command.in ${name} @ONLY)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION bin COMPONENT python_script)
endfunction()
install_command(modelrun-convert modelrun.converter)
install_command(modelrun-generate modelrun.pipelines)
