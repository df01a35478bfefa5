# With MODELRUN_PROVISION, gives installed binaries private copies of the environment's libraries.
# The files are relative to the prefix. Other arguments are scripts/bundle.py's.
function(modelrun_bundle component)
  if(NOT MODELRUN_PROVISION)
    return()
  endif()
  list(JOIN ARGN "]] [[" arguments)
  install(CODE "execute_process(
    COMMAND [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/scripts/bundle.py]] --strip [[${CMAKE_STRIP}]]
            --no-crypto [[$<TARGET_FILE:modelrun_no_crypto>]] --environment [[${MODELRUN_ENVIRONMENT}]]
            --prefix \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" [[${arguments}]]
    COMMAND_ERROR_IS_FATAL ANY)" COMPONENT ${component})
endfunction()

# scripts/gpu_bundle.py needs this in a build that bundles nothing itself.
add_library(modelrun_no_crypto SHARED ${CMAKE_CURRENT_LIST_DIR}/no_crypto.cpp)
# libzip asks for this version of each symbol.
file(CONFIGURE OUTPUT no_crypto.map CONTENT "OPENSSL_3.0.0 { global: modelrun_*; local: *; };\n")
target_link_options(modelrun_no_crypto PRIVATE -nodefaultlibs
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/no_crypto.map)
target_link_libraries(modelrun_no_crypto PRIVATE c)
set_target_properties(modelrun_no_crypto PROPERTIES SKIP_BUILD_RPATH ON)
