# The GPU plug-in. It links nothing of modelrun's, and the library opens it from its own folder on first use.

find_package(CUDAToolkit 13 QUIET)
get_filename_component(toolkit_libraries "${CUDA_cublasLt_LIBRARY}" DIRECTORY)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${toolkit_libraries})
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  if(SKBUILD_PROJECT_NAME STREQUAL "modelrun_cuda")
    message(FATAL_ERROR "The GPU plug-in's wheel needs the CUDA toolkit 13 and cuDNN 9")
  endif()
  message(NOTICE "The GPU plug-in is left out: it needs the CUDA toolkit 13 and cuDNN 9")
  return()
endif()

set(CUDNN_FRONTEND_INCLUDE_DIR "" CACHE PATH "The folder with cudnn_frontend.h. If empty, pip fetches the pinned one.")
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  file(MD5 ${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt pin)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS requirements.txt)
  set(CUDNN_FRONTEND_INCLUDE_DIR ${PROJECT_BINARY_DIR}/cudnn-frontend-${pin}/include)
  if(NOT EXISTS ${CUDNN_FRONTEND_INCLUDE_DIR})
    find_package(Python 3.8 REQUIRED COMPONENTS Interpreter)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -m pip install --quiet --no-deps --no-compile --python-version 3.12
              --only-binary :all: --target ${PROJECT_BINARY_DIR}/cudnn-frontend-${pin}
              --requirement ${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt ERROR_QUIET RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "pip could not fetch cudnn-frontend. Set CUDNN_FRONTEND_INCLUDE_DIR, or MODELRUN_CUDA=OFF.")
    endif()
  endif()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)

add_library(modelrun_cuda_kernels OBJECT kernels.cu sort.cu)
target_include_directories(modelrun_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(modelrun_cuda_kernels PRIVATE MODELRUN_NO_TYPED_API)
# A product is fused with a sum only where a kernel says so, as on the host, where the same bodies are tested.
target_compile_options(modelrun_cuda_kernels PRIVATE --expt-relaxed-constexpr --fmad=false)
# Our kernels use nothing newer than sm_80, so one translation serves both machine codes, and newer GPUs as PTX.
# CUB's host code must see the same architectures as its kernels, which this also ensures.
target_compile_options(modelrun_cuda_kernels PRIVATE "--generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]")
# clang-tidy cannot read nvcc's command lines. It sees the kernels' bodies in the simulated GPU.
set_target_properties(modelrun_cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden
                                                       EXPORT_COMPILE_COMMANDS OFF)

# The tests of plans link this too.
add_library(modelrun_cudnn OBJECT cudnn_plans.cpp)
target_include_directories(modelrun_cudnn SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR} PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
target_link_libraries(modelrun_cudnn PUBLIC modelrun_internal ${CUDNN_LIBRARY} CUDA::cudart_static CUDA::nvrtc)
target_compile_definitions(modelrun_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
# Optimising cudnn-frontend would double the plug-in's build, and a replayed graph runs none of it.
target_compile_options(modelrun_cudnn PRIVATE -O0)

add_library(modelrun_cuda MODULE driver.cpp cublas_plans.cpp)
target_link_libraries(modelrun_cuda PRIVATE modelrun_cuda_kernels modelrun_cudnn CUDA::cublasLt)
target_link_options(modelrun_cuda PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--no-undefined LINKER:--as-needed)
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
set_target_properties(modelrun_cuda PROPERTIES LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                               INSTALL_RPATH "$ORIGIN;${toolkit_libraries};${cudnn_folder}")
install(TARGETS modelrun_cuda LIBRARY DESTINATION lib COMPONENT cuda)
# In its own wheel, it lies in site-packages/modelrun/lib, and takes its libraries from modelrun's wheel and NVIDIA's.
if(SKBUILD_PROJECT_NAME STREQUAL "modelrun_cuda")
  modelrun_bundle(cuda --borrow ../nvidia/cu13/lib --borrow ../nvidia/cudnn/lib lib/$<TARGET_FILE_NAME:modelrun_cuda>)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/licenses/modelrun-cuda COMPONENT cuda)
endif()
