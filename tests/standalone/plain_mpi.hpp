#pragma once

// What the files of the plain MPI program share.

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <string>

inline int failures = 0;
inline int to_serve = 0;
inline int to_forward = 0;

inline void expect(bool passed, const std::string& what) {
  if (!passed) std::fprintf(stderr, "wrong: %s\n", what.c_str());
  failures += passed ? 0 : 1;
}

inline bool is_one_host() {
  const char* const hosts = std::getenv("KOHORT_HOSTS");
  return hosts == nullptr || *hosts == 0;
}

/// For those that are served on one host, if MPI can be made to poll them.
inline void count_requests(int count) {
#if defined(OPEN_MPI) || MPICH_NUMVERSION >= 40300000
  (is_one_host() ? to_serve : to_forward) += count;
#else
  to_forward += count;
#endif
}

struct Ranks {
  MPI_Comm comm;
  int rank = 0;
  int size = 0;
  bool by_requests;  ///< EITHER_WAY starts a request, and waits for it.

  explicit Ranks(MPI_Comm given, bool requests = false) : comm(given), by_requests(requests) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }

  /// For a call that is served unless the rank is alone.
  void count_call() const { ++(size > 1 ? to_serve : to_forward); }

  /// The same for one of EITHER_WAY's.
  void count_either() const { by_requests ? count_requests(1) : count_call(); }

  void barrier() const {
    MPI_Barrier(comm);
    count_call();
  }
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it pastes names
#define EITHER_WAY(g, Name, name, ...)                                                                  \
  [&] {                                                                                                 \
    MPI_Request request = MPI_REQUEST_NULL;                                                             \
    (g).by_requests ? MPI_I##name(__VA_ARGS__, (g).comm, &request) : MPI_##Name(__VA_ARGS__, (g).comm); \
    MPI_Wait(&request, MPI_STATUS_IGNORE);                                                              \
    (g).count_either();                                                                                 \
  }()

void use_requests(const Ranks& world);
void reduce_everything(const Ranks& world);
void survive_mistakes(const Ranks& world);
