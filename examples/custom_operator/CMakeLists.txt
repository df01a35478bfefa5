cmake_minimum_required(VERSION 3.18)
project(myops LANGUAGES CXX)

find_package(modelrun REQUIRED)

add_library(myops SHARED myops.cpp)
target_link_libraries(myops PRIVATE modelrun::modelrun)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE modelrun::modelrun)
