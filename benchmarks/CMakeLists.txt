find_package(CLI11 CONFIG QUIET)
find_package(nlohmann_json 3 QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "Kohort: the benchmark needs CLI11 and nlohmann-json; leaving it out")
  return()
endif()

if(Kokkos_ENABLE_CUDA)
  add_subdirectory(gpu)
endif()
if(NOT TARGET kohort::mpi)
  return()
endif()

# Nothing here is timed, so it is compiled for a quick build. All else has the build type's flags and no others.
add_library(kohort_bench_driver OBJECT command_line.cpp json_report.cpp)
target_link_libraries(kohort_bench_driver PUBLIC CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt)
target_compile_features(kohort_bench_driver PUBLIC cxx_std_20)
target_compile_options(kohort_bench_driver PRIVATE -O0)

add_library(kohort_bench_settings INTERFACE)
target_link_libraries(kohort_bench_settings INTERFACE kohort::mpi)

if(Kokkos_ENABLE_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    target_include_directories(kohort_bench_settings SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
    target_link_libraries(kohort_bench_settings INTERFACE ${NCCL_LIBRARY})
    target_compile_definitions(kohort_bench_settings INTERFACE KOHORT_HAVE_NCCL)
  endif()
endif()

add_library(kohort_bench_main OBJECT main.cpp)
target_link_libraries(kohort_bench_main PUBLIC kohort_bench_settings)
add_library(kohort_bench_cases OBJECT cases_float.cpp cases_moving.cpp)
target_link_libraries(kohort_bench_cases PUBLIC kohort_bench_settings)

add_executable(kohort-bench cases_other_types.cpp)
target_link_libraries(kohort-bench PRIVATE kohort_bench_main kohort_bench_cases kohort_bench_driver)

# The demo's table: the float sum alone.
add_executable(kohort-bench-quick cases_quick.cpp)
target_link_libraries(kohort-bench-quick PRIVATE kohort_bench_main kohort_bench_driver)

# The rest measure the host.
if(Kokkos_ENABLE_CUDA OR Kokkos_ENABLE_HIP)
  return()
endif()

add_executable(kohort-tune tune/main.cpp)
target_link_libraries(kohort-tune PRIVATE kohort_bench_cases CLI11::CLI11)

add_executable(kohort-models models.cpp)
target_link_libraries(kohort-models PRIVATE kohort::kohort)

add_library(kohort_bench_suites OBJECT suites_main.cpp)
target_link_libraries(kohort_bench_suites PUBLIC kohort::mpi CLI11::CLI11)

add_executable(kohort-bench-fused fused/quantized.cpp fused/types.cpp)
if(KOHORT_DNNL_LIBRARY AND KOHORT_DNNL_INCLUDE_DIR)
  target_sources(kohort-bench-fused PRIVATE fused/linear.cpp fused/product.cpp fused/gpt2.cpp)
  target_link_libraries(kohort-bench-fused PRIVATE nlohmann_json::nlohmann_json)
else()
  message(STATUS "Kohort: the layers' benchmarks need oneDNN as their baseline; leaving them out")
endif()
set_target_properties(kohort-bench-fused PROPERTIES UNITY_BUILD ON)
target_link_libraries(kohort-bench-fused PRIVATE kohort_bench_suites kohort::blas)

add_executable(kohort-bench-solver solver/solver.cpp solver/halos.cpp solver/strided.cpp solver/requests.cpp
  solver/split.cpp)
set_target_properties(kohort-bench-solver PROPERTIES UNITY_BUILD ON)
target_link_libraries(kohort-bench-solver PRIVATE kohort_bench_suites)
