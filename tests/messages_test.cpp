#include <numeric>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;
using Vector = Kokkos::View<int*>;

namespace {

std::vector<int> numbers(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Vector numbered(std::size_t count, int first) { return to_device(numbers(count, first)); }
bool is_numbered(const Vector& data, int first) { return to_vector(data) == numbers(data.size(), first); }

}  // namespace

TEST_CASE("two ranks of three exchange their first messages", "[any][messages]") {
  on_ranks({3}, [](Comm& comm) {
    for (const std::size_t count : {0, 1, 300000}) {
      const Vector data = numbered(count, comm.rank());
      if (comm.rank() == 0) kohort::send(comm, data, 2);
      if (comm.rank() == 2) kohort::recv(comm, data, 0);
      EXPECT(is_numbered(data, comm.rank() == 1 ? 1 : 0));
    }
    if (comm.rank() == 2) kohort::send(comm, 2.5, 1);
    if (comm.rank() == 1) EXPECT_EQ(kohort::recv<double>(comm, 2), 2.5);
    barrier(comm);
  });
}

TEST_CASE("send_recv round a ring, to oneself, and past an edge", "[any][messages]") {
  on_ranks({1, 2, 5}, [](Comm& comm) {
    const int rank = comm.rank();
    const int next = (rank + 1) % comm.size();
    const int previous = (rank + comm.size() - 1) % comm.size();
    const auto lendable = comm.allocate<int>("lendable", 200000);
    for (const Vector& mine : {numbered(3, 0), numbered(200000, 0), Vector(lendable.data(), lendable.size())}) {
      Kokkos::deep_copy(mine, numbered(mine.size(), 7 * rank));
      const Vector theirs("theirs", mine.size());
      send_recv(comm, mine, next, theirs, previous);
      EXPECT(is_numbered(theirs, 7 * previous));
      send_recv(comm, mine, previous, next);
      EXPECT(is_numbered(mine, 7 * next));
    }
    EXPECT_EQ(send_recv(comm, rank, next > rank ? next : no_rank, rank > 0 ? previous : no_rank),
              std::max(rank - 1, 0));
  });
}

TEST_CASE("a batch completes in any order", "[any][messages]") {
  on_ranks({1, 4}, [](Comm& comm) {
    // Every rank lists all its sends first, and each is too long to be buffered.
    Batch parts;
    std::vector<Vector> inboxes;
    for (int peer = 0; peer < comm.size(); ++peer)
      for (int k = 0; k < 2; ++k) parts.send_to(peer, numbered(100000 + k, 100 * comm.rank() + 10 * peer + k));
    for (int peer = comm.size() - 1; peer >= 0; --peer)
      for (int k = 0; k < 2; ++k) parts.recv_from(peer, inboxes.emplace_back("inbox", 100000 + k));
    for (const bool blocking : {true, false}) {
      for (const Vector& inbox : inboxes) Kokkos::deep_copy(inbox, 0);
      if (blocking) batch(comm, parts);
      else batch(comm.async(), parts).wait();
      for (std::size_t i = 0; i < inboxes.size(); ++i)
        EXPECT(is_numbered(inboxes[i], 100 * (comm.size() - 1 - static_cast<int>(i / 2)) + 10 * comm.rank() +
                                           static_cast<int>(i % 2)));
    }
  });
}

TEST_CASE("a halo exchange from a team", "[any][messages]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank();
    const int left = rank > 0 ? rank - 1 : no_rank;
    const int right = rank < 2 ? rank + 1 : no_rank;
    const int rows = 20000;
    const Kokkos::View<int**, Kokkos::LayoutRight, Kokkos::HostSpace> given("grid", rows, 4);
    for (int i = 0; i < rows; ++i) given(i, 1) = 10 * i + rank, given(i, 2) = -given(i, 1);
    const auto exchanged = to_device(given);
    const auto port = open_for_two_threads(comm);
    const Vector token = numbered(5, rank);
    check_in_kernel(
        port, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
          const auto column = [&](int j) { return Kokkos::subview(exchanged, Kokkos::ALL, j); };
          expect(batch(port(team), send_to(left, column(1)), send_to(right, column(2)), recv_from(left, column(0)),
                       recv_from(right, column(3))));
          if (rank == 0) expect(kohort::send(port(team), token, 1) && kohort::send(port(team), 8, 2));
          if (rank == 1) expect(kohort::recv(port(team), token, 0));
          if (rank == 2) expect(kohort::recv<int>(port(team), 0) == 8);
        });
    comm.fence();
    const auto grid = to_host(exchanged);
    int wrong = 0;
    for (int i = 0; i < rows; ++i)
      wrong += grid(i, 0) != (rank > 0 ? -10 * i - left : 0) || grid(i, 3) != (rank < 2 ? 10 * i + right : 0) ? 1 : 0;
    EXPECT_EQ(wrong, 0);
    EXPECT(is_numbered(token, rank == 2 ? 2 : 0));
  });
}

TEST_CASE("messages and collectives do not meet", "[any][messages][host-order]") {
  on_ranks({2}, [](Comm& comm) {
    const Vector early("early", 100000);
    const int other = 1 - comm.rank();
    Request receiving = kohort::recv(comm.async(), early, other);
    EXPECT_EQ(all_reduce(comm, 1, sum), 2);
    // Rank 1 sends while rank 0 is already in the barrier, which must advance rank 0's receive.
    kohort::send(comm, numbered(100000, comm.rank()), other);
    barrier(comm);
    receiving.wait();
    EXPECT(is_numbered(early, other));
  });
}

TEST_CASE("bad messages", "[any][messages]") {
  on_ranks({2}, [](Comm& comm) {
    const Vector data = numbered(8, 1);
    EXPECT_ERROR(kohort::send(comm, data, 2), invalid_argument, "peer is 2");
    EXPECT_ERROR(kohort::recv(comm, data, -1), invalid_argument, "peer is -1");
    EXPECT_ERROR(kohort::send(comm, data, comm.rank()), invalid_argument, "itself");
    EXPECT_ERROR(send_recv(comm, Vector(data.data(), 5), 0, Vector(data.data() + 3, 5), 0), invalid_argument,
                 "overlap");
    barrier(comm);
    const Vector longer = numbered(9, 20);
    if (comm.rank() == 0) kohort::send(comm, longer, 1);
    else EXPECT_ERROR((kohort::recv(comm, data, 0), comm.fence()), mismatch, "count", "rank 1 has 8", "rank 0 has 9");
    EXPECT(is_numbered(data, 1));
  });
}
