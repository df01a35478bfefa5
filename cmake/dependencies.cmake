find_package(dnnl 3 CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(Threads REQUIRED)

# The environment's libraries need its libstdc++ and its OpenMP runtime, which are newer than the compiler's own.
get_target_property(MODELRUN_DEPENDENCY_LIBDIR DNNL::dnnl LOCATION)
cmake_path(GET MODELRUN_DEPENDENCY_LIBDIR PARENT_PATH MODELRUN_DEPENDENCY_LIBDIR)
link_directories(${MODELRUN_DEPENDENCY_LIBDIR})
find_library(OpenMP_gomp_LIBRARY libgomp.so.1 PATHS ${MODELRUN_DEPENDENCY_LIBDIR} NO_DEFAULT_PATH)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
