// Collectives and messages on device Views. Those tagged [proxy] also run over MPI.

#include <atomic>

#include "../harness/large_job.hpp"
#include "../harness/trial.hpp"
#include "arrays.hpp"
#include "origins.hpp"

namespace test {
namespace {

using kohort::Collective;

/// That of the trials which are running.
Origin trial_origin = origins[0];

template <class T>
void require_collective(const TrialCall<T>& call, Collective only) {
  if (call.collective != only) throw std::logic_error("the device tests compile no such trial");
}

}  // namespace

// The trials' ways to call. All collectives take int64 and the direct algorithms, and a sum of floats takes any.

void call_on_host(Comm& comm, const TrialCall<std::int64_t>& call) {
  call_from_host(trial_origin, comm, [&] { call(comm, Direct{}); });
}

void call_on_host(Comm& comm, const TrialCall<float>& call) {
  require_collective(call, Collective::all_reduce);
  kohort::all_reduce(comm, call.in, call.out, kohort::sum);
}

void call_on_host(Comm& comm, const TrialCall<std::uint8_t>& call) {
  require_collective(call, Collective::all_gather);
  kohort::all_gather(comm, call.in, call.out, Direct{});
}

void call_in_kernel(const kohort::Port<>& port, const TrialCall<std::int64_t, DeviceMemory>& call) {
  Kokkos::parallel_for(
      "trial", teams_of(port, trial_origin), KOKKOS_LAMBDA(const Team& team) { call(port(team), Direct{}); });
}

void call_later(Comm& comm, Way way, const TrialCall<std::int64_t>& call) {
  const auto make = [&](auto&& caller) {
    if (call.collective == Collective::all_reduce)
      return kohort::all_reduce(caller, call.in, call.out, kohort::sum, Direct{});
    require_collective(call, Collective::all_gather_v);
    return kohort::all_gather_v(caller, call.in, call.out, kohort::displaced(call.out_counts, call.out_starts),
                                Direct{});
  };
  if (way == Way::request) return make(comm.async()).wait();
  kohort::Plan plan(comm);
  make(plan);
  plan.run();
}

namespace {

constexpr std::size_t trial_bytes = 1 << 20;

/// The port's own team size is only a limit here.
Trials trials_on(Comm& comm) { return Trials(comm, trial_bytes, 256); }

Way way_from(const Origin& origin) {
  trial_origin = origin;
  return origin.threads > 0 ? Way::kernel : Way::host;
}

/// A batch that would deadlock as separate calls, and then an exchange in place.
struct Neighbourly {
  Array<int> far_out, far_in, near_out, near_in;
  int next, last;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    using namespace kohort;
    batch(caller, send_to(next, far_out), send_to(last, near_out), recv_from(last, far_in), recv_from(next, near_in));
    send_recv(caller, near_in, next, last);
  }
};

void exchange_with_neighbours(Comm& comm, const kohort::Port<>& port, const Origin& origin, std::size_t far) {
  const int rank = comm.rank(), next = (rank + 1) % comm.size(), last = (rank + comm.size() - 1) % comm.size();
  const Neighbourly calls{ramp<int>(far, rank), ramp<int>(far, 77), ramp<int>(2, rank), ramp<int>(2, 77), next, last};
  call_from(origin, comm, port, calls);
  EXPECT_NONE(origin, off_ramp(calls.far_in, last));
  EXPECT_NONE(origin, off_ramp(calls.near_in, rank));
}

/// Calls on values, whose results every thread must get.
struct OnValues {
  kohort::Port<> port;
  Array<int> wrong;

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const auto me = port(team);
    const int rank = me.rank(), ranks = me.size();
    const std::int64_t total = kohort::all_reduce(me, std::int64_t{rank + 1}, kohort::sum, Direct{});
    const int passed =
        kohort::send_recv(me, 10 * rank + team.league_rank(), (rank + 1) % ranks, (rank + ranks - 1) % ranks);
    const bool right =
        total == ranks * (ranks + 1) / 2 && passed == 10 * ((rank + ranks - 1) % ranks) + team.league_rank();
    Kokkos::atomic_add(&wrong(right && me.status().ok() ? 0 : 1), 1);
  }
};

struct BadRoot {
  Array<std::int64_t> data;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::broadcast(caller, data, 99, Direct{});
  }
};

struct SendRecv {
  Array<int> out, in;
  int to, from;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::send_recv(caller, out, to, in, from);
  }
};

struct Sum {
  Array<std::int64_t> data;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::all_reduce(caller, data, kohort::sum, Direct{});
  }
};

void sum_of(Comm& comm, std::size_t count) {
  const Sum sum{ramp<std::int64_t>(count, 0)};
  sum(comm);
  comm.fence();
}

constexpr Origin a_team{.name = "a team of 32", .threads = 32};

}  // namespace

TEST_CASE("Every collective, from every origin", "[collectives]") {
  on_ranks(
      {3},
      [](Comm& comm) {
        Trials trials = trials_on(comm);
        for (const Origin& origin : origins) {
          const Way way = way_from(origin);
          trials.run_all({.count = 3, .root = 2, .way = way, .displaced = true});
          trials.run_all({.count = 700,
                          .root = 1,
                          .way = way,
                          .in_place = origin.threads == 32 || origin.captured,
                          .in_stride = origin.lanes > 1 ? 2 : 1,
                          .misalignment = comm.rank()});
        }
      },
      two_teams);
}

TEST_CASE("Every collective, empty, and long enough for two teams and many slots", "[collectives]") {
  on_ranks({2},
           [](Comm& comm) {
             Trials trials = trials_on(comm);
             const Way way = way_from({.name = "the host"});
             trials.run_all({.count = 0, .way = way});
             trials.run_all({.count = 4099, .root = 1, .way = way, .lendable = comm.rank() == 0});
           },
           {.staging_bytes = 128 << 10, .teams = 2});
}

TEST_CASE("Bytes at odd addresses, requests and plans", "[collectives]") {
  on_ranks(
      {1, 3},
      [](Comm& comm) {
        Trials trials = trials_on(comm);
        trials.run({.collective = Collective::all_gather,
                    .count = 1001,
                    .element = Element::uint8,
                    .misalignment = comm.rank()});
        for (const Way way : {Way::request, Way::plan})
          for (const Collective collective : {Collective::all_reduce, Collective::all_gather_v})
            trials.run({.collective = collective, .count = 2100, .way = way, .displaced = true});
      },
      two_teams);
}

TEST_CASE("The kernel that holds every algorithm", "[collectives]") {
  for (const char* algorithm : {"automatic", "ring", "halving_doubling", "double_binary_tree"})
    on_ranks({3},
             [](Comm& comm) {
               Trials trials(comm, trial_bytes);
               for (const std::size_t count : {5, 4200}) trials.run({.count = count, .element = Element::float32});
             },
             {.algorithm = algorithm, .teams = 2});
}

TEST_CASE("Batches and exchanges, from every origin", "[messages]") {
  on_ranks({3},
           [](Comm& comm) {
             const auto port = comm.open_port();
             for (const Origin& origin : origins) exchange_with_neighbours(comm, port, origin, 20000);
           },
           {.staging_bytes = 256 << 10, .teams = 1});
}

TEST_CASE("Every thread of every team gets a value", "[messages]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto port = comm.open_port({.teams = 2});
        for (const Origin& origin : origins) {
          if (origin.threads == 0) continue;
          const Array<int> tally("right and wrong", 2);
          Kokkos::parallel_for("values", teams_of(port, origin), OnValues{port, tally});
          comm.fence();
          EXPECT_NONE(origin, mismatches(tally, [&](std::size_t i) { return i == 0 ? 2 * origin.threads : 0; }));
        }
      },
      two_teams);
}

TEST_CASE("A send and a receive as requests", "[messages]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const Array<int> data = ramp<int>(3000, 5 * comm.rank());
        (comm.rank() == 1 ? kohort::send(comm.async(), data, 0) : kohort::recv(comm.async(), data, 1)).wait();
        EXPECT_EQ(off_ramp(data, 5), 0U);
      },
      two_teams);
}

TEST_CASE("Collectives and messages through the proxy", "[proxy]") {
  on_ranks(
      {3},
      [](Comm& comm) {
        const kohort::detail::State& state = kohort::detail::Access::state(comm);
        EXPECT(state.own_port->front().endpoint.proxy_queue != nullptr);
        Trials trials = trials_on(comm);
        trials.run_all({.count = 3, .root = 1, .way = way_from(a_team)});
        trials.run_all({.count = 2100, .root = 2, .way = way_from({.name = "the host"})});
        exchange_with_neighbours(comm, comm.open_port(), a_team, 20000);
      },
      two_teams);
}

TEST_CASE("A kernel exchanges with more remote peers than it has slots for at first", "[messages]") {
  on_ranks({1}, [](Comm&) {
    // No send ends before it has been received, and each message is three pieces.
    constexpr int ranks = 40, block = 150;
    const auto network = std::make_shared<MirrorNetwork>();
    network->mirror = [](int peer) { return ranks - peer; };
    Comm comm = first_rank_of(ranks, 1, network, {.staging_bytes = 24 << 10, .teams = 1});
    EXPECT(kohort::detail::Access::state(comm).host->endpoint.slot_bytes * 2 < block * sizeof(std::int64_t));
    const Array<std::int64_t> in = ramp<std::int64_t>(ranks * block, 5), out("out", ranks * block);
    kohort::all_to_all(comm, in, out, kohort::algorithm::Direct{});
    comm.fence();
    EXPECT_EQ(off_ramp(out, 5), 0U);
  });
}

namespace {

using Matrix = Kokkos::View<std::int64_t**, Kokkos::LayoutLeft>;

struct Transpose {
  Matrix in, out;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::all_to_all(caller, kohort::along(in, 0), kohort::along(out, 1), kohort::algorithm::OneShot{});
  }
};

}  // namespace

TEST_CASE("Strided Views: a transpose along two axes, and a message between layouts", "[collectives]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        constexpr std::size_t m = 37, n = 19;
        const std::size_t rank = comm.rank();
        const auto port = comm.open_port();
        // Entry (i, j) of the whole matrix is its place in LayoutLeft.
        const Matrix in = filled(Matrix("in", 2 * m, n), [=](std::size_t at) { return rank * 2 * m * n + at; });
        for (const Origin origin : {origins[0], a_team}) {
          const Matrix out("out", m, 2 * n);
          call_from(origin, comm, port, Transpose{in, out});
          EXPECT_EQ(mismatches(out, [=](std::size_t at) { return at / m * 2 * m + rank * m + at % m; }), 0U);
        }
        const Kokkos::View<std::int64_t**, Kokkos::LayoutRight> rows("rows", 2 * m, n);
        kohort::send_recv(comm, in, 1 - comm.rank(), rows, 1 - comm.rank());
        EXPECT_EQ(mismatches(rows, [=](std::size_t at) { return (1 - rank) * 2 * m * n + at % n * 2 * m + at / n; }),
                  0U);
      },
      two_teams);
}

TEST_CASE("A launched kernel chooses by the user's machine model", "[proxy]") {
  constexpr kohort::MachineModel dear_messages{.network = {.latency = 0, .overhead = 1e-3, .bandwidth = 1e9}};
  on_ranks({3},
           [](Comm& comm) {
             // The direct algorithms have a kernel that makes no choice.
             const kohort::Explanation choice = kohort::explain(comm, kohort::AllReduce{}, 20);
             EXPECT(choice.algorithm.ends_with("_shot") != choice.query.networked);
             Trials(comm, trial_bytes).run({.count = 5, .element = Element::float32});
           },
           {.teams = 2, .machine = dear_messages});
}

TEST_CASE("A refusal is reported once, and the communicator goes on", "[failures]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto port = comm.open_port();
        const BadRoot refused{ramp<std::int64_t>(3, 0)};
        EXPECT_ERROR(refused(comm), invalid_argument, "99");
        for (int again = 0; again < 2; ++again) {
          EXPECT_ERROR(call_from(a_team, comm, port, refused), invalid_argument, "99");
          sum_of(comm, 3);
        }
        EXPECT_ERROR(comm.open_port({.teams = 100000}), invalid_argument, "100000 teams must run side by side");
        if (comm.rank() == 1) EXPECT_ERROR(refused(comm), invalid_argument, "99");
        EXPECT_ERROR(sum_of(comm, 3), mismatch, "rank 1 refused");
      },
      two_teams);
}

TEST_CASE("With refusals_take_turns, refused messages are passed over, or their peer hears", "[failures]") {
  for (const Origin& origin : {Origin{.name = "the host"}, a_team})
    on_ranks({2},
             [&](Comm& comm) {
               const auto port = comm.open_port();
               const int other = 1 - comm.rank();
               const Array<int> out = ramp<int>(5000, comm.rank()), in = ramp<int>(5000, 77);
               const SendRecv overlapping{Array<int>(out.data(), 5), Array<int>(out.data() + 3, 5), other, other};
               EXPECT_ERROR(call_from(origin, comm, port, overlapping), invalid_argument, "overlap");
               call_from(origin, comm, port, SendRecv{out, in, other, other});
               EXPECT_NONE(origin, off_ramp(in, other));

               const auto refuse_on_rank_0 = [&] {
                 try {
                   call_from(origin, comm, port, comm.rank() == 0 ? overlapping : SendRecv{out, in, other, other});
                 } catch (const kohort::Error& error) {
                   if (error.code() != kohort::ErrorCode::invalid_argument) throw;
                 }
                 sum_of(comm, 3);
               };
               EXPECT_ERROR(refuse_on_rank_0(), mismatch, "rank 0 refused this call");
               EXPECT_NONE(origin, off_ramp(in, other));
             },
             {.teams = 1, .refusals_take_turns = true});
}

TEST_CASE("A kernel's failure names the rank and the cause", "[failures]") {
  on_ranks(
      {2}, [](Comm& comm) { EXPECT_ERROR(sum_of(comm, 10 + 5000 * comm.rank()), mismatch, "disagree on the count"); },
      two_teams);
  on_ranks(
      {2},
      [](Comm& comm) {
        std::vector<std::int64_t> on_host(3);
        EXPECT_ERROR(comm.rank() == 0 ? sum_of(comm, 3) : kohort::all_reduce(comm, on_host, kohort::sum, Direct{}),
                     mismatch, "in a kernel");
      },
      two_teams);
}

TEST_CASE("A kernel's wait is bounded", "[failures]") {
  on_ranks({2},
           [](Comm& comm) {
             if (comm.rank() == 0) EXPECT_ERROR(sum_of(comm, 3), timeout, "waiting for rank 1");
             // Rank 1 must neither call nor leave until rank 0 has checked.
             for (int naps = 0; naps < 3000 && std::atomic_ref(tally().checks).load() == 0; ++naps) sleep_ms(20);
           },
           {.timeout = std::chrono::seconds(2), .teams = 1});
}

}  // namespace test
