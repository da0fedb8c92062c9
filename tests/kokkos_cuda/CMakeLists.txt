# Kokkos::Cuda for a machine that has only Debian's OpenMP build of Kokkos 5. That build ships the headers of every back
# end, so it lacks just a configuration and the back end's compiled half. This project supplies both, and its build
# folder is then a Kokkos package: pass it as Kokkos_ROOT.

cmake_minimum_required(VERSION 3.21)
project(kokkos_cuda LANGUAGES CXX)

find_package(Kokkos 5 REQUIRED)
find_program(NVCC nvcc PATHS /usr/local/cuda/bin REQUIRED)
file(REAL_PATH ${NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit_bin)
find_file(CUDART libcudart.so.13 HINTS ${toolkit_bin}/.. PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE} REQUIRED)
cmake_path(GET CUDART PARENT_PATH cudart_dir)

set(ARCHITECTURE 90 CACHE STRING "The compute capability, without its point")
option(PTX_ONLY "Stop at PTX, which is all that the emulator reads" OFF)

set(families 75 TURING 80 AMPERE 86 AMPERE 87 AMPERE 89 ADA 90 HOPPER 100 BLACKWELL 103 BLACKWELL 120 BLACKWELL 121 BLACKWELL)
list(FIND families "${ARCHITECTURE}" at)
if(at LESS 0 OR NOT ARCHITECTURE MATCHES "^[0-9]+$")
  list(FILTER families INCLUDE REGEX "[0-9]")
  list(JOIN families ", " known)
  message(FATAL_ERROR "The compute capability is \"${ARCHITECTURE}\", and should be one of ${known}")
endif()
math(EXPR at "${at} + 1")
list(GET families ${at} family)
if(PTX_ONLY)
  set(cuda_options --extended-lambda -arch=compute_${ARCHITECTURE})
else()
  # Compressed, the machine code takes a third of the room, which a bundle needs.
  set(cuda_options --extended-lambda -arch=sm_${ARCHITECTURE} -Xfatbin=-compress-all)
endif()

# These headers come first on the include path, and so hide the OpenMP build's.
set(include_dir ${PROJECT_BINARY_DIR}/include)
get_target_property(host_include_dir Kokkos::kokkos INTERFACE_INCLUDE_DIRECTORIES)
function(extend_header name)
  file(READ ${host_include_dir}/${name} original)
  list(JOIN ARGN "\n" additions)
  file(GENERATE OUTPUT ${include_dir}/${name} CONTENT "${original}\n${additions}\n")
endfunction()
extend_header(KokkosCore_config.h "#define KOKKOS_ENABLE_CUDA" "#define KOKKOS_ARCH_${family}"
  "#define KOKKOS_ARCH_${family}${ARCHITECTURE}")
extend_header(KokkosCore_Config_DeclareBackend.hpp "#include <decl/Kokkos_Declare_CUDA.hpp>")
extend_header(KokkosCore_Config_FwdBackend.hpp "#include <fwd/Kokkos_Fwd_CUDA.hpp>")
extend_header(KokkosCore_Config_SetupBackend.hpp "#include <setup/Kokkos_Setup_Cuda.hpp>")
extend_header(desul/atomics/Config.hpp "#define DESUL_ATOMICS_ENABLE_CUDA")

set(launcher ${PROJECT_BINARY_DIR}/bin/nvcc_launcher)
configure_file(nvcc_launcher.in ${launcher} @ONLY)

add_library(kokkoscuda STATIC execution_space.cpp instance.cpp memory_spaces.cpp)
target_include_directories(kokkoscuda SYSTEM PRIVATE ${include_dir})
target_compile_options(kokkoscuda PRIVATE ${cuda_options} -O1 -Wall -Wextra -Wshadow)
target_link_libraries(kokkoscuda PRIVATE Kokkos::kokkos)
# Nearly all of nvcc's time goes on Kokkos's headers, so it reads them once.
set_target_properties(kokkoscuda PROPERTIES UNITY_BUILD ON CXX_COMPILER_LAUNCHER ${launcher} CXX_EXTENSIONS OFF
  POSITION_INDEPENDENT_CODE ON ARCHIVE_OUTPUT_DIRECTORY lib)

configure_file(KokkosConfig.cmake.in lib/cmake/Kokkos/KokkosConfig.cmake @ONLY)
configure_file(${Kokkos_DIR}/KokkosConfigVersion.cmake lib/cmake/Kokkos COPYONLY)
