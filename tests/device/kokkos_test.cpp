// The parts of Kokkos::Cuda that no call of Kohort's reaches. They matter where tests/kokkos_cuda supplies them.

#include "doubles.hpp"

namespace test {
namespace {

/// Each team reverses a row through its level-1 scratch, from pinned memory into managed memory.
struct Reversal {
  static constexpr int teams = 3, length = 100, size = teams * length;
  Kokkos::View<int*, Kokkos::CudaHostPinnedSpace> in{"in", size};
  Kokkos::View<int*, Kokkos::CudaUVMSpace> out{"out", size};

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    auto* const row = static_cast<int*>(team.team_scratch(1).get_shmem(length * sizeof(int)));
    const int first = team.league_rank() * length;
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, length), [&](int i) { row[i] = in(first + i); });
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, length), [&](int i) { out(first + i) = row[length - 1 - i]; });
  }
};

}  // namespace

TEST_CASE("Level-1 scratch, pinned and managed Views, and a launch through constant memory", "[kokkos]") {
  on_ranks({1}, [](Comm&) {
    constexpr int length = Reversal::length;
    const Reversal kernel;
    for (int i = 0; i < Reversal::size; ++i) kernel.in(i) = i;
    const auto teams = Kokkos::TeamPolicy<>(Reversal::teams, 32).set_scratch_size(1, Kokkos::PerTeam(1024));
    Kokkos::parallel_for("reversal",
                         Kokkos::Experimental::require(teams, Kokkos::Experimental::WorkItemProperty::HintHeavyWeight),
                         kernel);
    Kokkos::fence();
    int wrong = 0;
    for (int i = 0; i < Reversal::size; ++i)
      wrong += kernel.out(i) != i / length * length + length - 1 - i % length ? 1 : 0;
    EXPECT_EQ(wrong, 0);
  });
}

}  // namespace test
