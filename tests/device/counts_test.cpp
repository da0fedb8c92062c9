// What the emulator counts, held to budgets.

#include "doubles.hpp"

namespace test {
namespace {

using emulator::Memory;

struct Budget {
  const char* what;
  std::uint64_t count;
  std::uint64_t most;
};

void expect_within(std::initializer_list<Budget> budgets) {
  for (const auto& [what, count, most] : budgets) {
    fmt::print("  {:<40}{:>8} of {}\n", what, count, most);
    record(count <= most, fmt::format("{}: {}, and the budget is {}", what, count, most), __FILE__, __LINE__);
  }
}

/// Rank 0's counts of a call for which its peer came first, so that they do not depend on timing.
emulator::Counts counts_without_waiting(Comm& comm, const std::function<void()>& call) {
  emulator::Counts counts;
  for (int delay = 100, waited = 1; waited != 0 && delay < 10000; delay *= 2) {
    emulator::reset_counts();
    if (comm.rank() == 0) sleep_ms(delay);
    call();
    comm.fence();
    counts = emulator::counts();
    waited = counts.all.waits != 0 ? 1 : 0;
    kohort::broadcast(comm, std::span(&waited, 1), 0, Direct{});
  }
  return counts;
}

}  // namespace

TEST_CASE("A short sum keeps to its budgets", "[counts]") {
  if (skipped_on_a_gpu()) return;
  on_ranks({2},
           [](Comm& comm) {
             const auto port = comm.open_port({.team_size = 32});
             const auto sum = SumOfDoubles::on(comm, 1);
             const auto launched = counts_without_waiting(comm, [&] { sum(comm); });
             const auto in_kernel = counts_without_waiting(
                 comm, [&] { Kokkos::parallel_for("sum", port.policy(), TeamCalls<SumOfDoubles>{port, sum}); });
             EXPECT_EQ(sum.wrong(comm), 0U);
             if (comm.rank() != 0) return;
             const auto on_the_bus = [](const emulator::Tally& tally) {
               return tally.loads[Memory::pinned] + tally.stores[Memory::pinned];
             };
             expect_within({{"from the host: launches", launched.launches, 1},
                            {"from the host: leader's instructions", launched.busiest.instructions, 5500},
                            {"from the host: barriers", launched.busiest.barriers, 9},
                            {"from the host: fences", launched.all.fences, 0},
                            {"from the host: accesses to pinned memory", on_the_bus(launched.all), 85},
                            {"from a team: leader's instructions", in_kernel.busiest.instructions, 1350},
                            {"from a team: barriers", in_kernel.busiest.barriers, 3},
                            {"from a team: fences", in_kernel.all.fences, 0},
                            {"from a team: accesses to pinned memory", on_the_bus(in_kernel.all), 7}});
           },
           {.teams = 1});
}

TEST_CASE("Kernels that fail a communicator make no atomic update of pinned memory", "[counts]") {
  if (skipped_on_a_gpu()) return;
  const auto expect_claimed_on_the_device = [] {
    const emulator::Accesses atomics = emulator::counts().all.atomics;
    EXPECT_EQ(atomics[Memory::pinned] + atomics[Memory::managed], 0U);
    EXPECT(atomics[Memory::device] > 0);
  };
  // Every thread of two teams fails it at once.
  on_ranks(
      {1},
      [&](Comm& comm) {
        const auto port = comm.open_port();
        Kokkos::parallel_for("too many", Kokkos::TeamPolicy<>(comm.space(), 3, 32),
                             TeamCalls<SumOfDoubles>{port, SumOfDoubles::on(comm, 1)});
        EXPECT_ERROR(comm.fence(), invalid_argument, "a port opened for 1 teams");
        expect_claimed_on_the_device();
        comm.abort();
        EXPECT_ERROR(comm.fence(), invalid_argument, "a port opened for 1 teams");
      },
      two_teams);
}

}  // namespace test
