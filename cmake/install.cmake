# The component "runtime" goes everywhere. A wheel adds "python", and leaves out "pkgconfig", as it cannot hold links.
# "cuda" is the GPU plug-in.
include(CMakePackageConfigHelpers)

install(TARGETS modelrun EXPORT modelrun LIBRARY DESTINATION lib NAMELINK_COMPONENT pkgconfig)
install(DIRECTORY include/modelrun ${MODELRUN_GENERATED_INCLUDE}/modelrun DESTINATION include)
install(FILES LICENSE DESTINATION share/licenses/modelrun)

# A C program needs DLPack's header beside the C API's, and none of the environment's others.
get_target_property(dlpack_include dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
file(COPY ${dlpack_include}/dlpack DESTINATION ${PROJECT_BINARY_DIR}/c_include)
target_include_directories(modelrun INTERFACE $<BUILD_INTERFACE:$<$<COMPILE_LANGUAGE:C>:${PROJECT_BINARY_DIR}/c_include>>)
install(DIRECTORY ${PROJECT_BINARY_DIR}/c_include/ DESTINATION include)

# A program that uses the environment's libraries where they lie must use its libstdc++ too. Linking that one by its
# path puts it ahead of the compiler's own, both when linking and, through the run path, when the program starts.
file(GLOB libstdcxx ${MODELRUN_DEPENDENCY_LIBDIR}/libstdc++.so.6)
if(MODELRUN_PROVISION)
  target_link_libraries(modelrun INTERFACE $<BUILD_INTERFACE:${libstdcxx}>)
  set(environment_flags "")
else()
  target_link_libraries(modelrun INTERFACE ${libstdcxx})
  set(environment_flags "-L${MODELRUN_DEPENDENCY_LIBDIR} -Wl,-rpath,${MODELRUN_DEPENDENCY_LIBDIR}")
endif()
modelrun_bundle(runtime lib/$<TARGET_FILE_NAME:modelrun> bin/$<TARGET_FILE_NAME:modelrun_cli>)

install(EXPORT modelrun NAMESPACE modelrun:: FILE modelrun-config.cmake DESTINATION lib/cmake/modelrun)
write_basic_package_version_file(package/modelrun-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/modelrun-config-version.cmake DESTINATION lib/cmake/modelrun)

configure_file(cmake/modelrun.pc.in package/modelrun.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/modelrun.pc DESTINATION lib/pkgconfig COMPONENT pkgconfig)

if(PROJECT_IS_TOP_LEVEL AND MODELRUN_PROVISION)
  set(CPACK_GENERATOR TXZ)
  set(CPACK_PACKAGE_FILE_NAME modelrun-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} modelrun runtime / ${PROJECT_BINARY_DIR} modelrun pkgconfig /
                                   ${PROJECT_BINARY_DIR} modelrun cuda /)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
