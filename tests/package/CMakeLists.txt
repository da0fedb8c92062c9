# An application that uses the installed package.
cmake_minimum_required(VERSION 3.21)
project(application CXX)

find_package(kohort REQUIRED)

add_executable(all_gather ../../examples/all_gather.cpp)
target_link_libraries(all_gather PRIVATE kohort::kohort)
add_executable(poisson ../../examples/poisson.cpp)
target_link_libraries(poisson PRIVATE kohort::mpi)
