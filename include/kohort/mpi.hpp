#pragma once

// Kohort for MPI programs. CMake target kohort::mpi.

#include <boost/mpi/communicator.hpp>
#include <kohort/engine/mpi/network.hpp>
#include <kohort/kohort.hpp>

namespace kohort {
namespace detail {

inline std::unique_ptr<State> connect_over_mpi(MPI_Comm world, const Options& options) {
  if (!mpi_is_running())
    throw Error(ErrorCode::invalid_state, "mpi::connect must come between MPI_Init and MPI_Finalize");
  int inter = 0;
  if (world != MPI_COMM_NULL) MPI_Comm_test_inter(world, &inter);
  if (world == MPI_COMM_NULL || inter != 0)
    throw Error(ErrorCode::invalid_argument, "mpi::connect needs an intracommunicator");

  // A malformed setting is reported to all ranks once they have met.
  Nanoseconds timeout = 0;
  int size = 0;
  MPI_Comm_size(world, &size);
  try {
    timeout = Settings(options, size).timeout;
  } catch (const Error&) {
    timeout = 1800 * second;
  }
  // MPI cannot give up a collective, so after a timeout it keeps the place for the result.
  auto duplicate = std::make_unique<MPI_Comm>(MPI_COMM_NULL);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Comm_idup(world, duplicate.get(), &request), "MPI_Comm_idup");
  int done = 0;
  for (const Nanoseconds began = now();; stand_aside(now() - began)) {
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done != 0) break;
    if (timeout != 0 && now() - began > timeout) {
      static_cast<void>(duplicate.release());  // NOLINT(bugprone-unused-return-value)
      throw Error(ErrorCode::timeout, "mpi::connect timed out: not all ranks have called it");
    }
  }

  auto network = std::make_shared<MpiNetwork>(*duplicate);
  const boost::mpi::communicator ours(*duplicate, boost::mpi::comm_attach);
  const Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
    check_mpi(MPI_Allgather(mine, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, ours),
              "MPI_Allgather");
  };
  return Establishment(ours.rank(), ours.size(), exchange, std::move(network)).run(options);
}

}  // namespace detail

namespace mpi {

/// Collective over `world`, which is an MPI_Comm or a boost::mpi::communicator. Ranks keep their numbers.
template <class Space = Kokkos::DefaultExecutionSpace>
[[nodiscard]] Communicator<Space> connect(MPI_Comm world, const Options& options = {}) {
  return detail::Access::make<Communicator<Space>>(detail::connect_over_mpi(world, options));
}

/// The same on an execution-space instance.
template <class Space>
  requires Kokkos::is_execution_space<Space>::value
[[nodiscard]] Communicator<Space> connect(MPI_Comm world, const Space& space, const Options& options = {}) {
  Communicator<Space> comm = connect<Space>(world, options);
  comm.set_space(space);
  return comm;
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
