# The examples of a release, which lie in EXAMPLES, as programs of today's installed package.
cmake_minimum_required(VERSION 3.21)
project(released CXX)
set(CMAKE_CXX_EXTENSIONS OFF)
enable_testing()
find_package(kohort REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

include(../../../cmake/JoinedPrograms.cmake)
link_libraries(kohort::mpi kohort::blas CLI11::CLI11 nlohmann_json::nlohmann_json)

file(GLOB names RELATIVE ${EXAMPLES} ${EXAMPLES}/*.cpp)
list(TRANSFORM names REPLACE "[.]cpp$" "")
foreach(name ${names})
  if(name STREQUAL poisson)
    add_test(NAME ${name} COMMAND mpirun -np 2 --oversubscribe --mca btl self,vader ./${name} 64)
  else()
    add_test(NAME ${name} COMMAND ./${name})
  endif()
endforeach()

# Its `main` ends without a return, so it cannot be joined.
add_executable(mlp_block ${EXAMPLES}/mlp_block.cpp)
list(REMOVE_ITEM names mlp_block)
add_joined_programs(examples ${EXAMPLES} ${names})
