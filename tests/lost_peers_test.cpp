// Calls whose peers are lost, late or paused.

#include <csignal>

#include "harness/deaths.hpp"

using namespace test;
using namespace kohort;
using namespace std::chrono_literals;
using Direct = Policy<topology::Flat, algorithm::Direct>;
using Ring = Policy<topology::Flat, algorithm::Ring>;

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
