# An application outside Kohort's tree. check.sh copies it, with its one source, and builds it in each way.
cmake_minimum_required(VERSION 3.21)
project(application CXX)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(OWN_KOKKOS)
  find_package(Kokkos REQUIRED)
  if(Kokkos_VERSION VERSION_LESS 4)
    # Debian's package names an include folder that it does not ship.
    set_target_properties(Kokkos::kokkos PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${Kokkos_INCLUDE_DIRS}")
  endif()
  set_property(TARGET Kokkos::kokkos APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS THE_APPLICATIONS_KOKKOS)
  set(CMAKE_DISABLE_FIND_PACKAGE_Kokkos ON)
endif()

if(KOHORT_FOLDER)
  add_subdirectory(${KOHORT_FOLDER} kohort)
elseif(KOHORT_URL)
  include(FetchContent)
  FetchContent_Declare(kohort GIT_REPOSITORY ${KOHORT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(kohort)
else()
  find_package(kohort REQUIRED)
endif()

add_executable(application main.cpp)
target_link_libraries(application PRIVATE $<IF:$<TARGET_EXISTS:kohort::mpi>,kohort::mpi,kohort::kohort>)
