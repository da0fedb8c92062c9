// Seeded stress. KOHORT_STRESS_SEED, KOHORT_STRESS_CALLS and KOHORT_STRESS_KILLS scale it up.

#include <sys/time.h>

#include <csignal>

#include "harness/deaths.hpp"
#include "harness/resources.hpp"
#include "harness/stress.hpp"

using namespace test;
using namespace kohort;

namespace {

constexpr int most_killed_ranks = 6;

/// Shared with the ranks.
struct Scoreboard {
  std::atomic<std::uint64_t> killed_at[most_killed_ranks];
  std::atomic<std::uint64_t> slowest_report;
  std::atomic<int> survivors;
  std::atomic<int> unannounced;  ///< Ranks that could only time out, because a victim died before it reached anyone.
};
std::atomic<std::uint64_t>* own_death = nullptr;

/// One job, in which one or two ranks are killed. All its ranks draw the same numbers.
class KillTrial {
 public:
  /// The phases are `set_up_calls`, and then these.
  static constexpr std::size_t collectives = std::size(set_up_calls), connecting = collectives + 1,
                               shrinking = collectives + 2, phases = collectives + 3;

  KillTrial(Scoreboard& board, std::size_t phase, int victims, std::uint64_t seed)
      : board_(board),
        phase_(phase),
        seed_(seed),
        random_(seed),
        ranks_(victims + 1 + static_cast<int>(random_() % 4)) {
    std::vector<int> order(ranks_);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    // A shrink or a connect is over in a millisecond or two, and the other phases are loops.
    const std::uint64_t span = phase == collectives ? 60000 : phase < collectives ? 8000 : 2000;
    for (int i = 0; i < victims; ++i) lifetimes_[order[i]] = 1 + static_cast<int>(random_() % span);
    survivors_ = ranks_ - victims;
  }

  /// Returns how many survivors did not come through.
  int run() {
    for (auto& time : board_.killed_at) time = 0;
    board_.survivors = 0;
    fork_each(ranks_, [&](int rank) {
      start_kokkos_on_one_thread();
      const int descriptors = descriptors_open();
      live(rank);
      while (lifetimes_[rank] != 0) pause();
      EXPECT_EQ(descriptors_open(), descriptors);
      EXPECT_EQ(segments_mapped(), 0);
      ++board_.survivors;
    });
    return survivors_ - board_.survivors;
  }

 private:
  void arm(int rank) const {
    own_death = &board_.killed_at[rank];
    std::signal(SIGALRM, [](int) {
      *own_death = detail::now();
      raise(SIGKILL);
    });
    const itimerval timer{{0, 0}, {0, lifetimes_[rank]}};
    setitimer(ITIMER_REAL, &timer, nullptr);
  }

  void live(int rank) {
    Comm comm = phase_ == connecting ? connect_while_dying(rank) : test::connect(id_, rank, ranks_);
    if (!comm) return;
    try {
      if (phase_ != connecting) arm(rank);
      if (phase_ == collectives) mix_calls({&comm}, seed_, ~std::size_t{0});
      for (Made made; phase_ < collectives; made.use_and_release(comm)) set_up_calls[phase_].make(comm, made);
    } catch (const Error& error) {
      // A part that was split off has its own numbers, and its ranks may learn only that a neighbour has given up.
      hear(error, phase_ != 0);
    }
    // A victim that outlives a shrink is in the new communicator.
    const Stopwatch watch;
    do comm = comm.shrink();
    while (comm.size() > survivors_ && watch.seconds() < 30);
    EXPECT_EQ(comm.size(), survivors_);
    mix_calls({&comm}, seed_, 20);
  }

  Comm connect_while_dying(int rank) {
    if (lifetimes_[rank] != 0) sleep_ms(50);  // so that it mostly dies among the others, and not before they come
    arm(rank);
    const Stopwatch watch;
    try {
      return test::connect(id_, rank, ranks_, {.timeout = std::chrono::seconds(3)});
    } catch (const Error& error) {
      // Rank 0 waits out the timeout for a victim that never came, even if it has lost the other.
      if (error.code() != ErrorCode::timeout && (rank != 0 || watch.seconds() < 3)) hear(error, true);
      else board_.unannounced += record(names_victim(error) || lifetimes_[0] != 0, error.what(), __FILE__, __LINE__);
      return {};
    }
  }

  [[nodiscard]] bool names_victim(const Error& error) const {
    const std::string text = std::string(error.what()) + ' ';
    for (int rank = 0; rank < ranks_; ++rank)
      for (const char* end : {" ", ","})
        if (board_.killed_at[rank] != 0 && text.find(fmt::format("rank {}{}", rank, end)) != std::string::npos)
          return true;
    return false;
  }

  void hear(const Error& error, bool by_name) const {
    std::uint64_t first = ~std::uint64_t{0};
    for (const auto& time : board_.killed_at)
      if (time != 0) first = std::min<std::uint64_t>(first, time);
    const std::uint64_t delay = detail::now() - first;
    for (std::uint64_t seen = 0; seen < delay && !board_.slowest_report.compare_exchange_weak(seen, delay);) {
    }
    record(first != ~std::uint64_t{0} && error.code() == ErrorCode::peer_lost && (!by_name || names_victim(error)),
           error.what(), __FILE__, __LINE__);
  }

  Scoreboard& board_;
  std::size_t phase_;
  std::uint64_t seed_;
  std::mt19937_64 random_;
  int ranks_;
  int survivors_ = 0;
  int lifetimes_[most_killed_ranks] = {};  ///< In microseconds; 0 for a survivor.
  UniqueId id_ = UniqueId::generate();
};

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
  const Forked<Scoreboard> board;
  const std::size_t trials = stress_setting("KOHORT_STRESS_KILLS", 2 * KillTrial::phases);
  for (std::size_t trial = 0; trial < trials; ++trial) {
    const std::size_t phase = trial % KillTrial::phases;
    const int victims = 1 + static_cast<int>(trial / KillTrial::phases % 2);
    CAPTURE(trial, phase, victims);
    const int stuck =
        KillTrial(*board, phase, victims, 1000000 * stress_setting("KOHORT_STRESS_SEED", 1) + trial).run();
    REQUIRE(stuck == 0);
    require_expectations_met();
  }
  fmt::print(
      "{} trials; the slowest survivor heard after {:.0f} ms; {} timed out for a rank that never reached connect\n",
      trials, static_cast<double>(board->slowest_report) / 1e6, board->unannounced.load());
}
