include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/kohort)
install(DIRECTORY include/kohort TYPE INCLUDE)
install(TARGETS kohort EXPORT kohort)
install(FILES cmake/KohortBlas.cmake DESTINATION ${package_dir})
install(EXPORT kohort NAMESPACE kohort:: FILE kohortTargets.cmake DESTINATION ${package_dir})
if(TARGET kohort_mpi)
  install(TARGETS kohort_mpi EXPORT kohort_mpi)
  install(EXPORT kohort_mpi NAMESPACE kohort:: FILE kohortMpiTargets.cmake DESTINATION ${package_dir})
endif()

set(KOHORT_INSTALLED_KOKKOS "${Kokkos_DIR}" CACHE STRING
  "Where the installed package looks for Kokkos if the application has none; may be relative to the prefix")
configure_package_config_file(cmake/kohortConfig.cmake.in kohortConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS KOHORT_INSTALLED_KOKKOS)
write_basic_package_version_file(kohortConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/kohortConfig.cmake ${PROJECT_BINARY_DIR}/kohortConfigVersion.cmake
  cmake/KohortDependencies.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/([.]git|[.]deps|build[^/]*)/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
