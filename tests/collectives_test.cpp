// Every collective against the serial oracle, one axis at a time.

#include "harness/ranks.hpp"
#include "harness/trial.hpp"

using namespace test;
using kohort::Collective;

namespace {

const std::vector<const char*> flat_algorithms = {
    "one_shot",           "two_shot",         "ring",    "bidirectional_ring",
    "recursive_doubling", "halving_doubling", "bruck",   "binomial_tree",
    "double_binary_tree", "scatter_gather",   "pairwise"};

/// Slots of about 128 bytes, and little scratch, so that small inputs wrap the rings and are tiled.
kohort::Options tiny_staging(int ranks) { return {.staging_bytes = std::size_t{7000} * ranks}; }

void sweep(Comm& comm, std::initializer_list<std::size_t> counts) {
  Trials trials(comm);
  int turn = 0;
  for (const std::size_t count : counts)
    for (const bool in_place : {false, true}) {
      ++turn;
      trials.run_all({.count = count,
                      .root = turn % comm.size(),
                      .in_place = in_place,
                      .lendable = turn % 4 >= 2,
                      .displaced = turn % 3 == 0});
    }
}

}  // namespace

TEST_CASE("every collective on 1 to 8 ranks", "[any][collectives]") {
  on_ranks({1, 2, 3, 4, 5, 8}, [](Comm& comm) { sweep(comm, {0, 1, 3, 97, 1000, 9001}); });
}

TEST_CASE("every collective on 20 ranks, in one group and in several", "[many-ranks]") {
  const auto body = [](Comm& comm) { sweep(comm, {1, 2003}); };
  on_ranks({20}, body);
  on_ranks({20}, body, {.hosts = {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 3, 0, 1, 0, 0, 0}});
  for (const char* algorithm : flat_algorithms) {
    CAPTURE(algorithm);
    on_ranks({20}, [](Comm& comm) { sweep(comm, {101}); }, {.algorithm = algorithm});
  }
}

TEST_CASE("every root, in place and not", "[any][collectives]") {
  on_ranks({1, 3, 6}, [](Comm& comm) {
    Trials trials(comm);
    for (int root = 0; root < comm.size(); ++root)
      for (const bool in_place : {false, true})
        for (const std::size_t count : {5, 3001}) trials.run_all({.count = count, .root = root, .in_place = in_place});
  });
}

TEST_CASE("sizes on both sides of every threshold", "[any][collectives]") {
  on_ranks({2, 3}, [](Comm& comm) {
    Trials trials(comm, 16 << 20);
    // Beside the flag; a line; the inline path; two shots; a slot; a ring of slots and a tile.
    for (const std::size_t bytes : {4, 8, 16, 32, 64, 4096, 8192, 16384, 32768, 262144, 393216})
      for (const std::size_t count : {bytes - 1, bytes, bytes + 1})
        for (const Collective c :
             {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter, Collective::broadcast})
          for (const bool lendable : {false, true})
            trials.run({.collective = c, .count = count, .root = 1, .element = Element::uint8, .lendable = lendable});
  });
}

TEST_CASE("outputs large enough for non-temporal stores", "[collectives]") {
  on_ranks({2}, [](Comm& comm) {
    Trials trials(comm, 52 << 20);
    for (const std::size_t count : {(2U << 20) - 1, (2U << 20) + 3})
      for (const Collective c : {Collective::all_reduce, Collective::all_gather, Collective::broadcast})
        trials.run(
            {.collective = c, .count = count, .misalignment = 1, .lendable = count % 4 == 3 || comm.rank() == 0});
  });
}

TEST_CASE("every algorithm, with usual and with tiny staging", "[any][algorithms]") {
  for (const char* algorithm : flat_algorithms) {
    CAPTURE(algorithm);
    on_ranks({3, 6}, [](Comm& comm) { sweep(comm, {2, 20011}); }, {.algorithm = algorithm});
    kohort::Options tiny = tiny_staging(7);
    tiny.algorithm = algorithm;
    on_ranks({2, 5, 7}, [](Comm& comm) { sweep(comm, {1, 401}); }, tiny);
  }
}

TEST_CASE("compositions on unequal groups in any placement", "[any][hierarchy]") {
  const std::vector<kohort::Options> layouts = {{.hosts = {0, 0, 1, 1}},
                                                {.hosts = {0, 0, 0, 1}},
                                                {.hosts = {0, 1, 0, 1, 0}},
                                                {.hosts = {2, 2, 2, 1, 1, 0}},
                                                {.hosts = {0, 1, 2, 3, 0, 2}, .pods = {0, 1, 0, 1, 0, 0}}};
  for (kohort::Options options : layouts)
    for (const char* algorithm :
         {"level_by_level", "pipelined:ring:bruck:one_shot", "two_axis:two_shot:halving_doubling"}) {
      CAPTURE(algorithm, options.hosts);
      options.algorithm = algorithm;
      on_ranks(
          {static_cast<int>(options.hosts.size())},
          [](Comm& comm) {
            sweep(comm, {1, 5003});
            Trials trials(comm);
            trials.run({.count = 200003, .lendable = comm.rank() % 2 == 0});
            trials.run({.collective = Collective::all_gather, .count = 40009});
            trials.run({.collective = Collective::reduce_scatter, .count = 40009});
          },
          options);
    }
}

TEST_CASE("random calls back to back, with one slow rank", "[any][property]") {
  const auto body = [](std::size_t longest) {
    return [=](Comm& comm) {
      Trials trials(comm, 16 << 20, 1);
      std::mt19937_64 shared(20 + comm.size());
      std::mt19937_64 own(comm.rank());
      for (int i = 0; i < 500; ++i) {
        if (comm.rank() == i / 100 % comm.size() && i % 25 == 0) sleep_ms(3);
        trials.run(trials.random(shared, own, longest));
      }
    };
  };
  on_ranks({1, 2, 3, 5, 8}, body(20000));
  on_ranks({2, 4}, body(600), tiny_staging(4));
}

TEST_CASE("each piece for several peers is new, whichever of them is on another host", "[any][collectives]") {
  on_ranks({4},
           [](Comm& comm) {
             Trials trials(comm);
             for (const std::size_t count : {1000, 1000, 10000})
               trials.run({.collective = kohort::Collective::all_gather, .count = count});
           },
           {.algorithm = "one_shot"});
}

TEST_CASE("the checking option changes no result", "[any][collectives]") {
  on_ranks({1, 3}, [](Comm& comm) { sweep(comm, {0, 7, 70001}); }, {.check = true});
}

TEST_CASE("a root may run far ahead of a slow rank", "[any][collectives]") {
  on_ranks({3}, [](Comm& comm) {
    for (const std::size_t count : {1, 3000}) {
      if (comm.rank() == 2) sleep_ms(30);
      for (int i = 0; i < 100; ++i) {
        std::vector<int> data(count, comm.rank() == 0 ? i : -1);
        kohort::broadcast(comm, data, 0);
        EXPECT(data == std::vector<int>(count, i));
      }
    }
  });
}

TEST_CASE("no rank leaves a barrier before all have come", "[any][collectives]") {
  for (const char* algorithm : {"one_shot", "ring", "bruck", "level_by_level"})
    on_ranks({5},
             [](Comm& comm) {
               const auto clock = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
               for (int late = 0; late < comm.size(); ++late) {
                 if (comm.rank() == late) sleep_ms(5);
                 const auto came = clock();
                 kohort::barrier(comm);
                 const auto left = clock();
                 EXPECT(kohort::all_reduce(comm, came, kohort::max) <= left);
               }
             },
             {.algorithm = algorithm});
}

TEST_CASE("sizes and offsets past 2^31", "[any][huge]") {
  on_ranks({2}, [](Comm& comm) {
    const std::size_t size = (std::size_t{1} << 31) + 5;
    const Kokkos::View<std::uint8_t*, Kokkos::HostSpace> data(Kokkos::ViewAllocateWithoutInitializing("huge"), size);
    constexpr std::size_t period = 251 * 4096;
    std::vector<std::uint8_t> pattern(period);
    for (std::size_t i = 0; i < period; ++i) pattern[i] = static_cast<std::uint8_t>(i % 251 + i / 4093);
    for (std::size_t i = 0; i < size && comm.rank() == 1; i += period)
      std::memcpy(&data(i), pattern.data(), std::min(period, size - i));
    kohort::broadcast(comm, data, 1);
    bool same = true;
    for (std::size_t i = 0; i < size; i += period)
      same = same && std::memcmp(&data(i), pattern.data(), std::min(period, size - i)) == 0;
    EXPECT(same);

    const std::array<std::uint8_t, 2> mine{static_cast<std::uint8_t>(10 + comm.rank()),
                                           static_cast<std::uint8_t>(20 + comm.rank())};
    const std::array<std::size_t, 2> counts{2, 2};
    const std::array<std::size_t, 2> starts{size - 4, size - 2};
    kohort::all_gather_v(comm, mine, data, kohort::displaced(counts, starts));
    EXPECT(data(size - 5) == pattern[(size - 5) % period] && data(size - 4) == 10 && data(size - 3) == 20 &&
           data(size - 2) == 11 && data(size - 1) == 21);
  });
}
