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
             const auto port = comm.open_port({.team_size = 256});
             const auto expect_budgets = [&](const char* call, std::size_t count, bool launched,
                                             std::uint64_t instructions) {
               const auto sum = SumOfDoubles::on(comm, count);
               const auto make = [&] {
                 if (launched) sum(comm);
                 else Kokkos::parallel_for("sum", port.policy(), TeamCalls<SumOfDoubles>{port, sum});
               };
               make();  // the first accounts for the calls of connecting
               comm.fence();
               const emulator::Counts counts = counts_without_waiting(comm, make);
               EXPECT_EQ(sum.wrong(comm), 0U);
               if (comm.rank() != 0) return;
               const emulator::Tally& all = counts.all;
               const auto accesses = [&](Memory memory) {
                 return all.loads[memory] + all.stores[memory] + all.atomics[memory];
               };
               fmt::print("{}\n", call);
               expect_within(
                   {{"launches", counts.launches, 1},
                    {"instructions of the busiest thread", counts.busiest.instructions, instructions},
                    {"barriers", counts.busiest.barriers, 9},
                    {"fences and releases", all.fences + all.releases, 0},
                    {"loads from the peer", all.loads[Memory::peer], 0},
                    {"accesses to the stack", accesses(Memory::local), 0},
                    {"accesses to pinned or managed memory", accesses(Memory::pinned) + accesses(Memory::managed), 0}});
             };
             expect_budgets("8 B in a kernel", 1, false, 530);
             expect_budgets("4 KiB in a kernel", 512, false, 800);
             expect_budgets("8 B from the host", 1, true, 600);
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
