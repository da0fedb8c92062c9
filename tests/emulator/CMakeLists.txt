# The CUDA emulator; see docs/emulator.md. It is a project of its own, built by the host's compiler.
cmake_minimum_required(VERSION 3.25)
project(KohortEmulator LANGUAGES CXX)

option(KOHORT_WARNINGS_AS_ERRORS "Treat warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${KOHORT_WARNINGS_AS_ERRORS})

find_package(CUDAToolkit 13 REQUIRED)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

# Each part is one translation unit, since the standard headers take longer to compile than most of these files.
function(emulator_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "SOURCES;OPTIONS")
  add_library(${name} OBJECT ${part_SOURCES})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wshadow -fno-semantic-interposition ${part_OPTIONS})
  target_include_directories(${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${ZSTD_INCLUDE_DIR})
  target_link_libraries(${name} PRIVATE fmt::fmt)
endfunction()

# Tests spend their time in the first two, so those are optimised whatever the build type.
emulator_part(emulator_execute OPTIONS -O2 -frounding-math -fno-strict-aliasing SOURCES
  execute/accesses.cpp execute/collectives.cpp execute/comparisons.cpp execute/control.cpp execute/conversions.cpp
  execute/faults.cpp execute/floats.cpp execute/integers.cpp execute/library.cpp execute/scheduler.cpp)
emulator_part(emulator_ptx OPTIONS -O2 SOURCES ptx/decoder.cpp ptx/fatbin.cpp ptx/kernel.cpp ptx/module.cpp)
emulator_part(emulator_runtime OPTIONS -Og SOURCES
  memory.cpp settings.cpp runtime/capture.cpp runtime/device_api.cpp runtime/errors.cpp runtime/graph_api.cpp
  runtime/kernel_api.cpp runtime/ledger.cpp runtime/memory_api.cpp runtime/stream.cpp runtime/stream_api.cpp)

add_library(emulator SHARED)
target_link_libraries(emulator PRIVATE
  emulator_execute emulator_ptx emulator_runtime fmt::fmt Threads::Threads ${ZSTD_LIBRARY})
target_link_options(emulator PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--no-undefined")
set_target_properties(emulator PROPERTIES OUTPUT_NAME cudart SOVERSION 13
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The loader sees that both names are one file, so the driver's calls and the run time's share their state.
add_custom_command(TARGET emulator POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcudart.so.13 $<TARGET_FILE_DIR:emulator>/libcuda.so.1)

enable_testing()
add_subdirectory(tests)
