// Requests, plans, and communicators made from others.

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
