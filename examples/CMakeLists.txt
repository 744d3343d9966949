# Builds on its own against an installed shoal, or as part of shoal's build.
cmake_minimum_required(VERSION 3.16)
project(shoal_examples LANGUAGES CXX)

if(NOT TARGET shoal::shoal)
  find_package(shoal REQUIRED)
endif()

add_executable(line_fit line_fit.cpp)
target_link_libraries(line_fit PRIVATE shoal::shoal)
