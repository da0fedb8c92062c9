# Only poisson is timed, so the others are compiled for a quick build.
add_compile_options($<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:NAME>,poisson>>:-O0>)

foreach(name all_gather own_algorithm own_topology own_link fused_norm survivors error_feedback
    sparse_product particles transpose)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE kohort::kohort)
endforeach()

foreach(name int8_layer mlp_block mixture_of_experts stencil)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE kohort::blas)
  target_compile_options(${name} PRIVATE -O1)
endforeach()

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
endif()
