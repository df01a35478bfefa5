modelrun_layer(interop)
target_link_libraries(modelrun_interop PRIVATE dlpack::dlpack)
