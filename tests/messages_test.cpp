#include <climits>
#include <numeric>
#include <random>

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

void exchange_from(bool from_a_team, Comm& comm, const Vector& in, int to, const Vector& out, int from) {
  FROM(from_a_team, comm, send_recv(caller, in, to, out, from))
}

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

TEST_CASE("keys match the parts of a batch in any order", "[any][messages]") {
  on_ranks({1, 3}, [](Comm& comm) {
    const int rank = comm.rank();
    const std::vector<std::optional<int>> keys{7, std::nullopt, INT_MIN, 0, 7 + (1 << 21), -1, INT_MAX};
    const int count = static_cast<int>(keys.size());
    const auto first = [](int from, int to, int k) { return 1000 * from + 100 * to + 10 * k; };
    Batch parts;
    std::vector<Vector> inboxes(static_cast<std::size_t>(count) * comm.size());
    for (int turn = 0; turn < count; ++turn) {
      for (int peer = 0; peer < comm.size(); ++peer) {
        const int sent = (turn + rank) % count, received = count - 1 - turn;
        parts.recv_from(peer, inboxes[peer * count + received] = Vector("inbox", received == 0 ? 100000 : 3),
                        keys[received]);
        parts.send_to(peer, numbered(sent == 0 ? 100000 : 3, first(rank, peer, sent)), keys[sent]);
      }
    }
    Plan plan(comm);
    batch(plan, parts);
    int worked = 0;
    for (int way = 0; way < 4; ++way) {
      for (const Vector& inbox : inboxes) Kokkos::deep_copy(inbox, 0);
      if (way == 0) batch(comm, parts);
      else if (way == 1) batch(meanwhile(comm, [&](Progress progress) { ++worked, progress(); }), parts);
      else if (way == 2) plan.run();
      else plan.start().wait();
      for (int i = 0; i < count * comm.size(); ++i) EXPECT(is_numbered(inboxes[i], first(i / count, rank, i % count)));
    }
    EXPECT_EQ(worked, 1);
    EXPECT_ERROR(plan.run(kohort::replace(inboxes[1], inboxes[2])), invalid_argument, "overlap");
    batch(comm, Batch());
  });
}

TEST_CASE("keys that repeat or differ are errors", "[any][messages]") {
  on_ranks({2}, [](Comm& comm) {
    const int other = 1 - comm.rank();
    const Vector a = numbered(4, 0), b = numbered(4, 10);
    EXPECT_ERROR(batch(comm, Batch().send_to(1, a, -5).recv_from(0, b, -5).send_to(1, a, -5)), invalid_argument,
                 "two parts for rank 1 have the key -5");
    EXPECT_ERROR(batch(comm, Batch().send_to(comm.rank(), a, 1).recv_from(comm.rank(), b, 2)), invalid_argument,
                 "itself", "key");
    barrier(comm);
    if (comm.rank() == 0) batch(comm, Batch().send_to(other, a, 3));
    else
      EXPECT_ERROR((batch(comm, Batch().recv_from(other, b, 4)), comm.fence()), mismatch, "key", "rank 1 has 4",
                   "rank 0 has 3");
    EXPECT(is_numbered(b, 10));
  });
}

TEST_CASE("a long batch is refused just if a part that it receives overlaps another", "[messages]") {
  on_ranks({2}, [](Comm& comm) {
    using Range = std::pair<int, int>;
    constexpr int n = 14;
    const Kokkos::View<int***, Kokkos::LayoutLeft, Kokkos::HostSpace> array("array", n, n, n);
    std::mt19937 random(comm.rank());
    const auto some = [&] {
      const int begin = static_cast<int>(random() % n);
      return Range(begin, std::min<int>(n, begin + 1 + random() % 5));
    };
    for (int trial = 0; trial < 40; ++trial) {
      Batch parts;
      std::vector<std::pair<std::array<Range, 3>, bool>> boxes;
      for (bool clashes = false; !clashes;) {
        const std::array<Range, 3> box{some(), some(), some()};
        const bool receives = random() % 2 == 0;
        for (const auto& [other, written] : boxes)
          clashes = clashes || ((receives || written) && std::ranges::equal(box, other, [](Range p, Range q) {
                                  return p.first < q.second && q.first < p.second;
                                }));
        if (clashes && boxes.size() < 10U + 2 * trial) {
          clashes = false;
          continue;
        }
        Plan plan(comm);
        batch(plan, parts);
        const auto part = Kokkos::subview(array, box[0], box[1], box[2]);
        receives ? parts.recv_from(1 - comm.rank(), part) : parts.send_to(1 - comm.rank(), part);
        boxes.emplace_back(box, receives);
      }
      EXPECT_ERROR(batch(comm, parts), invalid_argument, "overlap");
    }
  });
}

TEST_CASE("a batch of many columns of one matrix", "[messages]") {
  on_ranks({2}, [](Comm& comm) {
    constexpr int columns = 20000;
    const Kokkos::View<int**, Kokkos::LayoutRight, Kokkos::HostSpace> matrix("matrix", 3, 2 * columns);
    const int other = 1 - comm.rank();
    Batch parts;
    for (int j = 0; j < columns; ++j) {
      const int back = columns - 1 - j;
      for (int i = 0; i < 3; ++i) matrix(i, 2 * j) = 10 * j + 2 * i + comm.rank();
      parts.send_to(other, Kokkos::subview(matrix, Kokkos::ALL, 2 * j), j);
      parts.recv_from(other, Kokkos::subview(matrix, Kokkos::ALL, 2 * back + 1), back);
    }
    batch(comm, parts);
    int wrong = 0;
    for (int j = 0; j < columns; ++j)
      for (int i = 0; i < 3; ++i) wrong += matrix(i, 2 * j + 1) != 10 * j + 2 * i + other ? 1 : 0;
    EXPECT_EQ(wrong, 0);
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

TEST_CASE("a refused send can be made again, and a peer that waits in vain hears of it", "[messages]") {
  on_ranks({2},
           [](Comm& comm) {
             std::vector<int> data{comm.rank()};
             if (comm.rank() == 0) {
               EXPECT_ERROR(send_recv(comm, data, 1, data, 2), invalid_argument, "peer is 2");
               kohort::send(comm, data, 1);
               EXPECT_ERROR(send_recv(comm, data, 1, data, 2), invalid_argument, "peer is 2");
               sleep_ms(1500);
             } else {
               EXPECT_EQ(kohort::recv<int>(comm, 0), 0);
               EXPECT_ERROR(kohort::recv(comm, data, 0), timeout, "rank 0 has refused a send or a receive");
             }
           },
           {.timeout = std::chrono::milliseconds(500)});
}

TEST_CASE("with refusals_take_turns, messages that all refuse are passed over", "[any][messages]") {
  on_ranks({3},
           [](Comm& comm) {
             const int next = (comm.rank() + 1) % 3, previous = (comm.rank() + 2) % 3;
             const Vector data = numbered(8, comm.rank());
             const Vector low(data.data(), 5), high(data.data() + 3, 5);
             EXPECT_ERROR(send_recv(comm, low, next, high, previous), invalid_argument, "overlap");
             EXPECT_ERROR(send_recv(comm.async(), low, next, high, previous).wait(), invalid_argument, "overlap");
             EXPECT_ERROR(kohort::send(comm, data, 3), invalid_argument, "peer is 3");
             EXPECT_ERROR(exchange_from(true, comm, low, next, high, previous), invalid_argument, "overlap");
             EXPECT(is_numbered(data, comm.rank()));
             send_recv(comm, data, next, previous);
             EXPECT(is_numbered(data, previous));
             barrier(comm);
           },
           {.refusals_take_turns = true});
}

TEST_CASE("with refusals_take_turns, a rank that leaves after a refusal disturbs nobody", "[any][messages]") {
  on_ranks({3},
           [](Comm& world) {
             Comm comm = world.dup();
             const Vector data = numbered(8, 0);
             if (comm.rank() == 0) {
               EXPECT_ERROR(send_recv(comm, data, 7, 1), invalid_argument, "peer is 7");
               return;
             }
             if (comm.rank() == 1) sleep_ms(400);
             EXPECT_EQ(send_recv(comm, comm.rank(), 3 - comm.rank(), 3 - comm.rank()), 3 - comm.rank());
           },
           {.refusals_take_turns = true});
}

TEST_CASE("with refusals_take_turns, the peer of a refused message hears at once", "[any][messages]") {
  for (const bool from_a_team : {false, true})
    for (const bool sends : {false, true})
      on_ranks({2},
               [&](Comm& comm) {
                 const Vector data = numbered(300000, comm.rank());
                 const Stopwatch watch;
                 if (comm.rank() == 0) {
                   const auto refuse_and_go_on = [&] {
                     try {
                       exchange_from(from_a_team, comm, data, sends ? 1 : 7, numbered(1, 0), sends ? 7 : 1);
                     } catch (const Error& error) {
                       if (error.code() != ErrorCode::invalid_argument) throw;
                     }
                     barrier(comm);
                   };
                   EXPECT_ERROR(refuse_and_go_on(), mismatch, "rank 0 refused this call");
                 } else {
                   EXPECT_ERROR(exchange_from(from_a_team, comm, numbered(300000, 0), sends ? no_rank : 0, data,
                                              sends ? 0 : no_rank),
                                mismatch, "rank 0 refused this call");
                 }
                 EXPECT(watch.seconds() < 5);
                 EXPECT(is_numbered(data, comm.rank()));
               },
               {.timeout = std::chrono::seconds(20), .refusals_take_turns = true});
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
