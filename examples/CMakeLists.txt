foreach(name all_gather own_algorithm fused_norm survivors)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE kohort::kohort)
endforeach()

if(TARGET kohort::mpi)
  add_executable(poisson poisson.cpp)
  target_link_libraries(poisson PRIVATE kohort::mpi)
endif()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/fused/CMakeLists.txt)
  add_subdirectory(fused)
endif()
