# Used by the build and by the installed package. An application's own targets always win.

macro(kohort_find_dependencies)
  if(NOT TARGET Kokkos::kokkos)
    # Kokkos 3 refuses GNU extensions.
    if(NOT DEFINED CMAKE_CXX_EXTENSIONS)
      set(CMAKE_CXX_EXTENSIONS OFF)
    endif()
    find_package(Kokkos REQUIRED HINTS ${KOHORT_KOKKOS_HINT})
    if(Kokkos_VERSION VERSION_LESS 4 AND Kokkos_INCLUDE_DIRS)
      # Debian's package names an include folder that it does not ship.
      set_target_properties(Kokkos::kokkos PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${Kokkos_INCLUDE_DIRS}")
    endif()
  endif()
  if(NOT TARGET fmt::fmt)
    find_package(fmt 9 REQUIRED)
  endif()
  find_package(Threads REQUIRED)
  # Under nvcc, fmt 9 turns its constexpr functions off and still calls them at compile time.
  set(KOHORT_FMT_DEFINITIONS "")
  if(Kokkos_ENABLE_CUDA AND NOT fmt_VERSION VERSION_GREATER_EQUAL 10)
    set(KOHORT_FMT_DEFINITIONS FMT_USE_CONSTEXPR=1)
  endif()
endmacro()

macro(kohort_find_mpi)
  if(NOT TARGET MPI::MPI_CXX)
    set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out the C++ bindings that MPI 3 removed")
    find_package(MPI COMPONENTS CXX)
  endif()
  if(TARGET MPI::MPI_CXX AND NOT TARGET Boost::mpi)
    find_package(Boost 1.74 CONFIG QUIET COMPONENTS mpi)
  endif()
endmacro()
