// Requests, plans, and communicators made from others.

#include <sys/mman.h>

#include <atomic>
#include <random>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;
using Longs = Kokkos::View<long*>;
using Direct = Policy<topology::Flat, algorithm::Direct>;

namespace {

Longs filled(std::size_t count, long value) {
  Longs data("data", count);
  Kokkos::deep_copy(data, value);
  return data;
}

bool all_equal(const Longs& data, long value) { return to_vector(data) == std::vector(data.size(), value); }

}  // namespace

TEST_CASE("several requests at a time, awaited in any order", "[any][requests]") {
  on_ranks({1, 3}, [](Comm& comm) {
    std::vector<Longs> results;
    std::vector<Request> requests;
    for (int k = 0; k < 6; ++k) {
      results.emplace_back("result", k % 2 == 0 ? 100000 : 3);
      // The request alone keeps the input alive.
      requests.push_back(all_reduce(comm.async(), filled(results.back().size(), k), results.back(), sum, Direct{}));
    }
    if (comm.rank() == 0) std::reverse(requests.begin(), requests.end());
    if (comm.rank() == 1) EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), comm.size());
    while (!requests[1].test()) {
    }
    for (Request& request : requests) request.wait();
    if (comm.rank() != 1) EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), comm.size());
    for (int k = 0; k < 6; ++k) EXPECT(all_equal(results[k], long{k} * comm.size()));
    EXPECT_EQ(results[0].use_count(), 1);

    requests[0].wait();
    Request().wait();
    EXPECT(requests[0].test() && Request().test());
  });
}

TEST_CASE("a request does not wait for its peers, and a dropped one still ends", "[any][requests][host-order]") {
  on_ranks({2}, [](Comm& comm) {
    const Longs data = filled(200000, 2);
    if (comm.rank() == 1) EXPECT_EQ(kohort::recv<int>(comm, 0), 1);
    {
      Request request = all_reduce(comm.async(), data, sum, Direct{});
      if (comm.rank() == 0) kohort::send(comm, request.test() ? 0 : 1, 1);
    }
    barrier(comm, Direct{});
    EXPECT(all_equal(data, 4));
    EXPECT_ERROR(broadcast(comm.async(), data, 5, Direct{}), invalid_argument, "root");
    barrier(comm.async(), Direct{}).wait();
  });
}

TEST_CASE("requests on two communicators, awaited in opposite orders", "[any][requests]") {
  on_ranks({2}, [](Comm& comm) {
    Comm other = comm.dup();
    const Longs a = filled(300000, 1), b = filled(300000, 5);
    Request requests[] = {all_reduce(comm.async(), a, sum, Direct{}), all_reduce(other.async(), b, sum, Direct{})};
    requests[comm.rank()].wait();
    requests[1 - comm.rank()].wait();
    EXPECT(all_equal(a, 2) && all_equal(b, 10));
  });
}

TEST_CASE("wait_any reports each request once, as it ends", "[any][requests][host-order]") {
  on_ranks({2}, [](Comm& comm) {
    Comm other = comm.dup();
    const Longs early = filled(100000, comm.rank()), late = filled(3, comm.rank());
    if (comm.rank() == 1) {
      kohort::send(other, early, 0);
      EXPECT_EQ(kohort::recv<int>(comm, 0), 1);
      kohort::send(comm, late, 0);
    } else {
      Request requests[] = {Request(), kohort::recv(other.async(), early, 1), kohort::recv(comm.async(), late, 1)};
      EXPECT(wait_any(requests) == 1U && all_equal(early, 1));
      kohort::send(comm, 1, 1);
      EXPECT(wait_any(requests) == 2U && all_equal(late, 1));
      EXPECT(!wait_any(requests) && !wait_any(std::vector<Request>()));
    }
    barrier(comm, Direct{});
  });
}

TEST_CASE("wait_all ends every request, though one fails", "[requests]") {
  on_ranks({2}, [](Comm& comm) {
    Comm other = comm.dup();
    const Longs uneven = filled(1 + comm.rank(), 1), even = filled(200000, 1);
    std::vector<Request> requests{all_reduce(other.async(), uneven, sum, Direct{}),
                                  all_reduce(comm.async(), even, sum, Direct{})};
    EXPECT_ERROR(wait_all(requests), mismatch, "count");
    EXPECT(all_equal(even, 2) && !wait_any(requests));
    requests[0] = all_reduce(comm.async(), even, sum, Direct{});
    wait_all(std::span(requests));
    EXPECT(all_equal(even, 4));
  });
}

TEST_CASE("a plan replays a sequence, on other buffers too", "[any][requests]") {
  on_ranks({1, 3}, [](Comm& comm) {
    const long ranks = comm.size();
    for (const std::size_t count : {2, 50000}) {
      const Longs x("x", count), y("y", count), z("z", count);
      Plan plan(comm);
      all_reduce(plan, x, y, sum, Direct{});
      all_reduce(plan, y, sum, Direct{});
      send_recv(plan, y, (comm.rank() + 1) % comm.size(), z, (comm.rank() + comm.size() - 1) % comm.size());
      EXPECT_ERROR(all_reduce(plan, x, filled(1, 0), sum, Direct{}), invalid_argument, "output has 1");
      EXPECT_EQ(plan.size(), 3U);
      for (long k = 1; k <= 3; ++k) {
        Kokkos::deep_copy(x, k);
        if ((k + comm.rank()) % 2 == 0) plan.run();
        else plan.start().wait();
        EXPECT(all_equal(z, k * ranks * ranks));
      }

      const Longs result("result", count);
      const Longs tens = filled(count, 10);
      plan.run(kohort::replace(x, tens), kohort::replace(z, result));
      EXPECT(all_equal(result, 10 * ranks * ranks) && all_equal(z, 3 * ranks * ranks));
      EXPECT_ERROR(plan.run(kohort::replace(result, x)), invalid_argument, "not in the plan");
      EXPECT_ERROR(plan.run(kohort::replace(x, filled(7, 0))), invalid_argument, "has 7 elements");
      plan.run();
      EXPECT(all_equal(z, 3 * ranks * ranks));
    }
  });
}

TEST_CASE("requests and plans keep a temporary input", "[requests]") {
  /// Its end spoils its elements, as freed memory's next user would.
  struct Perishable : std::vector<int> {
    explicit Perishable(int value) : std::vector<int>(100000, value) {}
    Perishable(Perishable&&) = default;
    ~Perishable() { std::fill(begin(), end(), -1); }
  };
  on_ranks({2}, [](Comm& comm) {
    std::vector<int> total(100000), received(100000);
    const int other = 1 - comm.rank();
    kohort::Plan plan(comm);
    all_reduce(plan, Perishable(1 + comm.rank()), total, kohort::sum);
    kohort::Request sent = send(comm.async(), Perishable(comm.rank()), other);
    plan.run();
    recv(comm, received, other);
    sent.wait();
    EXPECT(total == std::vector<int>(100000, 3) && received == std::vector<int>(100000, other));
    kohort::Request told =
        comm.rank() == 0 ? broadcast(comm.async(), Perishable(7), 0) : broadcast(comm.async(), received, 0);
    told.wait();
    EXPECT(comm.rank() == 0 || received == std::vector<int>(100000, 7));
  });
}

TEST_CASE("split and dup", "[any][requests]") {
  on_ranks({5}, [](Comm& comm) {
    const int rank = comm.rank();
    Comm half = comm.split(rank % 2, -rank);
    std::vector<int> members(half.size());
    all_gather(half, rank, members, Direct{});
    std::vector<int> expected;
    for (int r = comm.size() - 1; r >= 0; --r)
      if (r % 2 == rank % 2) expected.push_back(r);
    EXPECT(members == expected && members[half.rank()] == rank);

    Comm some = comm.split(rank == 1 ? -1 : 0);
    EXPECT_EQ(static_cast<bool>(some), rank != 1);
    if (rank == 1) EXPECT_ERROR(some.size(), invalid_state, "empty");
    else EXPECT_EQ(all_reduce(some, 1, sum, Direct{}), comm.size() - 1);

    Comm copy = half.dup();
    half = Comm();
    EXPECT_EQ(all_reduce(copy, rank, kohort::max, Direct{}), expected.front());
  });
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)

TEST_CASE("requests of every form keep their order, however many are outstanding", "[any][requests]") {
  for (const bool threaded : {false, true})
    on_ranks({3},
             [](Comm& comm) {
               const int next = (comm.rank() + 1) % comm.size(),
                         previous = (comm.rank() + comm.size() - 1) % comm.size();
               constexpr int count = 600;
               const auto message = [](int rank, int k) {
                 return std::vector<int>(k % 50 == 7 ? 30000 : k % 400, rank * count + k);
               };
               std::vector<std::vector<int>> out, in;
               for (int k = 0; k < count; ++k) out.push_back(message(comm.rank(), k)), in.push_back(message(-1, k));
               std::minstd_rand random(comm.rank() + 1);
               std::vector<kohort::Request> requests;
               for (int sent = 0, received = 0; sent < count || received < count;) {
                 const auto form = random() % 6;
                 if (form < 2 && sent < count) requests.push_back(kohort::send(comm.async(), out[sent++], next));
                 else if (form < 4 && received < count)
                   requests.push_back(kohort::recv(comm.async(), in[received++], previous));
                 else if (form == 4 && sent < count && received < count)
                   requests.push_back(kohort::send_recv(comm.async(), out[sent++], next, in[received++], previous));
                 else if (!requests.empty()) static_cast<void>(requests[random() % requests.size()].test());
               }
               std::shuffle(requests.begin(), requests.end(), random);
               kohort::wait_all(requests);
               int wrong = 0;
               for (int k = 0; k < count; ++k) wrong += in[k] == message(previous, k) ? 0 : 1;
               EXPECT_EQ(wrong, 0);
             },
             {.progress_thread = threaded});
}

namespace {

/// A ring that counts how often its schedule is emitted.
struct CountedRing {
  static constexpr const char* name = "counted_ring";
  int* emissions;

  void schedule(AllReduce tag, const Call& c, Steps& step) const {
    ++*emissions;
    algorithm::Ring{}.schedule(tag, c, step);
  }
};

/// Takes its place in a line, as a message does, and counts its polls.
struct CountedTask final : kohort::detail::Task {
  std::uint32_t* served;
  std::uint32_t ticket;
  const bool* may_end;
  std::size_t* polls;
  bool in_line = false;

  kohort::detail::Outcome advance(bool /*awaited*/) override {
    ++*polls;
    in_line = *served != ticket;
    if (in_line || !*may_end) return kohort::detail::Outcome::blocked;
    return ++*served, kohort::detail::Outcome::done;
  }
  [[nodiscard]] bool has_message_in(const kohort::detail::Footprint& /*range*/) const override { return false; }
  void list_turns(std::vector<kohort::detail::MessageTurn>& turns) const override { turns.push_back({served, ticket}); }
  [[nodiscard]] bool is_in_line() const override { return in_line; }
};

}  // namespace

TEST_CASE("a request is polled a few times, however many are outstanding", "[requests]") {
  for (const bool collective : {false, true}) {
    constexpr std::uint32_t count = 20000, first = UINT32_MAX - 100;  // tickets wrap
    const auto queue = std::make_shared<kohort::detail::ProgressQueue<>>();
    std::uint32_t served = first;
    std::size_t polls = 0;
    bool may_end = false;
    for (std::uint32_t k = 0; k < count; ++k) {
      const auto task = std::make_shared<CountedTask>();
      task->served = &served, task->ticket = first + k, task->may_end = &may_end, task->polls = &polls;
      task->collective = collective;
      queue->add(task);
      REQUIRE(!queue->advance());
    }
    may_end = true;
    while (queue->advance()) {
    }
    CHECK(served == first + count);
    CHECK(!queue->has_tasks());
    CHECK(polls <= 3 * std::size_t{count} + 1);
  }
}

TEST_CASE("a long schedule is emitted at most eight times", "[many-ranks]") {
  on_ranks({136}, [](Comm& comm) {
    int emissions = 0;
    std::vector<int> data(comm.size(), comm.rank());
    all_reduce(comm.async(), data, sum, CountedRing{&emissions}).wait();
    EXPECT(data == std::vector<int>(data.size(), 136 * 135 / 2));
    EXPECT(emissions > 1 && emissions <= 8);
  });
}

TEST_CASE("a request times out only while it is awaited", "[requests]") {
  const auto body = [](Comm& comm) {
    std::vector<int> late(1), never(1), behind(1);
    kohort::Request request;
    if (comm.rank() == 0) request = kohort::recv(comm.async(), late, 1);
    for (int k = 0; k < 12; ++k) {
      if (comm.rank() == 1) sleep_ms(100);
      kohort::barrier(comm);
    }
    if (comm.rank() == 1) return kohort::send(comm, 42, 0), sleep_ms(1500);
    request.wait();
    EXPECT_EQ(late[0], 42);
    request = kohort::recv(comm.async(), never, 1);
    EXPECT_ERROR(kohort::recv(comm.async(), behind, 1).wait(), timeout, "waiting for rank 1");
    EXPECT_ERROR(request.wait(), timeout, "waiting for rank 1");
  };
  on_ranks({2}, body, {.timeout = std::chrono::milliseconds(700)});
}

TEST_CASE("a progress thread advances requests while the program is elsewhere", "[requests]") {
  auto* const ended =
      static_cast<std::atomic<int>*>(mmap(nullptr, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const WithVariable thread("KOHORT_PROGRESS_THREAD", "1");
  on_ranks({2}, [=](Comm& comm) {
    for (int round = 1; round <= 2; ++round) {
      std::vector<int> data(1 << 19, comm.rank() + round);
      kohort::Request request = kohort::all_reduce(comm.async(), data, kohort::sum);
      // Rank 0 makes no call until rank 1 has the result.
      for (const Stopwatch stopwatch; comm.rank() == 0 && *ended < round && stopwatch.seconds() < 20;) sleep_ms(1);
      EXPECT(comm.rank() == 1 || *ended == round);
      request.wait();
      if (comm.rank() == 1) *ended = round;
      EXPECT(data == std::vector<int>(data.size(), 1 + 2 * round));
      kohort::barrier(comm);
      sleep_ms(20);  // the thread goes to sleep
    }
  });
  munmap(ended, 4);
}

#endif
