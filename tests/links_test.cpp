// A user's link, ring order and inlined algorithm.

#include <sys/mman.h>

#include <atomic>
#include <kohort/check.hpp>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;

namespace {

struct Inbox {
  alignas(64) std::byte data[128];
  Envelope envelope;
  int posted;
  int taken;
};

/// One slot from each of three ranks to each other.
struct Inboxes {
  Inbox (*from)[3];
  int rank;

  static std::size_t capacity() { return sizeof(Inbox::data); }
  static bool is_full(Inbox& box) { return std::atomic_ref(box.posted).load() != std::atomic_ref(box.taken).load(); }

  [[nodiscard]] std::byte* acquire(int peer, const Piece&) const {
    return is_full(from[rank][peer]) ? nullptr : from[rank][peer].data;
  }
  void post(int peer, const Piece& piece) const {
    from[rank][peer].envelope = piece.envelope;
    ++std::atomic_ref(from[rank][peer].posted);
  }
  [[nodiscard]] Arrival wait(int peer, const Piece&) const {
    return is_full(from[peer][rank]) ? Arrival{from[peer][rank].data, from[peer][rank].envelope} : Arrival{};
  }
  void release(int peer, const Piece&) const { ++std::atomic_ref(from[peer][rank].taken); }
};

static_assert(Link<Inboxes> && Engine<Inboxes> && !Link<engine::Shared>);

struct Listed {
  const int* order;
  [[nodiscard]] Tiers arrange(const Tiers& discovered) const { return Tiers::in_ring_order(discovered.ranks, order); }
};

/// Each half goes round the ring its own way.
struct BothWays {
  static constexpr const char* name = "both_ways";

  void schedule(AllReduce tag, const Call& c, auto& step) const {
    const Chunks in = c.split(c.in, 2), out = c.split(c.out, 2);
    step.together([&] { emit(tag, algorithm::Ring{1}, c.part(c.group, in(0), out(0)), step); },
                  [&] { emit(tag, algorithm::Ring{-1}, c.part(c.group, in(1), out(1)), step); });
  }
};

std::vector<int> ramp_from(int first, std::size_t count, int step = 1) {
  std::vector<int> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = first + step * static_cast<int>(i);
  return values;
}

}  // namespace

TEST_CASE("a user's link carries a team's calls, and their signatures", "[policies]") {
  const WithVariable threads("OMP_NUM_THREADS", "2");
  void* const shared = mmap(nullptr, sizeof(Inbox[3][3]), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(shared != MAP_FAILED);
  on_ranks({3}, [&](Comm& comm) {
    const Inboxes boxes{static_cast<Inbox(*)[3]>(shared), comm.rank()};
    const Policy<topology::Flat, algorithm::Automatic, Inboxes> direct{.engine = boxes};
    const Policy<topology::Flat, algorithm::Bruck, Inboxes> bruck{.engine = boxes};
    const auto port = open_for_two_threads(comm);
    const Kokkos::View<int**, Kokkos::LayoutRight> matrix("matrix", 1000, 2);
    for (int i = 0; i < 1000; ++i) matrix(i, 0) = matrix(i, 1) = i + comm.rank();
    in_kernel(port, [=](const Team& team) {
      all_reduce(port(team), Kokkos::subview(matrix, Kokkos::ALL, 0), sum, direct);
      all_reduce(port(team), Kokkos::subview(matrix, Kokkos::ALL, 1), average, bruck);
    });
    comm.fence();
    int wrong = 0;
    for (int i = 0; i < 1000; ++i) wrong += matrix(i, 0) == 3 * i + 3 && matrix(i, 1) == i + 1 ? 0 : 1;
    EXPECT_EQ(wrong, 0);
    EXPECT(boxes.from[comm.rank()][(comm.rank() + 1) % 3].posted >= 4000 / 128);

    // Each ghost is one rank's 1,000 numbers.
    const auto halo = grid_halo<1>(comm, {.ranks = {3}, .cells = {1}, .periodic = {true}});
    const Kokkos::View<int**> field("field", 3, 1000);
    Kokkos::deep_copy(field, comm.rank());
    const int posted = boxes.from[comm.rank()][(comm.rank() + 1) % 3].posted;
    in_kernel(port, [=](const Team& team) { update_ghosts(port(team), halo, field, direct); });
    comm.fence();
    EXPECT(field(0, 999) == (comm.rank() + 2) % 3 && field(2, 0) == (comm.rank() + 1) % 3);
    EXPECT_EQ(boxes.from[comm.rank()][(comm.rank() + 1) % 3].posted - posted, (4000 + 127) / 128);

    const Kokkos::View<Kokkos::Array<int, 40>*> wide("wide", 1);
    const auto first = [](const Kokkos::Array<int, 40>& a, const Kokkos::Array<int, 40>&) { return a; };
    in_kernel(port, [=](const Team& team) { all_reduce(port(team), wide, first, direct); });
    EXPECT_ERROR(comm.fence(), invalid_argument, "160");

    const Kokkos::View<int*> uneven("uneven", 3 + comm.rank());
    in_kernel(port, [=](const Team& team) { all_reduce(port(team), uneven, sum, direct); });
    EXPECT_ERROR(comm.fence(), mismatch, "count");
  });
  munmap(shared, sizeof(Inbox[3][3]));
}

TEST_CASE("a ring follows its topology's order", "[policies]") {
  static constexpr int order[] = {3, 0, 4, 2, 1};
  const Tiers tiers = Tiers::in_ring_order(5, order);
  const auto holds = [&](auto tag) { return check(algorithm::Ring{}, tag, tiers).ok(); };
  CHECK((holds(AllReduce{}) && holds(AllGather{}) && holds(ReduceScatter{}) && holds(Broadcast{}) && holds(Reduce{})));
  on_ranks({5}, [](Comm& comm) {
    const Policy<Listed, algorithm::Ring> listed{{order}};
    std::vector<int> all(5);
    all_gather(comm, 10 * comm.rank(), all, listed);
    EXPECT(all == ramp_from(0, 5, 10));
    constexpr int next[] = {4, 3, 1, 0, 2};
    const detail::Endpoint& endpoint = detail::Access::state(comm).host->endpoint;
    const auto sent = [&] { return endpoint.connection(0, next[comm.rank()]).sent; };
    const std::uint64_t before = sent();
    barrier(comm, listed);
    EXPECT_EQ(sent() - before, 4U);

    for (const std::vector<int>& bad : {std::vector{0, 1, 2, 3, 3}, {0, 2, 2, 2, 4}, {0, 1, 2, 3, -4}})
      EXPECT_ERROR(barrier(comm, Policy<Listed, algorithm::Ring>{{bad.data()}}), invalid_argument, "name each once");
  });
}

TEST_CASE("an inlined schedule's two halves meet a request's, which run side by side", "[policies]") {
  on_ranks({3}, [](Comm& comm) {
    for (const std::size_t count : {5, 200000}) {
      std::vector<int> data = ramp_from(comm.rank(), count);
      if (comm.rank() == 1) all_reduce(comm.async(), data, sum, BothWays{}).wait();
      else all_reduce(comm, data, sum, BothWays{});
      EXPECT(data == ramp_from(3, count, 3));
    }
  });
}
