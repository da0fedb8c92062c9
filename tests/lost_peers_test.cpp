#include <csignal>

#include "harness/deaths.hpp"
#include "harness/resources.hpp"

using namespace test;
using namespace kohort;
using namespace std::chrono_literals;
using Direct = Policy<topology::Flat, algorithm::Direct>;
using Ring = Policy<topology::Flat, algorithm::Ring>;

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

TEST_CASE("a rank that throws, exits or is killed is named, and spawn fails", "[failures]") {
  const std::pair<void (*)(), int> endings[] = {{[] { throw std::runtime_error("expected: a rank throws"); }, 1},
                                                {[] { _exit(7); }, 7},
                                                {[] { raise(SIGKILL); }, 128 + SIGKILL}};
  for (const auto& ending : endings) {
    const int result = test::spawn(4, [&](Comm& comm) {
      barrier(comm, Direct{});
      if (comm.rank() == 2) ending.first();
      // In a ring most ranks do not wait for rank 2 itself.
      std::vector<int> data(100000);
      const Stopwatch watch;
      EXPECT_ERROR(all_reduce(comm, data, sum, Ring{}), peer_lost, "all_reduce", "rank 2 has");
      EXPECT(watch.seconds() < 1.9);  // before spawn's own deadline
    });
    CHECK(result == ending.second);
    CHECK(tally().checks >= 12);
    require_expectations_met();
  }
}

TEST_CASE("a death is noticed while waiting for another rank, and spawn ends the rest", "[failures]") {
  const Stopwatch watch;
  CHECK(test::spawn(3, [](Comm& comm) {
          if (comm.rank() == 2) _exit(3);
          if (comm.rank() == 1) sleep_ms(50000);
          EXPECT_ERROR(broadcast(comm, 0, 1, Direct{}), peer_lost, "rank 2");
        }) == 3);
  CHECK(watch.seconds() < 30);
  require_expectations_met();
}

TEST_CASE("a rank that has done its part may leave", "[failures]") {
  on_ranks({3}, [](Comm& comm) {
    if (comm.rank() == 1) sleep_ms(500);
    EXPECT_EQ(kohort::reduce(comm, 1, sum, 0, Direct{}), comm.rank() == 0 ? 3 : 1);
  });
}

TEST_CASE("kernels, requests and messages notice a lost peer", "[failures]") {
  const std::function<void(Comm&, const Port<>&)> waits[] = {
      [](Comm& comm, const Port<>& port) {
        in_kernel(port,
                  [&](const Team& team) { EXPECT(barrier(port(team), Direct{}).code() == ErrorCode::peer_lost); });
        comm.fence();
      },
      [](Comm& comm, const Port<>&) { barrier(comm.async(), Direct{}).wait(); },
      [](Comm& comm, const Port<>&) { static_cast<void>(kohort::recv<int>(comm, 1)); }};
  for (const auto& wait : waits)
    on_ranks({2}, [&](Comm& comm) {
      const auto port = comm.open_port();
      if (comm.rank() == 0) EXPECT_ERROR(wait(comm, port), peer_lost, "rank 1");
    });
}

TEST_CASE("a timeout lists who has not arrived", "[failures]") {
  const Body body = [](Comm& comm) {
    EXPECT_EQ(broadcast(comm, 5, 0, Direct{}), 5);
    if (comm.rank() % 2 == 1) return sleep_ms(1500);
    const Stopwatch watch;
    EXPECT_ERROR(barrier(comm, Direct{}), timeout, "barrier", "0.5 s",
                 "not arrived: rank 1 (last call 1, broadcast), rank 3 (last call 1, broadcast)");
    EXPECT(watch.seconds() > 0.2);
  };
  on_ranks({4}, body, {.timeout = 500ms});
  const WithVariable timeout("KOHORT_TIMEOUT", "0.5");
  on_ranks({4}, body);
  on_ranks({2},
           [](Comm& comm) {
             if (comm.rank() == 1) sleep_ms(700);
             EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 2);
           },
           {.timeout = 0s});
}

TEST_CASE("time between tests of a request does not count as waiting", "[failures]") {
  on_ranks({2},
           [](Comm& comm) {
             std::vector<int> data(1000000, 1);
             Request request = all_reduce(comm.async(), data, sum, Direct{});
             sleep_ms(1200 + 50 * comm.rank());
             request.wait();
             EXPECT_EQ(data.back(), 2);
           },
           {.timeout = 1s});
}

TEST_CASE("abort from another thread releases the waiters", "[failures]") {
  on_ranks({3}, [](Comm& comm) {
    std::thread watchdog([&] {
      sleep_ms(50);
      if (comm.rank() == 1) comm.abort();
    });
    EXPECT_ERROR(kohort::recv<int>(comm, (comm.rank() + 1) % 3), aborted, "rank 1 aborted");
    watchdog.join();
    EXPECT(comm.status() == CommunicatorState::failed);
  });
}

TEST_CASE("a lender that fails does not let its reader succeed", "[failures]") {
  on_ranks({2},
           [](Comm& comm) {
             const auto data = comm.allocate<int>("data", 100000);
             if (comm.rank() == 1) sleep_ms(900);
             EXPECT_ERROR(broadcast(comm, data, 0, Direct{}), timeout, "rank 0 timed out");
             Kokkos::deep_copy(data, -1);
           },
           {.timeout = 300ms});
}

TEST_CASE("a functor that throws aborts the communicator", "[failures]") {
  for (const std::size_t count : {1, 100000})
    on_ranks({2}, [=](Comm& comm) {
      std::vector<int> data(count);
      const auto faulty = [](int, int) -> int { throw Error(ErrorCode::unavailable, "from the functor"); };
      if (comm.rank() == 0)
        EXPECT_ERROR(kohort::reduce(comm, data, faulty, 0, Direct{}), unavailable, "from the functor");
      else EXPECT_ERROR((kohort::reduce(comm, data, faulty, 0, Direct{}), barrier(comm, Direct{})), aborted, "rank 0");
    });
}

TEST_CASE("no destructor waits, and requests outlive their communicator", "[failures]") {
  on_ranks({2}, [](Comm& comm) {
    Request request;
    if (Comm other = comm.dup(); comm.rank() == 0) request = barrier(other.async(), Direct{});
    else barrier(comm, Direct{});
    if (comm.rank() != 0) return;
    EXPECT_ERROR(request.wait(), invalid_state, "destroyed");
    barrier(comm, Direct{});
  });
}

TEST_CASE("memory with a message in progress cannot be freed", "[failures]") {
  on_ranks({2}, [](Comm& comm) {
    const auto data = comm.allocate<int>("data", 8);
    const Request never = kohort::recv(comm.async(), data, 1 - comm.rank());
    EXPECT_ERROR(comm.free(data), invalid_argument, "has not ended");
    barrier(comm, Direct{});
  });
}

TEST_CASE("suspend and resume bracket a pause of any length", "[failures]") {
  on_ranks({3},
           [](Comm& comm) {
             std::vector<int> in(200000, 1), out(in.size());
             Plan plan(comm);
             all_reduce(plan, in, out, sum, Direct{});
             plan.run();
             const auto port = comm.open_port();
             if (comm.rank() == 0) kohort::send(comm, std::vector<int>(5000, 9), 1);
             EXPECT_ERROR(comm.resume(), invalid_state, "not suspended");

             comm.suspend();
             EXPECT(comm.status() == CommunicatorState::suspended);
             if (comm.rank() == 0) {
               EXPECT_ERROR(plan.run(), invalid_state, "suspended");
               EXPECT_ERROR(barrier(comm, Direct{}), invalid_state, "suspended");
               in_kernel(port, [&](const Team& team) {
                 EXPECT(barrier(port(team), Direct{}).code() == ErrorCode::invalid_state);
               });
               EXPECT_ERROR(comm.fence(), invalid_state, "suspended");
               sleep_ms(1300);
             }
             comm.resume();

             EXPECT(comm.status() == CommunicatorState::ready);
             std::fill(in.begin(), in.end(), 2);
             plan.run();
             EXPECT(out == std::vector<int>(in.size(), 6));
             in_kernel(port, [&](const Team& team) { EXPECT_EQ(all_reduce(port(team), 1, sum, Direct{}), 3); });
             if (comm.rank() == 1) kohort::recv(comm, std::span(out).first(5000), 0);
             EXPECT_EQ(out[4999], comm.rank() == 1 ? 9 : 6);
           },
           {.timeout = 1s});
}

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
