find_package(CLI11 CONFIG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
# FindPNG would want the headers of zlib, which png.h does not include.
find_library(MODELRUN_PNG_LIBRARY png16 REQUIRED)

# An ordinary client of the shared library: it sees the public headers only.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(modelrun_cli ${sources})
target_include_directories(modelrun_cli PRIVATE .)
target_link_libraries(modelrun_cli PRIVATE modelrun CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog
                      libjpeg-turbo::turbojpeg ${MODELRUN_PNG_LIBRARY})
target_compile_definitions(modelrun_cli PRIVATE MODELRUN_NO_TYPED_API MODELRUN_VERSION="${PROJECT_VERSION}")
# The time goes to the library, so optimising further would only lengthen the build.
target_compile_options(modelrun_cli PRIVATE -Wall -Wextra -Wno-missing-field-initializers -O1)
target_precompile_headers(modelrun_cli PRIVATE ${MODELRUN_CLIENT_HEADERS} <fmt/format.h> <modelrun/modelrun.h>)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(modelrun_cli PROPERTIES OUTPUT_NAME modelrun INSTALL_RPATH "$ORIGIN/../lib;${MODELRUN_DEPENDENCY_RPATH}")

install(TARGETS modelrun_cli RUNTIME DESTINATION bin)
