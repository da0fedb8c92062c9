// The engine under ThreadSanitizer. Ranks are threads, and share one mapping of each segment.

#include <atomic>
#include <barrier>
#include <cstdio>
#include <kohort/kohort.hpp>
#include <thread>

namespace {

using namespace kohort;
std::atomic<int> wrong = 0;

void expect_all(std::span<const int> data, int value) {
  wrong += std::count(data.begin(), data.end(), value) != std::ssize(data) ? 1 : 0;
}

void exercise(Communicator<>& comm, std::span<int> in, std::span<int> out) {
  using Both = Policy<topology::Flat, algorithm::BidirectionalRing>;
  using Direct = Policy<topology::Flat, algorithm::Direct>;
  const int ranks = comm.size();
  for (int round = 0; round < 30; ++round) {
    std::fill(in.begin(), in.end(), round);
    all_reduce(comm, in, out, sum, Direct{});
    expect_all(out, round * ranks);
    all_reduce(comm.async(), out, sum, Both{}).wait();
    expect_all(out, round * ranks * ranks);
    std::fill(out.begin(), out.end(), comm.rank());
    broadcast(comm, out, round / 10 % ranks, Direct{});
    expect_all(out, round / 10 % ranks);
    send_recv(comm, in, (comm.rank() + 1) % ranks, out, (comm.rank() + ranks - 1) % ranks);
    expect_all(out, round);
  }
}

/// Kokkos's own team barrier is opaque to the sanitizer, so plain threads play the team.
struct Member {
  std::barrier<>* barrier;
  int rank;
  int team = 0;
  [[nodiscard]] int league_rank() const { return team; }
  static int league_size() { return 2; }
  [[nodiscard]] int team_rank() const { return rank; }
  static int team_size() { return 2; }
  void team_barrier() const { barrier->arrive_and_wait(); }
};

void exercise_team(Communicator<>& comm, std::span<int> data) {
  detail::Channel& channel = *detail::Access::state(comm).host;
  std::fill(data.begin(), data.end(), 1);
  std::barrier<> barrier(2);
  const auto work = [&](int rank) {
    const Member member{&barrier, rank};
    using Ring = Policy<topology::Flat, algorithm::Ring>;
    for (int round = 0; round < 3; ++round) {
      detail::ThreadGroup threads_of_rank(member, channel.team.mailbox);
      threads_of_rank.sync();
      detail::call_in_kernel(
          channel, threads_of_rank,
          detail::Arguments<AllReduce, detail::InPlace, std::span<int>, detail::Sum, Ring>{data, data, {}, 0, {}});
    }
  };
  std::thread helper(work, 1);
  work(0);
  helper.join();
  expect_all(data, 27);
}

/// Two teams of two threads.
void exercise_league(Communicator<>& comm) {
  const int ranks = comm.size(), cells = 50, total = cells * ranks;
  const auto handle = detail::open_league(detail::Access::state(comm), {2, 2}, EngineChoice::automatic, 4).first;
  const auto halo = grid_halo<1>(comm, {.ranks = {ranks}, .cells = {cells}, .periodic = {true}});
  std::vector<int> memory(3 * cells + 2);
  using Ints = Kokkos::View<int*, Kokkos::HostSpace, Kokkos::MemoryUnmanaged>;
  const Ints x(memory.data(), cells + 2), to(x.data() + x.size(), cells), inbox(to.data() + cells, cells);
  std::barrier<> barriers[] = {std::barrier<>(2), std::barrier<>(2)};
  const auto work = [&](int thread) {
    const Member member{&barriers[thread / 2], thread % 2, thread / 2};
    const auto all = detail::Access::make<LeaguePort<Member>>(member, handle);
    for (int round = 0; round < 10; ++round) {
      parallel_for(all, cells, [&](int i) { x(cells - i) = round, to(i) = (all.rank() + 1) % ranks; });
      const auto add = [&](int i, int& partial) { partial += x(i + 1); };
      int plain = 0, overlapped = 0;
      parallel_reduce(all, cells, add, plain);
      parallel_reduce(meanwhile(all, [&] { update_ghosts(all, halo, x); }), cells, add, overlapped);
      wrong += plain != total * round || overlapped != plain || x(0) != round ? 1 : 0;
      wrong += exclusive_scan(all, per_team(1), sum) != 2 * all.rank() + member.team ? 1 : 0;
      reduce_ghosts(all, halo, x, sum);
      wrong += migrate(all, Ints(&x(1), cells), to, inbox) != cells || inbox(0) != 2 * round ? 1 : 0;
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) threads.emplace_back(work, thread);
}

void run(Communicator<> comm) {
  exercise_league(comm);
  const std::size_t longest = 30000;
  std::vector<int> ordinary(2 * longest);
  for (int* memory : {ordinary.data(), comm.allocate<int>("lendable", 2 * longest).data()}) {
    for (const std::size_t count : {std::size_t{2}, std::size_t{200}, longest})
      exercise(comm, {memory, count}, {memory + longest, count});
    exercise_team(comm, {memory, longest});
  }

  barrier(comm);
  std::thread aborter([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    if (comm.rank() == 0) comm.abort();
  });
  try {
    static_cast<void>(kohort::recv<int>(comm, (comm.rank() + 1) % comm.size()));
    ++wrong;
  } catch (const Error& error) {
    wrong += error.code() != ErrorCode::aborted ? 1 : 0;
  }
  aborter.join();
}

/// With the usual staging, two ranks have a spillway, and lend what is long.
void run_pair(Communicator<> comm) {
  const std::size_t longest = 140000;
  std::vector<int> ordinary(2 * longest);
  for (const std::size_t count : {std::size_t{1000}, std::size_t{30000}})
    exercise(comm, {ordinary.data(), count}, {ordinary.data() + longest, count});
  for (int* memory : {ordinary.data(), comm.allocate<int>("lendable", longest).data()})
    for (int round = 0; round < 8; ++round) {
      const std::span data(memory, longest);
      std::fill(data.begin(), data.end(), comm.rank() == 0 ? round : -1);
      broadcast(comm, data, 0);
      expect_all(data, round);
    }
}

}  // namespace

int main() {
  const auto on_threads = [](int size, const Options& options, void (*body)(Communicator<>)) {
    const UniqueId id = UniqueId::generate();
    std::vector<std::thread> ranks(size);
    for (int rank = 0; rank < size; ++rank)
      ranks[rank] = std::thread([&, rank] { body(kohort::connect(id, rank, size, options)); });
    for (std::thread& rank : ranks) rank.join();
  };
  on_threads(3, {.staging_bytes = 500000}, run);
  on_threads(2, {}, run_pair);
  std::printf("%d wrong results\n", wrong.load());
  return wrong == 0 ? 0 : 1;
}
