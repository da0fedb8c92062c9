# It loads into any program of this MPI, so it links neither Kokkos nor Boost, and exports only MPI's names.
add_library(kohort_preload MODULE c_names.cpp fortran_names.cpp summary.cpp world.cpp progress_hook.cpp session.cpp
  moving.cpp reducing.cpp starting.cpp folds.cpp)
target_link_libraries(kohort_preload PRIVATE kohort_without_kokkos_library MPI::MPI_CXX)
target_link_options(kohort_preload PRIVATE
  "LINKER:--as-needed,--no-undefined,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# The files that use Kohort have much of it in common.
set_source_files_properties(session.cpp moving.cpp reducing.cpp starting.cpp folds.cpp PROPERTIES UNITY_GROUP kohort)
set_target_properties(kohort_preload PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_target_properties(kohort_preload PROPERTIES OUTPUT_NAME kohort_mpi CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kohort_preload DESTINATION lib)
