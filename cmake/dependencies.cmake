if(MODELRUN_PROVISION)
  find_package(Python 3.8 REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/provision.py libraries --prefix
                          ${MODELRUN_ENVIRONMENT} COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS environment.yml)
  list(PREPEND CMAKE_PREFIX_PATH ${MODELRUN_ENVIRONMENT})
endif()

find_package(dlpack CONFIG REQUIRED)
find_package(dnnl 3 CONFIG REQUIRED)
find_package(Eigen3 5 CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(utf8proc CONFIG REQUIRED)

# The environment's libraries need its libstdc++, which may be newer than the compiler's own.
get_target_property(MODELRUN_DEPENDENCY_LIBDIR DNNL::dnnl LOCATION)
cmake_path(GET MODELRUN_DEPENDENCY_LIBDIR PARENT_PATH MODELRUN_DEPENDENCY_LIBDIR)
link_directories(${MODELRUN_DEPENDENCY_LIBDIR})
# A linker with a sysroot looks for what a library needs only below that.
add_link_options(LINKER:-rpath-link,${MODELRUN_DEPENDENCY_LIBDIR})
# Where an installation finds them, unless it has copies.
if(NOT MODELRUN_PROVISION)
  set(MODELRUN_DEPENDENCY_RPATH ${MODELRUN_DEPENDENCY_LIBDIR})
endif()

# Linking as the compiler does asks for libgomp.so.1 with GNU's symbol versions, exactly as oneDNN does. So both always
# run on the same OpenMP runtime: the environment's, or one that the process has already loaded, such as PyTorch's.
add_library(modelrun_openmp INTERFACE)
target_compile_options(modelrun_openmp INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp>)
target_link_options(modelrun_openmp INTERFACE -fopenmp)
