#pragma once

#include <kohort/communicator/bootstrap.hpp>
#include <kohort/engine/mpi/network.hpp>

namespace kohort::detail {

inline std::unique_ptr<State> connect_over_mpi(MPI_Comm world, const Options& options) {
  if (!mpi_is_running())
    throw Error(ErrorCode::invalid_state, "mpi::connect must come between MPI_Init and MPI_Finalize");
  int inter = 0;
  if (world != MPI_COMM_NULL) MPI_Comm_test_inter(world, &inter);
  if (world == MPI_COMM_NULL || inter != 0)
    throw Error(ErrorCode::invalid_argument, "mpi::connect needs an intracommunicator");

  const Nanoseconds timeout = Settings<>::timeout_to_connect(options);
  auto network = std::make_shared<MpiNetwork>();
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &size);
  std::vector<Vote> votes(size);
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

  MPI_Comm ours = *duplicate;
  network->open(ours);
  // By the profiling name, so that a library which serves collectives does not see this one.
  const Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
    check_mpi(PMPI_Allgather(mine, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, ours),
              "MPI_Allgather");
  };
  std::unique_ptr<State> state;
  Setup("mpi::connect", rank, votes, exchange).run([&](const Exchange& everyone) {
    state = Bootstrap(rank, size, everyone, network).run(options);
  });
  state->host->execute_short = relayed_one_shot(RelayedTags{});
  return state;
}

}  // namespace kohort::detail
