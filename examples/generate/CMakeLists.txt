cmake_minimum_required(VERSION 3.18)
project(generate LANGUAGES CXX)

find_package(modelrun 0.2 REQUIRED)
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE modelrun::modelrun)
