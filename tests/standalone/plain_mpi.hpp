#pragma once

// What the files of the plain MPI program share.

#include <mpi.h>

#include <cstdio>
#include <string>

inline int failures = 0;
inline int to_serve = 0;
inline int to_forward = 0;

inline void expect(bool passed, const std::string& what) {
  if (!passed) std::fprintf(stderr, "wrong: %s\n", what.c_str());
  failures += passed ? 0 : 1;
}

struct Ranks {
  MPI_Comm comm;
  int rank = 0;
  int size = 0;

  explicit Ranks(MPI_Comm given) : comm(given) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }

  /// For a call that is served unless the rank is alone.
  void count_call() const { ++(size > 1 ? to_serve : to_forward); }

  void barrier() const {
    MPI_Barrier(comm);
    count_call();
  }
};

void reduce_everything(const Ranks& world);
void survive_mistakes(const Ranks& world);
