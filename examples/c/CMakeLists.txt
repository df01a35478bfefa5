cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

find_package(modelrun 0.2 REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE modelrun::modelrun)
