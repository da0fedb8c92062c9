#pragma once

// Kernels that make calls and check them, on a device too.

#include <kohort/kohort.hpp>

#include "device_memory.hpp"

namespace test {

using Team = kohort::Port<>::Team;

/// Takes the place of EXPECT in a kernel.
struct Verdict {
  Kokkos::View<int> failed_line;

  KOKKOS_FUNCTION void operator()(bool passed, int line = __builtin_LINE()) const {
    if (!passed) Kokkos::atomic_exchange(failed_line.data(), line);
  }
  KOKKOS_FUNCTION void operator()(kohort::Status status, int line = __builtin_LINE()) const {
    (*this)(status.ok(), line);
  }
};

template <class Kernel>
struct Checked {
  Kernel kernel;
  Verdict verdict;

  KOKKOS_FUNCTION void operator()(const Team& team) const { kernel(team, verdict); }
};

template <std::invocable<const Team&> Kernel>
void in_kernel(const kohort::Port<>& port, Kernel kernel) {
  Kokkos::parallel_for("test", port.policy(), kernel);
}

/// Runs `kernel(team, expect)`, and waits for it.
template <class Kernel>
void check_in_kernel(const kohort::Port<>& port, Kernel kernel, const char* file = __builtin_FILE()) {
  const Verdict verdict{Kokkos::View<int>("failed line")};
  in_kernel(port, Checked<Kernel>{kernel, verdict});
  const int line = to_vector(verdict.failed_line)[0];
  record(line == 0, "a check in a kernel", file, line);
}

/// A port whose one team has two threads, if there are that many.
inline kohort::Port<> open_for_two_threads(kohort::Communicator<>& comm, int teams = 1) {
  return comm.open_port({.teams = teams, .team_size = std::min(2, comm.space().concurrency())});
}

}  // namespace test

/// Makes calls with `caller`, from a team or else from the host. They see variables by value. nvcc takes no generic
/// lambda as a kernel, so this is a macro.
#define FROM(from_a_team, comm, ...)                          \
  if (from_a_team) {                                          \
    const auto own_port = ::test::open_for_two_threads(comm); \
    ::test::in_kernel(                                        \
        own_port, KOKKOS_LAMBDA(const ::test::Team& team) {   \
          const auto caller = own_port(team);                 \
          __VA_ARGS__;                                        \
        });                                                   \
    (comm).close_port(own_port);                              \
  } else {                                                    \
    auto& caller = comm;                                      \
    __VA_ARGS__;                                              \
    (comm).fence();                                           \
  }
