#pragma once

// Kohort for MPI programs. CMake target kohort::mpi.

#include <boost/mpi/communicator.hpp>
#include <kohort/communicator/mpi_connect.hpp>
#include <kohort/kohort.hpp>

namespace kohort {

namespace mpi {

/// Collective over `world`, which is an MPI_Comm or a boost::mpi::communicator. Ranks keep their numbers.
template <class Space = Kokkos::DefaultExecutionSpace>
[[nodiscard]] Communicator<Space> connect(MPI_Comm world, const Options& options = {}) {
  return detail::Access::make<Communicator<Space>>(detail::connect_over_mpi(world, options));
}

/// The same on an execution-space instance, and so on its device.
template <class Space>
  requires Kokkos::is_execution_space<Space>::value
[[nodiscard]] Communicator<Space> connect(MPI_Comm world, const Space& space, const Options& options = {}) {
  return detail::Access::make<Communicator<Space>>(detail::connect_over_mpi(world, options), space);
}

/// The same with hosts and pods from a rank table.
template <class Space = Kokkos::DefaultExecutionSpace, detail::RankDirectory Table>
[[nodiscard]] Communicator<Space> connect(MPI_Comm world, const Table& table, Options options = {}) {
  options.hosts.clear();
  options.pods.clear();
  for (int rank = 0; rank < table.size(); ++rank) {
    options.hosts.push_back(table.host_of(rank));
    options.pods.push_back(table.pod_of(rank));
  }
  return connect<Space>(world, options);
}

}  // namespace mpi
}  // namespace kohort
