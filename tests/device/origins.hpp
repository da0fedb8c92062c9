#pragma once

// The places from which the device tests make each call.

#include "../harness/ranks.hpp"
#include "graph.hpp"

namespace test {

/// Two algorithms make a far smaller kernel than all of them.
using Direct = kohort::Policy<kohort::topology::Flat, kohort::algorithm::Direct>;

/// A call of more than 16 KiB is divided between the teams.
inline const kohort::Options two_teams{.teams = 2};

struct Origin {
  const char* name;
  int threads = 0;  ///< Of the team that makes the calls, lanes included; 0 for the host.
  int lanes = 1;
  bool captured = false;
};

/// The graph comes first, so that it holds the first launch of each kernel.
inline constexpr Origin origins[] = {
#ifdef KOKKOS_ENABLE_CUDA
    {.name = "a graph", .captured = true},
#endif
    {.name = "the host"},
    {.name = "a team of 32", .threads = 32},
    {.name = "a team of 256", .threads = 256},
    {.name = "a team of 16 with 4 lanes", .threads = 64, .lanes = 4}};

inline Kokkos::TeamPolicy<> teams_of(const kohort::Port<>& port, const Origin& origin) {
  const auto space = port.policy().space();
  return {space, port.teams(), std::min(origin.threads / origin.lanes, space.concurrency()), origin.lanes};
}

/// Queues what `calls()` does, directly or through a graph.
void call_from_host([[maybe_unused]] const Origin& origin, [[maybe_unused]] Comm& comm,
                    const std::invocable auto& calls) {
#ifdef KOKKOS_ENABLE_CUDA
  if (origin.captured) return Graph(comm.space(), calls).replay();
#endif
  calls();
}

template <class Calls>
struct TeamCalls {
  kohort::Port<> port;
  Calls calls;

  KOKKOS_FUNCTION void operator()(const Team& team) const { calls(port(team)); }
};

/// Runs `calls(caller)` once, and waits for it. `port` is the communicator's, and has one team.
template <class Calls>
void call_from(const Origin& origin, Comm& comm, const kohort::Port<>& port, const Calls& calls) {
  if (origin.threads > 0) Kokkos::parallel_for(origin.name, teams_of(port, origin), TeamCalls<Calls>{port, calls});
  else call_from_host(origin, comm, [&] { calls(comm); });
  comm.fence();
}

}  // namespace test

/// Checks that a count of wrong results is zero, and names the origin if it is not.
#define EXPECT_NONE(origin, ...) \
  ::test::record((__VA_ARGS__) == 0, fmt::format("{}, from {}", #__VA_ARGS__, (origin).name), __FILE__, __LINE__)
