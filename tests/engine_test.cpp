// The host's ways to move a step's bytes. Each rank picks its own, so they must all meet.

#include <numeric>

#include "harness/ranks.hpp"
#include "harness/trial.hpp"

using namespace test;
using namespace kohort;

namespace {

/// It has the name of TwoShot, and steps of other shapes.
struct OnTwoLanes : algorithm::TwoShot {
  KOKKOS_FUNCTION void schedule(AllReduce, const Call& c, Steps& step) const {
    algorithm::BidirectionalRing{}.schedule(AllReduce{}, c, step);
  }
};

std::vector<int> counting(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace

TEST_CASE("ranks meet, whichever executor each takes", "[engine]") {
  on_ranks({2, 3}, [](Comm& comm) {
    Trials trials(comm, 16 << 20, 1);
    // Buffers are offered; short calls end; a slot; half a ring and two shots; loans.
    for (const std::size_t bytes : {1024, 4096, 32768, 131072, 524288})
      for (const std::size_t count : {bytes / 8 - 1, bytes / 8, bytes / 8 + 1})
        for (const Trial& other : {Trial{}, Trial{.way = Way::request}, Trial{.in_place = true, .in_stride = 2},
                                   Trial{.way = Way::plan, .lendable = true}})
          for (const Collective c :
               {Collective::all_reduce, Collective::broadcast, Collective::reduce, Collective::all_gather,
                Collective::all_to_all, Collective::exclusive_scan, Collective::scatter_v}) {
            Trial trial = comm.rank() == static_cast<int>(count % 2) ? other : Trial{};
            trial.collective = c;
            trial.count = count;
            trials.run(trial);
          }
  });
}

TEST_CASE("ranks that keep pace refill each other's buffers, at any length and alignment", "[engine]") {
  on_ranks({2}, [](Comm& comm) {
    detail::Endpoint& endpoint = detail::Access::state(comm).host->endpoint;
    endpoint.spins = 1 << 14;  // or ranks that share a core would not keep pace
    Trials trials(comm, 16 << 20);
    std::mt19937_64 shared(1), own(comm.rank());
    for (int round = 0; round < 150; ++round) {
      constexpr Collective exchanges[] = {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather,
                                          Collective::all_to_all, Collective::all_gather_v};
      trials.run({.collective = exchanges[round % 5],
                  .count = 4096 * (2 + shared() % 24) + shared() % 3 * 17,
                  .element = static_cast<Element>(shared() % 3),
                  .in_place = own() % 3 == 0,
                  .in_stride = own() % 8 == 0 ? 2 : 1,
                  .misalignment = static_cast<int>(own() % 4),
                  .salt = shared()});
    }
    // This fold refills nothing.
    std::vector<int> data = counting(100000, comm.rank());
    all_reduce(comm, data, [](int a, int b) { return std::max(a, b); });
    EXPECT(data == counting(100000, 1));
  });
}

TEST_CASE("the buffer that was kept last is sent in first", "[engine]") {
  detail::SlotBuffers buffers;
  for (const unsigned piece : {1, 2, 3}) {
    detail::Header arrived{};
    arrived.set_buffer(piece + 3);
    buffers.keep(arrived, piece, 1);
    CHECK(buffers.of(1) == detail::ring_depth + piece + 3);
    CHECK(arrived.buffer() == detail::ring_depth + piece);
  }
  CHECK(buffers.of(2) + buffers.of(3) == 2 * detail::ring_depth + 4 + 5);
}

TEST_CASE("buffers that have changed hands survive a suspension", "[engine]") {
  on_ranks({2, 3}, [](Comm& comm) {
    Trials trials(comm);
    const detail::Connection& link =
        detail::Access::state(comm).host->endpoint.connection(0, (comm.rank() + 1) % comm.size());
    for (std::size_t round = 1; round < 12; ++round) {
      for (std::size_t call = 0; call < round; ++call) trials.run({.count = 200 + call, .salt = call});
      EXPECT(link.is_warm());
      comm.suspend();
      comm.resume();
      trials.run_all({.count = 3000 * round, .salt = round});
    }
  });
}

TEST_CASE("a long flow one way arrives whole, past a message that waits in the spillway", "[engine]") {
  on_ranks({2, 3}, [](Comm& comm) {
    const int last = comm.size() - 1;
    const auto flow = [&](int first) {
      for (int i = first; i < first + 90; ++i) {
        const std::size_t count = i % 9 == 0 ? 70001 : 500 + 97 * (i % 90);
        std::vector<int> data = comm.rank() == 0 ? counting(count, i) : std::vector<int>(count);
        if (i % 2 == 0) broadcast(comm, data, 0);
        else broadcast(comm.async(), data, 0).wait();
        EXPECT(data == counting(count, i));
      }
    };
    const auto pass = [&](int rank, int i) {
      std::vector<int> data(1000);
      if (comm.rank() != rank) return;
      if (rank == 0) return kohort::send(comm, counting(data.size(), i), last);
      kohort::recv(comm, data, 0);
      EXPECT(data == counting(data.size(), i));
    };
    for (int i = 0; i < 20; ++i) pass(0, i), pass(last, i);
    pass(0, -1);
    flow(0);
    comm.suspend();
    comm.resume();
    flow(90);
    pass(last, -1);
  });
}

TEST_CASE("the spillway reuses only what has been read", "[engine]") {
  using namespace kohort::detail;
  constexpr std::size_t segment = Spillway::segment_bytes;
  CHECK(Spillway::size_within(100000) == 0);
  CHECK(Spillway::size_within(1000000) == 30 * segment);
  const auto memory = Segment::make_private(24 * segment + 2 * detail::SlotRing::footprint(0));
  std::byte* const base = memory->data();
  Spillway spillway(base, 24 * segment);
  Connection slow{.out = detail::SlotRing(base + 24 * segment, 0), .in = {}, .incoming = nullptr};
  Connection quick{
      .out = detail::SlotRing(base + 24 * segment + detail::SlotRing::footprint(0), 0), .in = {}, .incoming = nullptr};
  const auto send = [&](Connection& link, std::size_t bytes, int value) {
    std::byte* const place = spillway.take(link, bytes);
    ++link.sent;
    if (place != nullptr) std::memset(place, value, bytes);
    return place;
  };
  std::byte* const first = send(slow, 5000, 1);
  REQUIRE(send(slow, 5000, 1) == first + 5056);
  const auto refusals_in_two_laps = [&] {
    int refusals = 0;
    for (int i = 0; i < 48; ++i, quick.out.taken() = quick.sent) refusals += send(quick, segment, 2) == nullptr ? 1 : 0;
    return refusals;
  };
  slow.out.taken() = 1;
  CHECK(refusals_in_two_laps() == 2);
  spillway.discard();
  CHECK(std::count(base, base + 24 * segment, std::byte{1}) == 10000);
  CHECK(std::count(base, base + 24 * segment, std::byte{2}) == 0);
  slow.out.taken() = 2;
  CHECK(refusals_in_two_laps() == 0);
}

TEST_CASE("an exchange meets a peer that receives and sends in turn", "[engine]") {
  on_ranks({2}, [](Comm& comm) {
    for (const std::size_t count : {300, 5000, 400000})
      for (const bool receives_first : {false, true}) {
        const std::vector<int> mine = counting(count + comm.rank(), 7 * comm.rank());
        std::vector<int> theirs(count + 1 - comm.rank());
        if (comm.rank() == 0) send_recv(comm, mine, 1, theirs, 1);
        if (comm.rank() == 1 && receives_first) kohort::recv(comm, theirs, 0);
        if (comm.rank() == 1) kohort::send(comm, mine, 0);
        if (comm.rank() == 1 && !receives_first) kohort::recv(comm, theirs, 0);
        EXPECT(theirs == counting(theirs.size(), 7 - 7 * comm.rank()));
      }
  });
}

TEST_CASE("an algorithm derived from a direct one runs its own steps", "[engine]") {
  on_ranks({2}, [](Comm& comm) {
    std::vector<int> out(5000);
    all_reduce(comm, counting(out.size(), comm.rank()), out, max, Policy<topology::Flat, OnTwoLanes>{});
    EXPECT(out == counting(out.size(), 1));
  });
}

TEST_CASE("every path counts the same bytes", "[engine]") {
  on_ranks({2}, [](Comm& comm) {
    for (const std::size_t count : {2, 20000}) {
      std::vector<int> mine(count), all(2 * count);
      const std::uint64_t before = comm.counters().bytes;
      gather(comm, mine, all, 0);
      scatter(comm, all, mine, 0);
      gather(comm.async(), mine, all, 0).wait();
      EXPECT_EQ(comm.counters().bytes - before, 3 * sizeof(int) * (comm.rank() == 0 ? all : mine).size());
    }
  });
}

TEST_CASE("hooks may give the buffers another type than the wire", "[engine]") {
  using namespace kohort::detail;
  /// Doubles in, floats on the wire, and integers out.
  struct Converting : TypedHooks<Reducer<float, Sum>> {
    [[nodiscard]] std::byte* address(Store, std::size_t) const { return nullptr; }
    void load(Store which, Extent extent, std::byte* wire) const {
      for (std::size_t i = 0, at = extent.begin; i < extent.length; ++i, ++at)
        reinterpret_cast<float*>(wire)[i] = static_cast<float>(which == Store::in ? doubles[at] : integers[at]);
    }
    void store(Store, Extent extent, const std::byte* wire) const {
      std::copy_n(reinterpret_cast<const float*>(wire), extent.length, integers + extent.begin);
    }
    const double* doubles;
    int* integers;
  };
  on_ranks({3}, [](Comm& comm) {
    std::vector<double> in(50000);
    std::iota(in.begin(), in.end(), comm.rank());
    std::vector<int> out(in.size());
    std::vector<float> shape(in.size());
    using Ring = Policy<topology::Flat, algorithm::Ring>;
    const Arguments<AllReduce, InPlace, std::vector<float>, Sum, Ring> arguments{shape, shape, {}, 0, {}};
    Channel& channel = *Access::state(comm).host;
    Operation op;
    const Reducer<float, Sum> reducer{};
    prepare(op, channel, arguments, reducer, arguments.policy, nullptr);
    ThreadGroup alone;
    EXPECT(execute(channel, op, alone, Converting{{buffers_of(channel, op), {}}, in.data(), out.data()},
                   ErasedSchedule{op}, NoWork{}));
    int wrong = 0;
    for (int i = 0; i < 50000; ++i) wrong += out[i] != 3 * i + 3 ? 1 : 0;
    EXPECT_EQ(wrong, 0);
  });
}

TEST_CASE("a result that bypasses the cache is right at any alignment", "[engine]") {
  on_ranks({2}, [](Comm& comm) {
    Trials trials(comm, std::size_t{48} << 20);
    for (const int misalignment : {0, 3})
      for (const Collective collective : {Collective::all_reduce, Collective::broadcast})
        trials.run({.collective = collective, .count = (2 << 20) + 5, .misalignment = misalignment + comm.rank()});
  });
}

TEST_CASE("slots are streamed while that is clearly quicker", "[engine]") {
  detail::SlotStores stores;
  detail::Nanoseconds time = 0;
  // Returns how many of 1000 pieces were streamed, at these nanoseconds a line.
  const auto streamed = [&](int ordinary, int streaming, int disturbed = -1) {
    int count = 0;
    for (int piece = 0; piece < 1000; ++piece) {
      const auto fill = [&](bool streams) {
        time += 100 * (streams ? streaming : ordinary) + (disturbed > 0 && piece % disturbed == 0 ? 50000 : 0);
        count += streams ? 1 : 0;
      };
      stores(6400, fill, [&] { return time; });
    }
    return count;
  };
  CHECK(streamed(4, 3) < 20);
  CHECK(streamed(4, 3, 17) < 40);
  CHECK(streamed(13, 3) > 900);
  CHECK(streamed(13, 3, 17) > 960);
  CHECK_FALSE(stores.allows_loan(1 << 16));
  CHECK(streamed(8, 10) < 100);
  int loans = 0;
  while (loans < 10000 && stores.allows_loan(1 << 16)) ++loans;
  CHECK((loans > 100 && loans < 10000));
}
