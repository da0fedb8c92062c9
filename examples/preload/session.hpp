#pragma once

// libkohort_mpi.so defines MPI's blocking collectives, so that LD_PRELOAD puts Kohort under an unmodified program.
// Whether a call is served depends only on what MPI requires to be the same on all ranks.

#include <kohort/mpi.hpp>

#define KOHORT_INTERPOSE extern "C" __attribute__((visibility("default"))) int

namespace preload {

using Comm = kohort::Communicator<>;

/// A copy of a communicator without its attributes, so that none of the program's callbacks runs.
struct BareCopy {
  MPI_Comm comm = MPI_COMM_NULL;

  explicit BareCopy(MPI_Comm original) {
    kohort::detail::check_mpi(PMPI_Comm_split(original, 0, 0, &comm), "MPI_Comm_split");
  }
  BareCopy(const BareCopy&) = delete;
  BareCopy& operator=(const BareCopy&) = delete;
  ~BareCopy() { PMPI_Comm_free(&comm); }
};

/// Null unless `comm` is an intracommunicator of a running MPI. The first call on one is collective.
Comm* attached_to(MPI_Comm comm);

/// Hands an error to the communicator's handler, which by default ends the program.
int report(MPI_Comm comm, const std::exception& error);

void count_call(bool served);

/// Runs `serve(Comm&)`, or else returns `forward()`.
template <std::invocable Forward, std::invocable<Comm&> Serve>
int interpose(MPI_Comm comm, bool servable, const Forward& forward, const Serve& serve) {
  try {
    Comm* const ours = servable ? attached_to(comm) : nullptr;
    count_call(ours != nullptr);
    if (ours == nullptr) return forward();
    serve(*ours);
    return MPI_SUCCESS;
  } catch (const std::exception& error) {
    return report(comm, error);
  }
}

inline std::size_t checked_count(int count) {
  if (count < 0) throw std::invalid_argument(fmt::format("kohort: a count is {}", count));
  return static_cast<std::size_t>(count);
}

}  // namespace preload
