// The collectives, messages and calls on a communicator, on three ranks, each with its result.

#include <kohort/collectives.hpp>
#include <vector>

#include "expect.hpp"

using Comm = kohort::Communicator<>;
using Ints = std::vector<int>;

void equal_blocks(Comm& comm) {
  const int r = comm.rank(), root = 0;
  Ints mine{r + 1}, everyone(3), swapped(3);
  kohort::all_gather(comm, mine, everyone);
  expect(everyone == Ints{1, 2, 3});
  kohort::all_to_all(comm, everyone, swapped);
  expect(swapped == Ints{r + 1, r + 1, r + 1});
  kohort::reduce_scatter(comm, everyone, mine, kohort::sum);
  expect(mine == Ints{3 * (r + 1)});
  kohort::gather(comm, mine, everyone, root);
  expect(r != root || everyone == Ints{3, 6, 9});
  kohort::scatter(comm, everyone, mine, root);
  expect(mine == Ints{3 * (r + 1)});
  kohort::broadcast(comm, everyone, root);
  expect(everyone == Ints{3, 6, 9});
}

void uneven_blocks(Comm& comm) {
  const int r = comm.rank(), root = 0;
  const Ints counts{0, 1, 2};
  Ints mine(r, r), everyone(3), spaced(4), columns(3 * mine.size());
  kohort::all_gather_v(comm, mine, everyone, counts);
  expect(everyone == Ints{1, 2, 2});
  kohort::all_to_all_v(comm, everyone, counts, columns, Ints{r, r, r});
  expect(columns == Ints(3 * mine.size(), r));
  kohort::reduce_scatter_v(comm, everyone, mine, counts, kohort::sum);
  expect(mine == Ints(r, 3 * r));
  const Ints starts{0, 3, 0};
  kohort::gather_v(comm, mine, spaced, kohort::displaced(counts, starts), root);
  expect(r != root || spaced == Ints{6, 6, 0, 3});
  kohort::scatter_v(comm, everyone, mine, counts, root);
  expect(mine == Ints(r, r));
}

void reductions(Comm& comm) {
  const int r = comm.rank(), root = 0;
  const int total = kohort::reduce(comm, r + 1, kohort::sum, root);
  expect(r != root || total == 6);
  expect(kohort::inclusive_scan(comm, 10, kohort::sum) == 10 * (r + 1));
  expect(kohort::exclusive_scan(comm, 10, kohort::sum) == 10 * r);
  expect(kohort::all_reduce(comm, 1 << r, kohort::bit_or) == 0b111);
  expect(kohort::all_reduce(comm, r < 3, kohort::logical_and));
  expect(kohort::all_reduce(comm, kohort::Located<int>{-r, r}, kohort::min_loc).index == 2);

  const auto first = [](int left, int /*right*/) { return left; };
  expect(kohort::all_reduce(comm, r + 7, kohort::ordered(first)) == 7);

  int squares = 0;
  kohort::parallel_reduce(comm, Kokkos::RangePolicy<>(0, 4), KOKKOS_LAMBDA(int i, int& sum) { sum += i * i; }, squares);
  expect(squares == 3 * 14);

  kohort::ExactSum exact;
  exact += r == 1 ? 1.0 : (r - 1) * 1e100;
  expect(kohort::all_reduce(comm, exact, kohort::sum).value() == 1.0);
}

void messages(Comm& comm) {
  const int r = comm.rank(), next = (r + 1) % 3, previous = (r + 2) % 3;
  if (r == 0) kohort::send(comm, 42, 1);
  if (r == 1) expect(kohort::recv<int>(comm, 0) == 42);
  expect(kohort::send_recv(comm, r, next, previous) == previous);

  Ints mine{r}, theirs(1);
  std::array<kohort::Request, 2> requests{kohort::recv(comm.async(), theirs, previous),
                                          kohort::send(comm.async(), mine, next)};
  int ended = 0;
  while (kohort::wait_any(requests)) ++ended;
  expect(requests[0].test() && requests[1].test());
  expect(ended == 2 && theirs == Ints{previous});
}

void communicators(Comm& comm) {
  Comm odd_or_even = comm.split(comm.rank() % 2), copy = comm.dup();
  expect(odd_or_even.size() == (comm.rank() == 1 ? 1 : 2));

  expect(copy.placement().hosts() == 1);

  copy.set_space(Kokkos::DefaultExecutionSpace());
  copy.close_port(copy.open_port(kohort::PortOptions{.teams = 2}));

  const auto shared = copy.allocate<float>("shared", 1000);
  kohort::all_reduce(copy, shared, kohort::sum);
  copy.free(shared);

  copy.suspend();
  expect(copy.status() == kohort::CommunicatorState::suspended);
  copy.resume();

  const kohort::Counters before = copy.counters();
  kohort::barrier(copy);
  expect(copy.counters().calls == before.calls + 1);

  kohort::ErrorCode code = kohort::ErrorCode::none;
  try {
    static_cast<void>(kohort::broadcast(copy, 1, 3));
  } catch (const kohort::Error& error) {
    code = error.code();
  }
  expect(code == kohort::ErrorCode::invalid_argument);  // there is no rank 3

  kohort::barrier(comm);
  copy.abort();
  expect(copy.status() == kohort::CommunicatorState::failed);
}

void values_of_a_league(Comm& comm) {
  const auto league = comm.open_league(kohort::LeagueOptions{.teams = 1});
  const Kokkos::View<int> count("count");
  Kokkos::parallel_for(
      "count", league.policy(), KOKKOS_LAMBDA(const kohort::League<>::Team& team) {
        const auto all = league(team);
        const int teams = kohort::all_reduce(all, kohort::per_team(1), kohort::sum);
        const int ranks = kohort::all_reduce(all, kohort::per_rank(1), kohort::sum);
        all.sync();
        const kohort::Status status = all.status();
        if (status) kohort::parallel_for(all, 1, [&](int) { count() = teams + ranks; });
      });
  comm.close_league(league);
  expect(Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), count)() == 6);
}

int main() {
  const auto tour = [](Comm& comm) {
    for (const auto stop : {equal_blocks, uneven_blocks, reductions, messages, communicators, values_of_a_league})
      stop(comm);
  };
  return kohort::spawn(3, tour, kohort::Options{.name = "tour", .timeout = std::chrono::seconds(60)});
}
