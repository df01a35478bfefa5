cmake_minimum_required(VERSION 3.18)
project(host LANGUAGES CXX)

find_package(Torch REQUIRED)
set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} ${TORCH_CXX_FLAGS}")

add_executable(host main.cpp)
target_link_libraries(host "${TORCH_LIBRARIES}")
target_compile_options(host PRIVATE -Wno-deprecated-declarations)
set_property(TARGET host PROPERTY CXX_STANDARD 17)
