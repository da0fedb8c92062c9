# Builds SOURCE as `program`, the way that an application with Kohort in a subfolder would. For ./run gpu FILE.

cmake_minimum_required(VERSION 3.21)
project(one_file LANGUAGES CXX)

add_subdirectory(../.. kohort)
add_executable(program ${SOURCE})
target_link_libraries(program PRIVATE kohort::kohort $<TARGET_NAME_IF_EXISTS:kohort::mpi>)
