#pragma once

// Only the MPI program has these.

#include <mpi.h>

#include "ranks.hpp"

namespace test {

/// kohort::mpi::connect, compiled once.
Comm connect(MPI_Comm world, const kohort::Options& options = {});

/// Runs `body` on the first ranks of the world, and fails the test case unless all their EXPECTs hold.
void on_mpi_ranks(int ranks, const std::function<void(MPI_Comm)>& body);

}  // namespace test
