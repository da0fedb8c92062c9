// Seeded stress. KOHORT_STRESS_SEED, KOHORT_STRESS_CALLS and KOHORT_STRESS_KILLS scale it up.

#include <sys/time.h>

#include <csignal>

#include "harness/processes.hpp"
#include "harness/resources.hpp"
#include "harness/stress.hpp"

using namespace test;
using namespace kohort;

namespace {

/// Shared with the ranks.
struct Scoreboard {
  std::atomic<std::uint64_t> killed_at;
  std::atomic<std::uint64_t> slowest_report;
  std::atomic<std::uint64_t> survivors;
};
Scoreboard* board = nullptr;

void die_after(int microseconds) {
  std::signal(SIGALRM, [](int) {
    board->killed_at = detail::now();
    raise(SIGKILL);
  });
  const itimerval timer{{0, 0}, {0, microseconds}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

void survive_a_kill(const UniqueId& id, int rank, int ranks, std::uint64_t seed) {
  Kokkos::initialize(detail::kokkos_settings_of(1, -1, true));
  const int descriptors = descriptors_open();
  {
    Comm comm = test::connect(id, rank, ranks);
    barrier(comm);
    std::mt19937_64 random(seed);
    const int lifetime = 1 + static_cast<int>(random() % 60000);
    if (rank == static_cast<int>(random() % ranks)) die_after(lifetime);
    try {
      mix_calls({&comm}, random(), ~std::size_t{0});
    } catch (const Error& error) {
      const std::uint64_t delay = detail::now() - board->killed_at;
      for (std::uint64_t seen = 0; seen < delay && !board->slowest_report.compare_exchange_weak(seen, delay);) {
      }
      record(board->killed_at != 0 && (error.code() == ErrorCode::peer_lost || error.code() == ErrorCode::aborted),
             error.what(), __FILE__, __LINE__);
    }
    Comm rest = comm.shrink();
    EXPECT_EQ(rest.size(), ranks - 1);
    mix_calls({&rest}, seed, 20);
    ++board->survivors;
  }
  EXPECT_EQ(descriptors_open(), descriptors);
  EXPECT_EQ(segments_mapped(), 0);
}

}  // namespace

TEST_CASE("random calls on several communicators", "[stress]") {
  const std::size_t calls = stress_setting("KOHORT_STRESS_CALLS", 3000);
  on_ranks({2, 3, 4}, [=](Comm& comm) {
    const int descriptors = descriptors_open();
    {
      Comm copy = comm.dup();
      Comm half = comm.split(comm.rank() % 2, -comm.rank());
      mix_calls({&comm, &copy, &half}, stress_setting("KOHORT_STRESS_SEED", 1), calls / 3 + 1);
    }
    EXPECT_EQ(descriptors_open(), descriptors);
  });
  fmt::print("{} calls, each checked on every rank\n", calls);
}

TEST_CASE("ranks killed at random moments", "[stress]") {
  board = static_cast<Scoreboard*>(
      mmap(nullptr, sizeof(Scoreboard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const std::size_t kills = stress_setting("KOHORT_STRESS_KILLS", 8);
  for (std::size_t kill = 0; kill < kills; ++kill) {
    CAPTURE(kill);
    const int ranks = 2 + static_cast<int>(kill % 4);
    const UniqueId id = UniqueId::generate();
    board->killed_at = board->survivors = 0;
    fork_each(ranks, [&](int rank) {
      survive_a_kill(id, rank, ranks, 1000 * stress_setting("KOHORT_STRESS_SEED", 1) + kill);
    });
    REQUIRE(board->survivors == ranks - 1U);
    require_expectations_met();
  }
  fmt::print("{} kills; the slowest survivor heard after {:.0f} ms\n", kills,
             static_cast<double>(board->slowest_report) / 1e6);
}
