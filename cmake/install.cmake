include(CMakePackageConfigHelpers)

install(TARGETS modelrun EXPORT modelrun LIBRARY DESTINATION lib)
install(DIRECTORY include/modelrun DESTINATION include)

set(package_dir lib/cmake/modelrun)
install(EXPORT modelrun NAMESPACE modelrun:: FILE modelrun-targets.cmake DESTINATION ${package_dir})
configure_package_config_file(cmake/modelrun-config.cmake.in ${PROJECT_BINARY_DIR}/package/modelrun-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/modelrun-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
