#pragma once

// The library's one MPI communicator: a copy of MPI_COMM_WORLD, made inside MPI_Init. It makes none later, because that
// can wait for ever behind the program's MPI_Comm_idup, and would use up MPICH's two thousand contexts.

#include <mpi.h>

#include <optional>
#include <vector>

namespace preload {

/// Collective, once MPI has started. A second call does nothing.
void open_world();

/// MPI_COMM_NULL before `open_world`. Its errors are returned.
MPI_Comm private_world();

/// The first of `count` tags on which only the caller will ever receive. None once they have run out.
std::optional<int> reserve_tags(int count);

/// One that is never reserved.
int unused_tag();

/// For each rank of an intracommunicator, its rank in the world, or MPI_UNDEFINED.
std::vector<int> ranks_in_world(MPI_Comm comm);

}  // namespace preload
