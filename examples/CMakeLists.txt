# Only poisson and gpt2 are timed, so the others are compiled for a quick build.
add_compile_options("$<$<NOT:$<IN_LIST:$<TARGET_PROPERTY:NAME>,poisson;gpt2>>:-O0>")

set(extending own_algorithm own_topology own_link)
set(others all_gather fused_norm survivors error_feedback sparse_product particles transpose messages calls_tour
  policies_tour int8_layer mlp_block mixture_of_experts stencil fused_tour)
set(small_examples ${extending} ${others} PARENT_SCOPE)

if(Kokkos_ENABLE_CUDA OR Kokkos_ENABLE_HIP)
  # The device tests run only these, and the others' kernels are slow to compile.
  add_joined_programs(small_examples ${CMAKE_CURRENT_SOURCE_DIR} ${extending})
  target_link_libraries(small_examples PRIVATE kohort::kohort)
  foreach(name ${others})
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE kohort::blas)
  endforeach()
else()
  add_joined_programs(small_examples ${CMAKE_CURRENT_SOURCE_DIR} ${extending} ${others})
  target_link_libraries(small_examples PRIVATE kohort::blas)
endif()

if(TARGET kohort::mpi)
  foreach(name solver poisson)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE kohort::mpi)
  endforeach()
endif()

find_package(CLI11 CONFIG QUIET)
find_package(nlohmann_json 3 QUIET)
if(CLI11_FOUND AND nlohmann_json_FOUND)
  add_executable(quant_all_reduce quant_all_reduce.cpp)
  target_link_libraries(quant_all_reduce PRIVATE kohort::kohort CLI11::CLI11 nlohmann_json::nlohmann_json)
  if(TARGET kohort::mpi AND NOT Kokkos_ENABLE_CUDA AND NOT Kokkos_ENABLE_HIP)
    add_executable(gpt2 gpt2/main.cpp)
    target_link_libraries(gpt2 PRIVATE kohort::mpi kohort::blas CLI11::CLI11 nlohmann_json::nlohmann_json)
  endif()
endif()
