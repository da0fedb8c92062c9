// Failures during set-up, and how survivors go on.

#include <csignal>

#include "harness/deaths.hpp"
#include "harness/resources.hpp"

using namespace test;
using namespace kohort;
using namespace std::chrono_literals;
using Direct = Policy<topology::Flat, algorithm::Direct>;

namespace {

int steps_to_live = 0;
void count_step() {
  if (--steps_to_live == 0) raise(SIGKILL);
}

/// Each exchange of a communicator made after this is a Kokkos Tools region, and so two steps.
void count_regions_as_steps() {
  Kokkos::Tools::Experimental::set_push_region_callback([](const char*) { count_step(); });
  Kokkos::Tools::Experimental::set_pop_region_callback(count_step);
}

/// Leaves this process `spare` bytes of address space for a scope.
class ShortOfMemory {
 public:
  explicit ShortOfMemory(std::size_t spare) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &usual_);
    const rlimit limit{pages * static_cast<std::size_t>(sysconf(_SC_PAGESIZE)) + spare, usual_.rlim_max};
    setrlimit(RLIMIT_AS, &limit);
  }
  ShortOfMemory(const ShortOfMemory&) = delete;
  ShortOfMemory& operator=(const ShortOfMemory&) = delete;
  ~ShortOfMemory() { setrlimit(RLIMIT_AS, &usual_); }

 private:
  rlimit usual_{};
};

/// While it is 0, this thread's `new` fails. It counts down to that unless it is negative.
thread_local int allocations_left = -1;

}  // namespace

#if !defined(__SANITIZE_ADDRESS__)
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* memory = allocations_left == 0 ? nullptr : std::malloc(bytes + (bytes == 0 ? 1 : 0));
  if (memory == nullptr) throw std::bad_alloc();
  if (allocations_left > 0) --allocations_left;
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
#endif

TEST_CASE("survivors shrink to a working communicator", "[failures]") {
  const UniqueId id = UniqueId::generate();
  fork_each(5, [&](int rank) {
    Comm comm = test::connect(id, rank, 5);
    if (rank == 0) raise(SIGKILL);
    if (rank == 3) return;
    EXPECT_ERROR(barrier(comm, Direct{}), peer_lost, "rank");
    Comm rest = comm.shrink();
    EXPECT_ERROR(comm.shrink(), invalid_state, "already");
    std::vector<int> members(rest.size());
    all_gather(rest, rank, members, Direct{});
    EXPECT(members == std::vector{1, 2, 4});
  });
  require_expectations_met();
}

TEST_CASE("a death at any step of a set-up call is named on all survivors, who shrink", "[failures]") {
  for (const SetUpCall& call : set_up_calls) {
    int step = 0;
    for (bool died = true; died;) {
      ++step;
      CAPTURE(call.name, step);
      const UniqueId id = UniqueId::generate();
      const Forked<std::atomic<int>> regrouped;
      const std::vector<int> statuses = fork_each(3, [&](int rank) {
        start_kokkos_on_one_thread();
        count_regions_as_steps();
        Comm comm = test::connect(id, rank, 3, {.timeout = 20s});
        steps_to_live = rank == 1 ? step : 0;
        try {
          Made made;
          call.make(comm, made);
          EXPECT(comm.status() == CommunicatorState::ready);
        } catch (const Error& error) {
          EXPECT_ERROR(throw Error(error), peer_lost, "rank 1 has exited");
          Comm rest = comm.shrink();
          expect_working(rest);
          *regrouped += rest.size() == 2 ? 1 : 0;
        }
      });
      died = WIFSIGNALED(statuses[1]);
      CHECK(*regrouped == (died ? 2 : 0));
      require_expectations_met();
    }
    CHECK(step > 6);
  }
}

TEST_CASE("a death in any exchange of connect is named on all", "[failures]") {
  for (const int victim : {0, 2})
    for (int step = 1; step <= 14; ++step) {  // before and after each of seven exchanges
      CAPTURE(victim, step);
      const UniqueId id = UniqueId::generate();
      const std::vector<int> statuses = fork_each(4, [&](int rank) {
        if (rank != victim)
          return EXPECT_ERROR(test::connect(id, rank, 4, {.timeout = 20s}), peer_lost, fmt::format("rank {} ", victim));
        steps_to_live = step;
        detail::Rendezvous rendezvous(detail::meeting_place(id), rank, 4, 20 * detail::second);
        const detail::Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
          count_step();
          rendezvous.exchange(mine, all, bytes);
          count_step();
        };
        std::vector<detail::Vote> votes(4);
        detail::Setup("connect", rank, votes, exchange).run([&](const detail::Exchange& everyone) {
          detail::Bootstrap(rank, 4, everyone, nullptr).run({});
        });
      });
      CHECK(WIFSIGNALED(statuses[victim]));
      require_expectations_met();
    }
}

TEST_CASE("a rank that dies while connect waits for another is named, to that one too", "[failures]") {
  const UniqueId id = UniqueId::generate();
  const Forked<std::atomic<bool>> heard;
  fork_each(4, [&](int rank) {
    if (rank == 1) alarm(1);
    while (rank == 3 && !*heard) sleep_ms(1);
    EXPECT_ERROR(test::connect(id, rank, 4, {.timeout = 20s}), peer_lost, "rank 1 went away");
    *heard = true;
  });
  // This one ends before it has said who it is.
  fork_each(3, [&](int rank) {
    if (rank != 1) return EXPECT_ERROR(test::connect(id, rank, 3, {.timeout = 20s}), peer_lost, "rank 1 went away");
    while (!detail::LocalSocket::try_connect(detail::meeting_place(id))) sleep_ms(1);
  });
  require_expectations_met();
}

TEST_CASE("shrink drops a rank that dies in it, and can be called again after a timeout", "[failures]") {
  const UniqueId id = UniqueId::generate();
  const Forked<std::atomic<int>> timed_out;
  fork_each(5, [&](int rank) {
    Comm comm = test::connect(id, rank, 5, {.timeout = 2s});
    if (rank == 0) raise(SIGKILL);
    if (rank == 4) {
      while (*timed_out < 3) sleep_ms(1);
    } else {
      EXPECT_ERROR(comm.shrink(), timeout, "rank 4 is alive");
      ++*timed_out;
    }
    if (rank == 2) raise(SIGKILL);  // the others have counted it in
    Comm rest = comm.shrink();
    std::vector<int> members(rest.size());
    all_gather(rest, rank, members, Direct{});
    EXPECT(members == std::vector{1, 3, 4});
  });
  require_expectations_met();
}

TEST_CASE("shrink releases a rank that waits on a part of the communicator", "[failures]") {
  on_ranks({3}, [](Comm& comm) {
    Comm copy = comm.dup();
    Comm pair = copy.split(comm.rank() / 2);
    if (comm.rank() == 2) return;
    if (comm.rank() == 0) EXPECT_ERROR(barrier(pair, Direct{}), aborted, "rank 1 waits in shrink");
    Comm rest = comm.shrink();
    EXPECT_EQ(all_reduce(rest, 1, sum, Direct{}), 2);
  });
}

TEST_CASE("a plan is refused once its communicator has been replaced", "[failures]") {
  on_ranks({2}, [](Comm& comm) {
    std::vector<int> data{1};
    Plan plan(comm);
    all_reduce(plan, data, sum, Direct{});
    plan.run();
    Comm old = std::exchange(comm, comm.dup());
    EXPECT_ERROR(plan.start(), invalid_state, "replaced");
    std::swap(old, comm);
    plan.start().wait();
    barrier(comm, Direct{});

    comm = comm.shrink();
    EXPECT_ERROR(plan.run(), invalid_state, "replaced");
    EXPECT_ERROR(plan.start(), invalid_state, "replaced");
    EXPECT_ERROR(all_reduce(plan, data, sum, Direct{}), invalid_state, "replaced");
    EXPECT_EQ(data[0], 4);
  });
}

TEST_CASE("a set-up call is unavailable on all if one rank runs out of memory", "[failures]") {
  if (sanitized) {
    WARN("skipped: the sanitizer needs address space and a heap of its own");
    return;
  }
  // One rank has ever more address space, or allocations, until the call succeeds.
  const auto sweep = [](Comm& comm, const SetUpCall& call, bool heap) {
    Made made;
    int refusals = -1;
    for (std::size_t spare = 0; !made.any(); spare += spare / 16 + (64 << 10)) {
      ++refusals;
      try {
        std::optional<ShortOfMemory> shortage;
        detail::Access::state(comm).spare_windows->take();
        if (comm.rank() == 2 && heap) allocations_left = refusals;
        else if (comm.rank() == 2) shortage.emplace(spare);
        call.make(comm, made);
        allocations_left = -1;
      } catch (const Error& error) {
        allocations_left = -1;
        EXPECT_ERROR(throw Error(error), unavailable, comm.rank() == 2 ? "rank" : "rank 2");
      }
      EXPECT_EQ(all_reduce(comm, made.any() ? 1 : 0, sum, Direct{}), made.any() ? 3 : 0);
    }
    made.use_and_release(comm);
    EXPECT(refusals > 0 || !heap);  // a small call may find all that it needs in the heap
  };
  on_ranks({3}, [&](Comm& comm) {
    const int segments = segments_mapped();
    const int descriptors = descriptors_open();
    for (const SetUpCall& call : set_up_calls)
      for (const bool heap : {true, false}) sweep(comm, call, heap);
    detail::Access::state(comm).spare_windows->take();
    EXPECT(segments_mapped() == segments && descriptors_open() == descriptors);
  });
}
