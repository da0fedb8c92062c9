#include "harness/ranks.hpp"
#include "harness/trial.hpp"

using namespace test;
using Matrix = Kokkos::View<std::int64_t**, Kokkos::LayoutRight>;

namespace {

/// A user's algorithm: the total travels up the ranks and back down.
struct Chain {
  static constexpr const char* name = "chain";

  KOKKOS_FUNCTION void schedule(kohort::AllReduce, const kohort::Call& c, kohort::Steps& step) const {
    const kohort::Group& g = c.group;
    step({.from = g.peers(g.rank - 1, g.rank > 0 ? 1 : 0), .with = c.in, .into = c.out});
    if (g.rank + 1 < g.size) {
      step({.to = g.next(), .send = c.out});
      step({.from = g.next(), .into = c.out});
    }
    if (g.rank > 0) step({.to = g.prev(), .send = c.out});
  }
};

/// Each team sums some rows of a matrix over the ranks.
template <class Policy>
void sum_rows(Comm& comm, const kohort::Port<>& port, int columns, Policy policy) {
  const int rows = 2 * port.teams() + 1;
  const Matrix y("y", rows, columns);
  const int rank = comm.rank();
  in_kernel(
      port, KOKKOS_LAMBDA(const Team& team) {
        for (int r = team.league_rank(); r < rows; r += team.league_size()) {
          // No barrier before or after the call: it is one.
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, columns),
                               [&](int j) { y(r, j) = (rank + 1) * (r * 100000 + j); });
          kohort::all_reduce(port(team), Kokkos::subview(y, r, Kokkos::ALL), kohort::sum, policy);
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, columns), [&](int j) { y(r, columns - 1 - j) += 1; });
        }
      });
  comm.fence();
  const auto sums = to_host(y);
  int wrong = 0;
  for (int r = 0; r < rows; ++r)
    for (int j = 0; j < columns; ++j)
      wrong += sums(r, j) != std::int64_t{comm.size()} * (comm.size() + 1) / 2 * (r * 100000 + j) + 1 ? 1 : 0;
  EXPECT_EQ(wrong, 0);
}

}  // namespace

TEST_CASE("every collective from teams of one and two threads", "[any][teams]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  for (const int team_size : {1, 2})
    on_ranks(team_size == 1 ? std::vector{1, 2, 3, 5, 8} : std::vector{1, 2, 3}, [=](Comm& comm) {
      Trials trials(comm, 8 << 20, team_size);
      for (const std::size_t count : {0, 3, 700, 9001})
        for (const int stride : {1, 2})
          trials.run_all({.count = count,
                          .root = comm.size() - 1,
                          .way = Way::kernel,
                          .in_place = count == 700,
                          .in_stride = stride,
                          .out_stride = stride,
                          .lendable = comm.rank() % 2 == 0,
                          .displaced = true});
    });
}

TEST_CASE("64 teams, on thread counts that differ by rank", "[any][teams]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({2, 3}, [](Comm& comm) {
    const int team_size = std::min(1 + comm.rank() % 2, comm.space().concurrency());
    const auto port = comm.open_port({.teams = 64, .team_size = team_size});
    EXPECT_EQ(port.policy().league_size(), 64);
    for (const int columns : {1, 3001}) sum_rows(comm, port, columns, kohort::Policy<>{});
  });
}

TEST_CASE("policies in a kernel", "[any][teams]") {
  using namespace kohort;
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({2, 4}, [](Comm& comm) {
    const auto port = open_for_two_threads(comm, 2);
    sum_rows(comm, port, 5003, Policy<topology::Flat, Chain>{});
    sum_rows(comm, port, 5003, algorithm::BidirectionalRing{});
    using Rows = algorithm::Pipelined<algorithm::Ring, algorithm::Direct>;
    Policy<topology::Grid<2>, Rows> grid;
    grid.algorithm.segment_bytes = 2000;
    sum_rows(comm, port, 5003, grid);
  });
}

TEST_CASE("value forms give every thread the result", "[any][teams]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({1, 3}, [](Comm& comm) {
    const auto port = open_for_two_threads(comm);
    const Kokkos::View<int*> all("all", comm.size());
    check_in_kernel(
        port, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
          const auto me = port(team);
          const int rank = me.rank();
          const int size = me.size();
          expect(kohort::all_reduce(me, rank + 1, kohort::sum) == size * (size + 1) / 2);
          expect(kohort::all_reduce(me, kohort::ExactSum(0.25), kohort::sum).value() == 0.25 * size);
          expect(kohort::reduce(me, rank + 5, kohort::max, 0) == (rank == 0 ? size + 4 : rank + 5));
          expect(kohort::broadcast(me, 10.0 * rank, size - 1) == 10.0 * (size - 1));
          expect(kohort::inclusive_scan(me, 2, kohort::product) == 2 << rank);
          expect(kohort::exclusive_scan(me, 3, kohort::sum) == 3 * rank);
          expect(kohort::send_recv(me, rank, (rank + 1) % size, (rank + size - 1) % size) == (rank + size - 1) % size);
          expect(kohort::all_gather(me, 7 * rank, all) && all(size - 1) == 7 * (size - 1));
          expect(kohort::gather(me, 9 * rank, all, 0) && all(size - 1) == (rank == 0 ? 9 : 7) * (size - 1));
          expect(port(team).status());
        });
    comm.fence();
  });
}

TEST_CASE("a call refused in a kernel is reported once, and the port goes on", "[any][teams]") {
  on_ranks({1, 2}, [](Comm& comm) {
    const auto port = comm.open_port();
    const Kokkos::View<int*> three("three", 3), four("four", 4);
    check_in_kernel(
        port, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
          expect(kohort::all_reduce(port(team), three, four, kohort::sum).code() ==
                 kohort::ErrorCode::invalid_argument);
          expect(!port(team).status());
          expect(kohort::all_reduce(port(team), 1, kohort::sum) == port.size());
        });
    EXPECT_ERROR(comm.fence(), invalid_argument, "all_reduce", "team 0", "has 4 elements", "should have 3");
    comm.fence();
    comm.close_port(port);
    EXPECT_ERROR(comm.close_port(port), invalid_argument, "close_port");
    EXPECT_ERROR(comm.open_port({.teams = 0}), invalid_argument, "at least one team");
  });
}

TEST_CASE("a league larger than the port fails", "[teams]") {
  on_ranks({1}, [](Comm& comm) {
    const auto port = comm.open_port({.teams = 2});
    const Kokkos::View<int> refused("refused");
    Kokkos::parallel_for(
        "too many", Kokkos::TeamPolicy<>(3, 1), KOKKOS_LAMBDA(const Team& team) {
          if (team.league_rank() == 2 && !kohort::barrier(port(team))) refused() = 1;
        });
    EXPECT_EQ(to_host(refused)(), 1);
    EXPECT_ERROR(comm.fence(), invalid_argument, "team 2", "opened for 2 teams");
  });
}

TEST_CASE("a host call sees the result of the slow kernel before it", "[any][teams]") {
  on_ranks({2}, [](Comm& comm) {
    comm.set_space(Kokkos::DefaultExecutionSpace());
    const Kokkos::View<int*> data("data", 8);
    Kokkos::parallel_for(
        "slow", Kokkos::RangePolicy<>(comm.space(), 0, 8), KOKKOS_LAMBDA(int i) {
          for (const auto began = kohort::detail::now(); kohort::detail::now() - began < 3000000;) {
          }
          data(i) = i;
        });
    kohort::all_reduce(comm, data, kohort::sum);
    EXPECT_EQ(to_host(data)(7), 14);
  });
}
