#include "callers.hpp"

// On Serial a league has one team.
#if defined(KOKKOS_ENABLE_OPENMP) || defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
#define KOHORT_TEST_HAS_TEAMS 1
#else
#define KOHORT_TEST_HAS_TEAMS 0
#endif

using namespace test;

namespace {

using Numbers = Kokkos::View<std::int64_t*>;

void reduce_in_loops(Comm& comm, const kohort::League<>& league) {
  const Numbers x("x", 100);
  check_in_kernel(
      comm, league, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
        const auto all = league(team);
        const std::int64_t ranks = all.size();
        for (int n = 0; n <= 100; n += on_device ? 50 : 5) {
          // Each thread reads what another has just written.
          expect(kohort::parallel_for(all, n, [&](int i) { x(n - 1 - i) = (all.rank() + 1) * (i + n); }));
          std::int64_t total = -1, largest = -1, parities[2] = {-1, -1};
          Kokkos::Array<float, 2> halves{-1, -1};
          const auto body = [&](int i, std::int64_t& sum, std::int64_t& most, std::int64_t(&by_parity)[2],
                                Kokkos::Array<float, 2>& fractions) {
            sum += x(i);
            most = x(i) > most ? x(i) : most;
            ++by_parity[i % 2];
            fractions[1] += 0.5F;
          };
          expect(kohort::parallel_reduce(all, n, body, total, Kokkos::Max<std::int64_t>(largest), parities, halves));
          expect(total == ranks * (ranks + 1) / 2 * (n * n + n * (n - 1) / 2));
          expect(n == 0 || largest == ranks * (2 * n - 1));
          expect(parities[0] == (n + 1) / 2 * ranks && parities[1] == n / 2 * ranks);
          expect(halves[0] == 0 && halves[1] == 0.5F * static_cast<float>(n * ranks));
        }
      });
}

/// Concatenates strings of decimal digits, which shows the order of the operands.
struct Digits {
  std::uint64_t value, scale;
};
struct Concatenate {
  KOKKOS_FUNCTION Digits operator()(const Digits& a, const Digits& b) const {
    return {a.value * b.scale + b.value, a.scale * b.scale};
  }
};

void take_values(Comm& comm, const kohort::League<>& league) {
  std::vector<int> teams(comm.size());
  kohort::all_gather(comm, league.teams(), teams);
  const int before = std::reduce(teams.begin(), teams.begin() + comm.rank()),
            total = std::reduce(teams.begin(), teams.end());
  std::uint64_t digits = 0;
  for (int team = 0; team < total; ++team) digits = digits * 10 + team % 10;
  [[maybe_unused]] const Numbers everyone("everyone", comm.size());
  check_in_kernel(
      comm, league, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
        const auto all = league(team);
        const int place = before + team.league_rank(), rank = all.rank(), ranks = all.size();
        const int pair[] = {1, place};
        const auto sums = kohort::all_reduce(all, kohort::per_team(pair), kohort::sum);
        expect(sums[0] == total && sums[1] == total * (total - 1) / 2);
        expect(kohort::exclusive_scan(all, kohort::per_team(1), kohort::sum) == place);
        expect(kohort::broadcast(all, kohort::per_rank(place), 0) == 0);
        expect(kohort::send_recv(all, kohort::per_rank(rank), (rank + 1) % ranks, (rank + ranks - 1) % ranks) ==
               (rank + ranks - 1) % ranks);
#if !defined(KOKKOS_ENABLE_CUDA)  // each call adds seconds to a device's build
        expect(kohort::inclusive_scan(all, kohort::per_team(1), kohort::sum) == place + 1);
        expect(kohort::all_reduce(all, kohort::per_rank(1 + team.league_rank()), kohort::sum) == ranks);
        expect(kohort::exclusive_scan(all, kohort::per_rank(1), kohort::sum) == rank);
        expect(kohort::inclusive_scan(all, kohort::per_rank(1 + team.league_rank()), kohort::sum) == rank + 1);
        const int at_root = kohort::reduce(all, kohort::per_rank(1 + team.league_rank()), kohort::sum, 0);
        expect(rank != 0 || at_root == ranks);
        const std::int64_t mine = 10 * rank + team.league_rank();
        expect(kohort::all_gather(all, kohort::per_rank(mine), everyone));
        for (int from = 0; from < ranks; ++from) expect(everyone(from) == 10 * from);
        expect(kohort::gather(all, kohort::per_rank(mine + 5), everyone, 0));
        for (int from = 0; rank == 0 && from < ranks; ++from) expect(everyone(from) == 10 * from + 5);
        expect(kohort::reduce(all, kohort::per_team(1), kohort::sum, 0) == (rank == 0 ? total : league.teams()));
        const Digits digit{static_cast<std::uint64_t>(place % 10), 10};
        expect(kohort::all_reduce(all, kohort::per_team(digit), kohort::ordered(Concatenate{})).value == digits);
        if (rank == 0 && ranks > 1) expect(kohort::send(all, kohort::per_rank(42 + place), 1));
        if (rank == 1) expect(kohort::recv<int>(all, 0) == 42);
#endif
        expect(all.status());
      });
}

void share_buffers(Comm& comm, const kohort::League<>& league, int n) {
  const Numbers mine("mine", n), everyone("everyone", static_cast<std::size_t>(n) * comm.size());
  check_in_kernel(
      comm, league, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
        const auto all = league(team);
        const std::int64_t ranks = all.size();
        // Teams write and read without a barrier of their own: each call is one.
        const auto own = [&](int count, int shift, const auto& body) {
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](int i) {
            if ((i + shift) % league.teams() == team.league_rank()) body(i);
          });
        };
        own(n, 0, [&](int i) { mine(i) = all.rank() + 3 * i; });
        expect(kohort::all_gather(all, mine, everyone));
        own(n * all.size(), 1, [&](int i) { expect(everyone(i) == i / n + 3 * (i % n)); });
        expect(kohort::all_reduce(all, mine, kohort::sum));
        own(n, 1, [&](int i) { expect(mine(i) == ranks * (ranks - 1) / 2 + ranks * 3 * i); });
      });
}

/// The reduction travels while the league exchanges a halo and runs a loop.
void pipeline(Comm& comm, const kohort::League<>& league) {
  const auto halo = kohort::grid_halo<1>(comm, {.ranks = {comm.size()}, .cells = {20}, .periodic = {true}});
  const Numbers x("x", 22), y("y", 20);
  check_in_kernel(
      comm, league, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
        const auto all = league(team);
        const int first = 20 * all.rank(), length = 20 * all.size();
        for (int step = 0; step < (on_device ? 2 : 20); ++step) {
          kohort::parallel_for(all, 20, [&](int i) { x(i + 1) = first + i + step; });
          const auto product = [&] {
            expect(kohort::update_ghosts(all, halo, x));
            kohort::parallel_for(all, 20, [&](int i) { y(i) = x(i) * 1000 + x(i + 2); });
          };
          std::int64_t total = 0;
          expect(kohort::parallel_reduce(
              kohort::meanwhile(all, product), 20, [&](int i, std::int64_t& sum) { sum += x(i + 1); }, total));
          expect(total == length * (length - 1) / 2 + length * step);
          expect(y(0) == ((first + length - 1) % length + step) * 1000 + first + 1 + step);
          expect(y(19) == (first + 18 + step) * 1000 + (first + 20) % length + step);
        }
      });
}

/// With scratch, and on a GPU with vector lanes.
void use_own_policy(Comm& comm, const kohort::League<>& league) {
  const Verdict expect{Kokkos::View<int>("failed line")};
  const auto policy =
      Kokkos::TeamPolicy<>(comm.space(), league.teams(), on_device ? 3 : league.team_size(), on_device ? 2 : 1)
          .set_scratch_size(0, Kokkos::PerTeam(sizeof(int)));
  Kokkos::parallel_for(
      "test", policy, KOKKOS_LAMBDA(const Team& team) {
        auto* const own = static_cast<int*>(team.team_scratch(0).get_shmem(sizeof(int)));
        Kokkos::single(Kokkos::PerTeam(team), [&] { *own = 7 + team.league_rank(); });
        int total = 0;
        kohort::parallel_reduce(league(team), 50, [](int i, int& sum) { sum += i; }, total);
        expect(total == 1225 * league.size() && *own == 7 + team.league_rank());
      });
  comm.fence();
  EXPECT_EQ(to_vector(expect.failed_line)[0], 0);
}

#if KOHORT_TEST_HAS_TEAMS
void leave_out_last_team(const kohort::League<>& league, bool makes_other_call) {
  in_kernel(
      league, KOKKOS_LAMBDA(const Team& team) {
        if (team.league_rank() + 1 < league.teams()) league(team).sync();
        else if (makes_other_call) kohort::parallel_for(league(team), 1, [](int) {});
      });
}

void leave_out_first_team(const kohort::League<>& league) {
  in_kernel(league, KOKKOS_LAMBDA(const Team& team) { team.league_rank() == 0 || league(team).sync(); });
}

void launch_other_shape(Comm& comm, const kohort::League<>& league, int teams, int team_size) {
  Kokkos::parallel_for(
      "test", Kokkos::TeamPolicy<>(comm.space(), teams, team_size),
      KOKKOS_LAMBDA(const Team& team) { league(team).sync(); });
}
#endif

}  // namespace

TEST_CASE("A league's teams act as the rank", "[any][leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "4");
  on_ranks(rank_counts({1, 3}), [](Comm& comm) {
    const auto league = open_uneven_league(comm);
    reduce_in_loops(comm, league);
    take_values(comm, league);
    for (const int count : {0, 7, on_device ? 4200 : 70000}) share_buffers(comm, league, count);
    pipeline(comm, league);
    use_own_policy(comm, league);
    comm.close_league(league);
  });
}

#if KOHORT_TEST_HAS_TEAMS
TEST_CASE("A league names the team that is missing", "[leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "3");
  const auto with_league = [](const std::function<void(Comm&, const kohort::League<>&)>& body) {
    on_ranks({1}, [&](Comm& comm) { body(comm, comm.open_league({.teams = 3, .team_size = on_device ? 4 : 1})); },
             {.timeout = std::chrono::milliseconds(on_device ? 2000 : 400)});
  };
  with_league([](Comm& comm, const auto& league) {
    leave_out_last_team(league, false);
    EXPECT_ERROR(comm.fence(), timeout, "sync", "waiting for team 2");
  });
  with_league([](Comm& comm, const auto& league) {
    leave_out_first_team(league);
    EXPECT_ERROR(comm.fence(), timeout, "waiting for team 0");
  });
  with_league([](Comm& comm, const auto& league) {
    leave_out_last_team(league, true);
    EXPECT_ERROR(comm.fence(), mismatch, "team 0 is in sync, and team 2 in parallel_for");
  });
  with_league([](Comm& comm, const auto& league) {
    launch_other_shape(comm, league, 2, 1);
    EXPECT_ERROR(comm.fence(), invalid_argument, "the kernel has 2 teams", "opened for 3");
  });
  if (on_device) return;
  with_league([](Comm& comm, const auto& league) {
    launch_other_shape(comm, league, 3, 3);
    EXPECT_ERROR(comm.fence(), invalid_argument, "a team has 3 threads");
  });
}
#endif

TEST_CASE("A league that cannot run at once is refused on all ranks", "[any][leagues]") {
  on_ranks({2}, [](Comm& comm) {
    EXPECT_ERROR(comm.open_league({.teams = comm.rank() == 1 ? 1 << 20 : 1}), invalid_argument, "rank 1", "at once");
    EXPECT_ERROR(comm.open_league({.team_size = -comm.rank()}), invalid_argument, "rank 1", "negative");
    EXPECT_EQ(comm.open_league({.teams = 1}).teams(), 1);
  });
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)

#if KOHORT_TEST_HAS_TEAMS
TEST_CASE("A league's exact sum is the same for any teams, in one message", "[leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "4");
  on_ranks({2}, [](Comm& comm) {
    for (const kohort::LeagueOptions options : {kohort::LeagueOptions{1, 1}, {3, 1}, {2, 2}, {1, 3}}) {
      const auto league = comm.open_league(options);
      check_in_kernel(comm, league, [&](const Team& team, const Verdict& expect) {
        // In double the ones would be lost.
        const auto body = [](int i, kohort::ExactSum& sum, int& count) {
          sum += i % 3 == 1 ? 1 : (1 - i % 3) * 1e30, ++count;
        };
        kohort::ExactSum total;
        int count = 0;
        kohort::parallel_reduce(league(team), 3000, body, total, count);
        expect(total.value() == 2000 && count == 6000);
      });
      std::uint64_t messages = 0;
      for (const auto* channel : kohort::detail::Access::state(comm).ports.back()->channels())
        messages += channel->endpoint.connection(0, 1 - comm.rank()).sent;
      EXPECT_EQ(messages, 1U);
    }
  });
}
#endif

TEST_CASE("A league makes uneven, fused and refused calls", "[any][leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "3");
  on_ranks({3}, [](Comm& comm) {
    const auto league = comm.open_league();
    const int ranks = comm.size(), rank = comm.rank(), rows = 70;
    const Kokkos::View<float**> x("x", rows, 8), w("w", 8, 9), y("y", rows, 9);
    Kokkos::deep_copy(x, 1.0F + static_cast<float>(rank));
    Kokkos::deep_copy(w, 2.0F);
    const Numbers counts("counts", ranks), in("in", ranks), out("out", ranks), big("big", 100000),
        other("other", 100001);
    Kokkos::deep_copy(counts, 1);
    Kokkos::deep_copy(in, rank);
    check_in_kernel(comm, league, [&](const Team& team, const Verdict& expect) {
      const auto all = league(team);
      expect(kohort::linear_all_reduce(all, x, w, y));
      for (int i = 0; i < rows; ++i) expect(y(i, i % 9) == static_cast<float>(8 * ranks * (ranks + 1)));
      expect(kohort::all_to_all_v(all, in, counts, out, counts));
      expect(out(ranks - 1) == ranks - 1);
      const auto work = [&] { expect(kohort::barrier(all)); };
      expect(kohort::send_recv(kohort::meanwhile(all, work), in, (rank + 1) % ranks, out, (rank + ranks - 1) % ranks));
      expect(out(0) == (rank + ranks - 1) % ranks);
    });
    in_kernel(league, [&](const Team& team) { kohort::all_reduce(league(team), big, other, kohort::sum); });
    EXPECT_ERROR(comm.fence(), invalid_argument, "100001");
    share_buffers(comm, league, 70000);
  });
}

TEST_CASE("A league blames a late rank, and not the team that waits for it", "[leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  const auto body = [](Comm& comm) {
    const auto league = comm.open_league();
    const auto halo = kohort::grid_halo<1>(comm, {.ranks = {2}, .cells = {1}});
    const Numbers x("x", 3);
    if (comm.rank() == 1) return sleep_ms(900);
    in_kernel(league, [&](const Team& team) { kohort::update_ghosts(league(team), halo, x); });
    EXPECT_ERROR(comm.fence(), timeout, "update_ghosts", "waiting for rank 1");
  };
  on_ranks({2}, body, {.timeout = std::chrono::milliseconds(300)});
}

#if KOHORT_TEST_HAS_TEAMS
TEST_CASE("A call two levels inside the work of others is refused, and spoils neither", "[leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({2}, [](Comm& comm) {
    const auto league = comm.open_league();
    in_kernel(league, [&](const Team& team) {
      const auto all = league(team);
      const auto innermost = [&] { EXPECT_EQ(kohort::all_reduce(all, kohort::per_team(100), kohort::sum), 0); };
      const auto inner = [&] {
        EXPECT_EQ(kohort::all_reduce(kohort::meanwhile(all, innermost), kohort::per_team(10), kohort::sum), 40);
      };
      EXPECT_EQ(kohort::all_reduce(kohort::meanwhile(all, inner), kohort::per_team(1), kohort::sum), 4);
    });
    EXPECT_ERROR(comm.fence(), invalid_state, "inside the work of another call");
  });
}
#endif

TEST_CASE("Arrays reduce element by element", "[any][leagues]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({3}, [](Comm& comm) {
    const int ranks = comm.size(), rank = comm.rank();
    const Kokkos::Array<double, 2> mine{2.0 * rank, 1};
    EXPECT_EQ(kohort::all_reduce(comm, mine, kohort::average)[0], ranks - 1);
    EXPECT_EQ(kohort::exclusive_scan(comm, mine, kohort::sum)[1], rank);
    const auto port = open_for_two_threads(comm);
    check_in_kernel(port, [&](const Team& team, const Verdict& expect) {
      int both[] = {rank, -rank};
      expect(kohort::all_reduce(port(team), both, kohort::max));
      expect(both[0] == ranks - 1 && both[1] == 0);
      expect(kohort::all_reduce(port(team), mine, kohort::sum)[1] == ranks);
    });
  });
}

#endif
