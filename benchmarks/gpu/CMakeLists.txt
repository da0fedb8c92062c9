# Nothing in the driver is timed and it needs no Kokkos, so the host's compiler builds it, quickly.
add_library(kohort_bench_gpu_driver OBJECT driver.cpp)
target_link_libraries(kohort_bench_gpu_driver PUBLIC CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt)
target_compile_features(kohort_bench_gpu_driver PUBLIC cxx_std_20)
target_compile_options(kohort_bench_gpu_driver PRIVATE -O0)

add_executable(kohort-bench-gpu measure.cpp)
target_link_libraries(kohort-bench-gpu PRIVATE kohort::kohort kohort_bench_gpu_driver)

# The emulator cannot run it, but its build links it too.
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cublas AND TARGET CUDA::cublasLt)
  add_executable(kohort-bench-gpu-layers layers.cpp)
  target_link_libraries(kohort-bench-gpu-layers PRIVATE kohort::blas CUDA::cublas CUDA::cublasLt)
  target_compile_definitions(kohort-bench-gpu-layers PRIVATE KOHORT_HAVE_CUBLASLT)
endif()
