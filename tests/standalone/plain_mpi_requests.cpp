// What MPI promises of a non-blocking collective besides its result: above all, that it moves on in any call that
// waits.

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>
#include <vector>

#include "plain_mpi.hpp"

namespace {

/// Ranks wait for a request on different sides of a blocking call.
void mix_with_blocking_calls(const Ranks& g) {
  int total = 1, most = g.rank;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, g.comm, &request);
  count_requests(1);
  if (g.rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_INT, MPI_MAX, g.comm);
  ++to_serve;
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(total == g.size && most == g.size - 1, "a request beside a blocking call");
}

/// Rank 0 starts its calls before any other rank does, and waits in MPI_Recv until rank 1 has all its results. The
/// first is many times the staging memory.
void advance_inside_a_receive(const Ranks& g) {
  constexpr int calls = 40;
  std::vector<int> large(1 << 21, g.rank), small(calls);
  std::iota(small.begin(), small.end(), 0);
  std::vector<MPI_Request> requests(calls + 2, MPI_REQUEST_NULL);  // one stays null
  if (g.rank != 0) MPI_Recv(nullptr, 0, MPI_INT, 0, 1, g.comm, MPI_STATUS_IGNORE);
  MPI_Iallreduce(MPI_IN_PLACE, large.data(), 1 << 21, MPI_INT, MPI_MAX, g.comm, &requests.back());
  for (int i = 0; i < calls; ++i) MPI_Iallreduce(MPI_IN_PLACE, &small[i], 1, MPI_INT, MPI_SUM, g.comm, &requests[i]);
  count_requests(calls + 1);
  for (int rank = 1; g.rank == 0 && rank < g.size; ++rank) MPI_Send(nullptr, 0, MPI_INT, rank, 1, g.comm);
  if (g.rank == 0) MPI_Recv(nullptr, 0, MPI_INT, 1, 2, g.comm, MPI_STATUS_IGNORE);
  MPI_Waitall(calls + 2, requests.data(), MPI_STATUSES_IGNORE);
  if (g.rank == 1) MPI_Send(nullptr, 0, MPI_INT, 0, 2, g.comm);
  expect(std::ranges::count(large, g.size - 1) == 1 << 21, "a long request that moved on in MPI_Recv");
  for (int i = 0; i < calls; ++i) expect(small[i] == i * g.size, "a request behind it");
}

/// A barrier cannot end before the last rank has begun it. It shares a list with a request of MPI's own.
void wait_for_any(const Ranks& g) {
  std::array<MPI_Request, 2> requests{};
  const int last = g.size - 1;
  if (g.rank == last)
    MPI_Ssend(nullptr, 0, MPI_INT, 0, 3, g.comm), MPI_Recv(nullptr, 0, MPI_INT, 0, 4, g.comm, MPI_STATUS_IGNORE);
  MPI_Ibarrier(g.comm, requests.data());
  count_requests(1);
  int ended = 0, index = -1, cancelled = 1;
  if (g.rank == 0) {
    MPI_Irecv(nullptr, 0, MPI_INT, last, 3, g.comm, &requests[1]);
    MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE);
    MPI_Request_get_status(requests[0], &ended, MPI_STATUS_IGNORE);
    expect(index == 1 && ended == 0, "a barrier that one rank has not begun");
    MPI_Send(nullptr, 0, MPI_INT, last, 4, g.comm);
  }
  MPI_Status status;
  while (ended == 0) MPI_Test(requests.data(), &ended, &status);
  MPI_Test_cancelled(&status, &cancelled);
  expect(requests[0] == MPI_REQUEST_NULL && cancelled == 0, "a request that has ended");
}

/// A request outlives its communicator and its datatype. Before a blocking call, the communicator's are left to MPI.
void free_handles_early(const Ranks& world) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(world.comm, &comm);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(comm, &request);
  ++to_forward;
  Ranks(comm).barrier();
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  MPI_Datatype gapped = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &gapped);
  MPI_Type_commit(&gapped);
  std::array data{world.rank, world.rank, world.rank + 10};
  MPI_Ibcast(data.data(), 1, gapped, 1, comm, &request);
  count_requests(1);
  MPI_Type_free(&gapped);
  // Open MPI 4 cannot free a communicator under a request of its own.
  const bool early = is_one_host();
  if (early) MPI_Comm_free(&comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (!early) MPI_Comm_free(&comm);
  expect(data == std::array{1, world.rank, 11}, "a request whose handles were freed");
}

/// Each thread has a communicator, and whichever is in MPI advances the other's requests too.
void start_from_threads(const Ranks& world) {
  std::array<MPI_Comm, 2> comms{};
  std::array<int, 2> wrong{};
  constexpr int rounds = 50;
  for (MPI_Comm& comm : comms) MPI_Comm_dup(world.comm, &comm), Ranks(comm).barrier();
  const auto work = [&](int thread) {
    for (int round = 0; round < rounds; ++round) {
      int total = round + thread, ranks = 1;
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comms[thread], &request);
      MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, comms[thread]);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      wrong[thread] += total == (round + thread) * world.size && ranks == world.size ? 0 : 1;
    }
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  count_requests(2 * rounds);
  to_serve += 2 * rounds;
  expect(wrong == std::array{0, 0}, "requests of two threads");
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

void leave_some_to_mpi(const Ranks& g) {
  MPI_Op keep_right = MPI_OP_NULL;
  MPI_Op_create([](void*, void*, int*, MPI_Datatype*) {}, 0, &keep_right);
  int last = g.rank;
  std::vector<int> ones(g.size, 1), places(g.size), ranks(g.size), large(1 << 16, g.rank);
  std::iota(places.begin(), places.end(), 0);
  std::array<MPI_Request, 3> requests{};
  MPI_Iallreduce(MPI_IN_PLACE, &last, 1, MPI_INT, keep_right, g.comm, requests.data());
  MPI_Iallgatherv(&g.rank, 1, MPI_INT, ranks.data(), ones.data(), places.data(), MPI_INT, g.comm, &requests[1]);
  MPI_Ibcast(large.data(), 1 << 16, MPI_INT, 1, g.comm, &requests[2]);
  to_forward += 3;
  MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
  MPI_Op_free(&keep_right);
  expect(last == g.size - 1 && ranks == places && large.back() == 1, "requests that are forwarded");
}

}  // namespace

void use_requests(const Ranks& world) {
  mix_with_blocking_calls(world);
  advance_inside_a_receive(world);
  wait_for_any(world);
  free_handles_early(world);
  leave_some_to_mpi(world);
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level == MPI_THREAD_MULTIPLE) start_from_threads(world);
}
