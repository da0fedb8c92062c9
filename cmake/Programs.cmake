# Settings for Kohort's own programs. None of them is exported.

include(${CMAKE_CURRENT_LIST_DIR}/JoinedPrograms.cmake)

option(KOHORT_WARNINGS_AS_ERRORS "Fail on warnings in Kohort's own programs" OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${KOHORT_WARNINGS_AS_ERRORS}>:-Werror>)
set(KOHORT_UNOPTIMIZED "" CACHE STRING "Targets to compile at -O0, for a build whose programs are checked and not timed")
add_compile_options("$<$<IN_LIST:$<TARGET_PROPERTY:NAME>,${KOHORT_UNOPTIMIZED}>:-O0>")
add_compile_definitions(${KOHORT_FMT_DEFINITIONS})

# Kohort with Kokkos's headers and flags, and not its library: enough for calls on ranges and values.
add_library(kohort_without_kokkos_library INTERFACE)
target_include_directories(kohort_without_kokkos_library SYSTEM INTERFACE
  $<TARGET_PROPERTY:Kokkos::kokkos,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(kohort_without_kokkos_library INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(kohort_without_kokkos_library INTERFACE $<TARGET_PROPERTY:Kokkos::kokkos,INTERFACE_COMPILE_OPTIONS>)
target_compile_features(kohort_without_kokkos_library INTERFACE cxx_std_20)
target_link_libraries(kohort_without_kokkos_library INTERFACE fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})
