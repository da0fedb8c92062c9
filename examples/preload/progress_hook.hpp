#pragma once

// MPI promises that a request moves on while its rank waits in any MPI call, so MPI's own progress engine must poll
// Kohort's requests. The standard has no way to ask for that. Open MPI has one, and MPICH from 4.3.

#include <mpi.h>

#include <memory>

namespace preload {

/// The work behind a generalized request.
struct Polled {
  Polled() = default;
  Polled(const Polled&) = delete;
  Polled& operator=(const Polled&) = delete;
  virtual ~Polled() = default;

  /// True once it has ended. One thread at a time calls it, inside any MPI call.
  virtual bool poll() noexcept = 0;

  int code = MPI_SUCCESS;  ///< What a wait for the request returns.
  MPI_Request request = MPI_REQUEST_NULL;
};

bool has_progress_hook();

/// Polls it once. MPI owns it from then on, and polls it until it ends.
MPI_Request start_polling(std::unique_ptr<Polled> polled);

/// Gives MPI's progress engine a turn.
void drive_mpi();

/// While this thread is inside such a poll, it must make no call that drives MPI.
bool is_inside_hook();

}  // namespace preload
