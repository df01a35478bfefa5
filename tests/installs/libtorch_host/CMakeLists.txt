cmake_minimum_required(VERSION 3.18)
project(host LANGUAGES CXX)

find_package(Torch REQUIRED)
add_executable(host main.cpp)
target_link_libraries(host "${TORCH_LIBRARIES}")
set_property(TARGET host PROPERTY CXX_STANDARD 17)
