#include <numeric>

#include "matrices.hpp"

using namespace kohort;
using namespace test;

namespace {

KOKKOS_FUNCTION int entry(int rank, std::size_t i, std::size_t j) {
  return static_cast<int>((rank + 1) * 100003 + i * 1009 + j);
}

int total_entry(int ranks, std::size_t i, std::size_t j) {
  int total = 0;
  for (int rank = 0; rank < ranks; ++rank) total += entry(rank, i, j);
  return total;
}

const Tiling<int> tilings[] = {{7, 11, 2, 3}, {1, 5},     {0, 4},     {4, 0},
                               {13, 6, 0, 4}, {301, 700}, {2, 70001}, {24, 9, 100, 0}};

/// Counts how often each element is produced, and adds up what is consumed.
template <class Memory>
struct Census {
  Kokkos::View<int**, Kokkos::LayoutRight, Memory> made;
  Kokkos::View<int**, Kokkos::LayoutRight, Memory> seen;
  Tiling<int> tiling;
  Collective form;
  int rank;

  Census(const Tiling<int>& tiles, Collective collective, int own)
      : made("made", tiles.rows, tiles.columns),
        seen("seen", tiles.rows, tiles.columns),
        tiling(tiles),
        form(collective),
        rank(own) {}

  template <class C>
  KOKKOS_FUNCTION void run(C&& caller, int thread, int threads) const {
    const auto produce = [&](const Tile<int>& tile) {
      for (std::size_t i = thread; i < tile.rows; i += threads)
        for (std::size_t j = 0; j < tile.columns; ++j) {
          tile(i, j) = entry(rank, tile.row + i, tile.column + j);
          ++made(tile.row + i, tile.column + j);
        }
      tile.progress();
    };
    const auto consume = [&](const Tile<const int>& tile) {
      for (std::size_t i = 0; i < tile.rows; ++i)
        for (std::size_t j = thread; j < tile.columns; j += threads) seen(tile.row + i, tile.column + j) += tile(i, j);
    };
    if (form == Collective::all_reduce) tiled_all_reduce(caller, tiling, produce, consume, sum);
    else if (form == Collective::reduce_scatter) tiled_reduce_scatter(caller, tiling, produce, consume, sum);
    else tiled_all_gather(caller, tiling, produce, consume);
  }

  void check(int ranks) const {
    const auto owner = [&](std::size_t i) {
      int found = 0;
      while (i >= share_of(tiling.rows, found + 1, ranks).first) ++found;
      return found;
    };
    const bool gathers = form == Collective::all_gather;
    EXPECT_EQ(count_wrong(made, [&](std::size_t i, std::size_t) { return !gathers || owner(i) == rank; }, 0), 0U);
    const auto expected = [&](std::size_t i, std::size_t j) {
      if (gathers) return entry(owner(i), i, j);
      return form == Collective::all_reduce || owner(i) == rank ? total_entry(ranks, i, j) : 0;
    };
    EXPECT_EQ(count_wrong(seen, expected, 0), 0U);
  }
};

/// `visits` counts the two works.
template <class C>
KOKKOS_FUNCTION void call_with_work(C&& caller, int rank, int ranks, const Line<int>& data, const Line<int>& halo,
                                    int* visits) {
  const auto polling = [&](Progress progress) {
    progress();
    if (visits != nullptr) ++visits[0];
  };
  const auto plain = [&] {
    if (visits != nullptr) ++visits[1];
  };
  all_reduce(meanwhile(caller, polling), data, kohort::max);
  send_recv(meanwhile(caller, plain), data, (rank + 1) % ranks, halo, (rank + ranks - 1) % ranks);
}

}  // namespace

TEST_CASE("Every element of a tiled call is produced once and consumed once", "[fused][any]") {
  on_ranks({1, 2, 3}, [](Comm& comm) {
    const auto port = open_for_two_threads(comm);
    for (const Tiling<int>& tiling : tilings)
      for (const Collective form : {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather}) {
        const Census<Kokkos::HostSpace> on_host(tiling, form, comm.rank());
        on_host.run(comm, 0, 1);
        on_host.check(comm.size());
        const Census<DeviceMemory> on_device(tiling, form, comm.rank());
        in_kernel(
            port, KOKKOS_LAMBDA(const Team& team) { on_device.run(port(team), team.team_rank(), team.team_size()); });
        comm.fence();
        on_device.check(comm.size());
      }
  });
}

TEST_CASE("Views of any layout stand in for producers and consumers", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    const Tiling<int> tiling{10, 7, 2, 3};
    const Share mine = share_of(10, comm.rank(), 3);
    const Kokkos::View<int**, Kokkos::LayoutLeft, Kokkos::HostSpace> whole("whole", 10, 7);
    const HostGrid<int> part("part", mine.count, 7), again("again", 10, 7);
    for (std::size_t i = 0; i < 70; ++i) whole(i / 7, i % 7) = entry(comm.rank(), i / 7, i % 7);
    const auto totals = [](std::size_t i, std::size_t j) { return total_entry(3, i, j); };
    tiled_reduce_scatter(comm, tiling, whole, part, sum);
    tiled_all_gather(comm, tiling, part, again);
    tiled_all_reduce(comm, tiling, whole, whole, sum);
    EXPECT_EQ(count_wrong(again, totals, 0), 0U);
    EXPECT_EQ(count_wrong(whole, totals, 0), 0U);

    EXPECT_ERROR(tiled_all_gather(comm, tiling, again, again), invalid_argument, "shape of the input is [10, 7]");
    const HostGrid<int> shifted(again.data() + 1, mine.count, 7);
    EXPECT_ERROR(tiled_all_gather(comm, tiling, shifted, again), invalid_argument, "overlap");
    const auto ignore = [](const auto&) {};
    EXPECT_ERROR(tiled_all_reduce(comm, Tiling<int>{1 << 20, 1 << 20, 1 << 20, 0}, ignore, ignore, sum),
                 invalid_argument, "room for");
    EXPECT_ERROR(
        tiled_all_reduce(comm, Tiling<int>{4U + comm.rank() % 2 * 4, 8U - comm.rank() % 2 * 4}, ignore, ignore, sum),
        mismatch, "tiled call", "shapes");
  });
}

TEST_CASE("The next tile is produced while one travels", "[fused]") {
  on_ranks({2},
           [](Comm& comm) {
             // Rank 1 starts only once rank 0 has produced its second tile, which a blocking first tile would prevent.
             Comm signals = comm.dup();
             if (comm.rank() == 1) EXPECT_EQ(recv<int>(signals, 0), 7);
             const auto produce = [&](const Tile<int>& tile) {
               tile(0, 0) = 1;
               if (comm.rank() == 0 && tile.row == 1) send(signals, 7, 1);
             };
             tiled_all_reduce(
                 comm, Tiling<int>{3, 1, 1, 1}, produce, [](const Tile<const int>& tile) { EXPECT_EQ(tile(0, 0), 2); },
                 sum);
           },
           {.timeout = std::chrono::seconds(20)});
}

TEST_CASE("Work runs in the middle of a call", "[fused][any]") {
  on_ranks({1, 3}, [](Comm& comm) {
    for (const bool kernel : {false, true}) {
      const int rank = comm.rank(), ranks = comm.size();
      std::vector<int> values(200000), visits(2);
      std::iota(values.begin(), values.end(), rank);
      const Line<int> data = to_device(values), halo("halo", values.size());
      if (kernel) {
        const auto port = open_for_two_threads(comm);
        const Line<int> counted("visits", 2);
        in_kernel(
            port, KOKKOS_LAMBDA(const Team& team) {
              call_with_work(port(team), rank, ranks, data, halo, team.team_rank() == 0 ? counted.data() : nullptr);
            });
        visits = to_vector(counted);
      } else {
        call_with_work(comm, rank, ranks, data, halo, visits.data());
      }
      comm.fence();
      EXPECT(visits[0] == 1 && visits[1] >= 1);
      std::iota(values.begin(), values.end(), ranks - 1);
      EXPECT(to_vector(halo) == values);
    }
  });
}

TEST_CASE("A call inside another's work is refused, and an exception there fails the communicator", "[fused]") {
  on_ranks({2}, [](Comm& comm) {
    std::vector<int> data{1};
    const auto nested = [&] {
      EXPECT_ERROR(barrier(comm), invalid_state, "inside the work of another call");
      EXPECT_ERROR(barrier(comm.async()), invalid_state, "inside the work of another call");
    };
    all_reduce(meanwhile(comm, nested), data, sum);
    EXPECT_EQ(data[0], 2);

    const auto port = comm.open_port({.teams = 1, .team_size = 1});
    const Line<int> one = to_device(std::array{3});
    check_in_kernel(
        port, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
          const auto inner = [&] { expect(barrier(port(team)).code() == ErrorCode::invalid_state); };
          expect(all_reduce(meanwhile(port(team), inner), one, sum));
        });
    EXPECT_ERROR(comm.fence(), invalid_state, "inside the work of another call");
    EXPECT_EQ(to_vector(one)[0], 6);

    const auto produce = [&](const Tile<int>& tile) {
      if (comm.rank() == 0 && tile.row == 2) throw Error(ErrorCode::unavailable, "the producer's own");
    };
    const auto call = [&] { tiled_all_reduce(comm, Tiling<int>{9, 1, 1, 1}, produce, [](const auto&) {}, sum); };
    if (comm.rank() == 0) EXPECT_ERROR(call(), unavailable, "producer's own");
    else EXPECT_ERROR(call(), aborted, "rank 0");
  });
}
