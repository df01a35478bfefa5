install(TARGETS modelrun EXPORT modelrun LIBRARY DESTINATION lib)
install(DIRECTORY include/modelrun DESTINATION include)
