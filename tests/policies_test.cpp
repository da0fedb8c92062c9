// Selectors, topologies, algorithms and engines of a user's own, and explain.

#include <sys/socket.h>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;

namespace {

struct RingWhenLarge {
  using Candidates = kohort::Candidates<algorithm::OneShot, algorithm::Ring>;
  KOKKOS_FUNCTION static constexpr int select(const Query& query) {
    return query.bytes > 100 ? Candidates::index<algorithm::Ring> : Candidates::index<algorithm::OneShot>;
  }
};

struct Pairs {
  [[nodiscard]] KOKKOS_FUNCTION Tiers arrange(const Tiers& discovered) const {
    return Tiers::grid(discovered.ranks, 2);
  }
};

/// Stores into an output that only the root has.
struct Reckless {
  static constexpr const char* name = "reckless";
  void schedule(Reduce, const Call& c, Steps& step) const { step({.with = c.in, .into = c.out}); }
};

/// Carries two ranks' messages over a pair of sockets for each tag.
struct Sockets {
  struct Ticket {
    int socket;
    const std::byte* from;
    std::byte* to;
    std::size_t size;
  };
  const int (*pairs)[2];
  int rank;

  [[nodiscard]] Ticket send(int /*peer*/, int tag, std::span<const std::byte> bytes) const {
    return {pairs[tag][rank], bytes.data(), nullptr, bytes.size()};
  }
  [[nodiscard]] Ticket receive(int /*peer*/, int tag, std::span<std::byte> room) const {
    return {pairs[tag][rank], nullptr, room.data(), room.size()};
  }
  static bool done(Ticket& t) {
    return (t.to != nullptr ? ::recv(t.socket, t.to, t.size, MSG_DONTWAIT)
                            : ::send(t.socket, t.from, t.size, MSG_DONTWAIT)) > 0;
  }
  static bool cancel(Ticket& /*ticket*/) { return true; }
};

static_assert(Selector<RingWhenLarge> && Algorithm<RingWhenLarge> && Topology<Pairs> && Engine<Sockets>);
static_assert(!Algorithm<Pairs> && !Topology<Reckless> && !Engine<Pairs>);

template <class P>
void expect_sum(Comm& comm, std::size_t count, P policy) {
  std::vector<int> data(count);
  for (std::size_t i = 0; i < count; ++i) data[i] = static_cast<int>(i) + comm.rank();
  all_reduce(comm, data, sum, policy);
  int wrong = 0;
  for (std::size_t i = 0; i < count; ++i)
    wrong += data[i] != comm.size() * static_cast<int>(i) + comm.size() * (comm.size() - 1) / 2 ? 1 : 0;
  EXPECT_EQ(wrong, 0);
}

}  // namespace

TEST_CASE("a user's selector and topology, grids and hierarchies", "[policies]") {
  on_ranks({6}, [](Comm& comm) {
    const RingWhenLarge mine;
    for (const std::size_t count : {2, 1000}) expect_sum(comm, count, mine);
    EXPECT_EQ(explain(comm, AllReduce{}, 8, mine).algorithm, "one_shot");
    EXPECT_EQ(explain(comm, AllReduce{}, 4000, mine).algorithm, "ring");
    std::vector<int> blocks(600);
    EXPECT_ERROR(all_to_all(comm, blocks, mine), invalid_argument, "lacks this collective");

    using Levels = algorithm::TwoAxis<algorithm::Ring, algorithm::Bruck>;
    expect_sum(comm, 50001, Policy<Pairs, Levels>{});
    expect_sum(comm, 50001, Policy<topology::Grid<2, 3>, Levels>{});
    Policy<topology::Grid<>, Levels> dynamic{.topology = {3, 2}};
    dynamic.algorithm.inner_first = 0.8;
    expect_sum(comm, 50001, dynamic);
    EXPECT_EQ(explain(comm, AllReduce{}, 8, dynamic).query.groups, 3);

    const Placement placement(std::vector{5, 1, 5, 1, 5, 7});
    const Policy<topology::Hierarchy, Levels> given{topology::Hierarchy(placement)};
    expect_sum(comm, 50001, given);
    const Query query = explain(comm, AllReduce{}, 8, given).query;
    EXPECT(query.groups == 3 && query.smallest_group == 1 && query.largest_group == 3);
  });
}

TEST_CASE("a bare algorithm is the policy that names it, with its settings", "[policies]") {
  static_assert(AnyPolicy<algorithm::Ring> && AnyPolicy<const RingWhenLarge&>);
  static_assert(!AnyPolicy<topology::Flat> && !AnyPolicy<engine::Shared> && !AnyPolicy<decltype(sum)>);
  on_ranks({4}, [](Comm& comm) {
    using Whole = Policy<topology::Automatic, RingWhenLarge>;
    // Ranks that ran different algorithms would disagree.
    if (comm.rank() % 2 == 0) expect_sum(comm, 1000, RingWhenLarge{});
    else expect_sum(comm, 1000, Whole{});
    const int next = (comm.rank() + 1) % 4;
    const int previous = (comm.rank() + 3) % 4;
    EXPECT_EQ(send_recv(comm, comm.rank(), next, previous, algorithm::Ring{}), previous);
  });
  algorithm::TwoAxis<algorithm::Ring, algorithm::Bruck> uneven;
  uneven.inner_first = 0.75;
  CHECK(detail::as_policy(uneven).algorithm.inner_first == 0.75);
}

TEST_CASE("a user's engine", "[policies]") {
  int pairs[3][2];
  for (auto& pair : pairs) REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
  on_ranks({2}, [&](Comm& comm) {
    const Policy<topology::Flat, algorithm::BidirectionalRing, Sockets> over_sockets;
    EXPECT_ERROR(expect_sum(comm, 1, over_sockets), unavailable, "attached");
    EXPECT_ERROR(expect_sum(comm, 1, Policy<topology::Flat, algorithm::BidirectionalRing, engine::Mpi>{}), unavailable,
                 "mpi::connect");
    comm.attach(Sockets{pairs, comm.rank()});
    for (const std::size_t count : {1, 500000}) expect_sum(comm, count, over_sockets);
    EXPECT_EQ(send_recv(comm, comm.rank(), 1 - comm.rank(), 1 - comm.rank(), over_sockets), 1 - comm.rank());
  });
  for (auto& pair : pairs) close(pair[0]), close(pair[1]);
}

TEST_CASE("a user's algorithm cannot reach outside its buffers", "[policies]") {
  on_ranks({2}, [](Comm& comm) {
    std::vector<int> in(10, 1), out(10, 0);
    if (comm.rank() == 0) return;
    EXPECT_ERROR(kohort::reduce(comm, in, out, sum, 0, Policy<topology::Flat, Reckless>{}), invalid_argument,
                 "outside its group or its buffers");
    EXPECT_EQ(out[0], 0);
  });
}

TEST_CASE("explain says what would run and why", "[policies]") {
  on_ranks({3}, [](Comm& comm) {
    const Explanation small = explain(comm, AllReduce{}, 8);
    EXPECT(small.algorithm == "one_shot" && small.engine == "shared" && small.estimates.front().first == "one_shot");
    EXPECT(
        small.to_string().starts_with("all_reduce of 8 bytes on 3 ranks: one_shot over shared, because a few ranks"));
    EXPECT_EQ(explain(comm, AllReduce{}, 1 << 20).algorithm, "two_shot");
    EXPECT_EQ(explain(comm, AllReduce{}, 8, algorithm::Ring{}).reason, "the policy pins it");
  });
  const WithVariable requested("KOHORT_ALGORITHM", "broadcast = binomial_tree, ring");
  on_ranks({3}, [](Comm& comm) {
    EXPECT_EQ(explain(comm, AllReduce{}, 8).algorithm, "ring");
    EXPECT_EQ(explain(comm, Broadcast{}, 8).algorithm, "binomial_tree");
    EXPECT(explain(comm, Broadcast{}, 8).reason.starts_with("KOHORT_ALGORITHM"));
    EXPECT_EQ(explain(comm, AllToAll{}, 8).algorithm, "one_shot");
    EXPECT_EQ(explain(comm, AllReduce{}, 8, Policy<topology::Flat, algorithm::Direct>{}).algorithm, "one_shot");
  });
}

TEST_CASE("KOHORT_ALGORITHM reaches each level", "[policies]") {
  // Four hosts of four. A ring's reduce-scatter and all-gather take seven steps, one of them a local copy.
  const auto steps_on_rank_0 = [](const char* setting) {
    const Tiers tiers = Tiers::grid(16, 4);
    Call call = detail::even_call(Collective::all_reduce, Group{0, 16, {.tiers = &tiers}}, 1000, 0);
    call.context.conditions.requested =
        detail::AlgorithmParser("test").parse(setting)[static_cast<int>(Collective::all_reduce)];
    detail::StepWindow windows[2];
    Steps steps(windows);
    emit(AllReduce{}, algorithm::Automatic{}, call, steps);
    return windows[0].seen;
  };
  CHECK(steps_on_rank_0("level_by_level:one_shot:one_shot") == 3);
  CHECK(steps_on_rank_0("level_by_level:one_shot:recursive_doubling") == 4);
  CHECK(steps_on_rank_0("all_reduce=level_by_level:ring:one_shot") == 8);
}
