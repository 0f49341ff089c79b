cmake_minimum_required(VERSION 3.18)
project(scaler C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

add_library(scale SHARED scale.c)

# CMake gives the extension an rpath into the build tree, where the library stays.
Python_add_library(_native MODULE WITH_SOABI native.c)
target_link_libraries(_native PRIVATE scale)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/scaler)
