// An MPI program that knows nothing of Kohort, to run under libkohort_mpi.so. Calls that move data are compared with
// MPI's own, through their profiling names, and reductions with a loop. It prints what the library should count.

#include "plain_mpi.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <fstream>
#include <functional>
#include <numeric>
#include <vector>

namespace {

thread_local int sleeps = 0;

/// Four ways to say "two integers".
struct Pair {
  MPI_Datatype type = MPI_INT;
  int count = 1;
  int extent = 2;  ///< In integers.

  explicit Pair(int way) {
    const int ones[] = {1, 1};
    const int swapped[] = {1, 0};
    if (way % 4 == 0) count = 2;
    if (way % 4 == 1) MPI_Type_contiguous(2, MPI_INT, &type);
    if (way % 4 == 2) MPI_Type_indexed(2, ones, swapped, MPI_INT, &type);
    if (way % 4 == 3) MPI_Type_vector(2, 1, extent++, MPI_INT, &type);
    if (type != MPI_INT) MPI_Type_commit(&type);
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() {
    if (type != MPI_INT) MPI_Type_free(&type);
  }
};

/// Uneven blocks in reverse order, with gaps, on both sides of the buffer's address.
struct Blocks {
  std::vector<int> counts, places, byte_places;
  std::vector<MPI_Datatype> types;

  Blocks(const Pair& pair, int n, int ranks, const std::function<int(int)>& thirds, int shift)
      : types(ranks, pair.type) {
    for (int r = 0; r < ranks; ++r) {
      const int first = (2 * (ranks / 2 - r) + shift) * n;
      counts.push_back(n * (thirds(r) % 4) / 3 * pair.count);
      places.push_back(first * pair.count);
      byte_places.push_back(first * pair.extent * static_cast<int>(sizeof(int)));
    }
  }
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it pastes a name
#define COMPARE(name, ...)                                                               \
  compare(#name, [&](bool theirs, [[maybe_unused]] int* in, [[maybe_unused]] int* out) { \
    (theirs ? PMPI_##name : MPI_##name)(__VA_ARGS__, g.comm);                            \
    if (!theirs) g.count_call();                                                         \
  })
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define COMPARE_EITHER(Name, name, ...)                                                  \
  compare(#Name, [&](bool theirs, [[maybe_unused]] int* in, [[maybe_unused]] int* out) { \
    if (theirs) PMPI_##Name(__VA_ARGS__, g.comm);                                        \
    else EITHER_WAY(g, Name, name, __VA_ARGS__);                                         \
  })

void move_data(const Ranks& g, int n, int way, bool in_place) {
  const Pair s(way + g.rank);
  const Pair r(way / 4 + way + g.rank);
  const int root = way % g.size;
  const auto compare = [&](const char* name, const auto& call) {
    const int room = 12 * n * (g.size + 2);
    std::vector<int> ours(2 * room + 1);
    std::iota(ours.begin(), ours.end(), g.rank << 24);
    std::vector<int> theirs = ours;
    call(false, &ours[room / 2], &ours[room + room / 2]);
    call(true, &theirs[room / 2], &theirs[room + room / 2]);
    expect(ours == theirs, std::string(name) + " of " + std::to_string(n) + ", way " + std::to_string(way) +
                               (in_place ? ", in place" : "") + (g.by_requests ? ", as a request" : ""));
  };
  const auto everywhere = [&](int* buffer) { return in_place ? MPI_IN_PLACE : buffer; };
  const auto at_root = [&](int* buffer) { return g.rank == root ? everywhere(buffer) : buffer; };
  COMPARE_EITHER(Bcast, bcast, out, n * r.count, r.type, root);
  COMPARE_EITHER(Gather, gather, at_root(in), n * s.count, s.type, g.rank == root ? out : nullptr, n * r.count, r.type,
                 root);
  COMPARE_EITHER(Scatter, scatter, g.rank == root ? in : nullptr, n * s.count, s.type, at_root(out), n * r.count,
                 r.type, root);
  COMPARE_EITHER(Allgather, allgather, everywhere(in), n * s.count, s.type, out, n * r.count, r.type);
  COMPARE_EITHER(Alltoall, alltoall, everywhere(in), n * s.count, s.type, out, n * r.count, r.type);
  if (g.by_requests) return;

  const auto by_owner = [&](int owner) { return owner + way; };
  const Blocks sent(s, n, g.size, by_owner, 0);
  const Blocks received(r, n, g.size, by_owner, 0);
  COMPARE(Gatherv, at_root(in), sent.counts[g.rank], s.type, out, received.counts.data(), received.places.data(),
          r.type, root);
  COMPARE(Scatterv, in, sent.counts.data(), sent.places.data(), s.type, at_root(out), received.counts[g.rank], r.type,
          root);
  COMPARE(Allgatherv, everywhere(in), sent.counts[g.rank], s.type, out, received.counts.data(), received.places.data(),
          r.type);

  const int skew = in_place ? 1 : 2;
  const Blocks to(s, n, g.size, [&](int peer) { return g.rank + skew * peer; }, 0);
  const Blocks from(r, n, g.size, [&](int peer) { return peer + skew * g.rank; }, 1);
  // With equal extents, the blocks that arrive can lie between those that leave.
  const bool interleaved = s.extent == r.extent;
  COMPARE(Alltoallv, everywhere(in), to.counts.data(), to.places.data(), s.type, interleaved ? in : out,
          from.counts.data(), from.places.data(), r.type);
  COMPARE(Alltoallw, everywhere(in), to.counts.data(), to.byte_places.data(), to.types.data(), out, from.counts.data(),
          from.byte_places.data(), from.types.data());
}

int shared_segments() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:kohort") != std::string::npos ? 1 : 0;
  return count;
}

/// A send that is still pending must move on while its rank waits in a collective.
void overlap_with_messages(const Ranks& g) {
  std::vector<int> large(1 << 18, g.rank);
  MPI_Request request = MPI_REQUEST_NULL;
  if (g.rank == 0) MPI_Isend(large.data(), 1 << 18, MPI_INT, 1, 0, g.comm, &request);
  if (g.rank == 1) MPI_Recv(large.data(), 1 << 18, MPI_INT, 0, 0, g.comm, MPI_STATUS_IGNORE);
  g.barrier();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(large.back() == (g.rank == 1 ? 0 : g.rank), "a message around a barrier");
}

/// A rank that waits must go on serving one-sided calls at once, so it may not sleep however long it waits.
void access_a_waiting_rank(const Ranks& g) {
  int* counter = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, g.comm, static_cast<void*>(&counter), &window);
  *counter = 0;
  g.barrier();
  if (g.rank == 0) {
    usleep(100000);
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    for (int expected = 0, one = 1, found = -1; expected < 5; ++expected) {
      MPI_Fetch_and_op(&one, &found, MPI_INT, 1, 0, MPI_SUM, window);
      MPI_Win_flush(1, window);
      expect(found == expected, "a counter on a rank that waits");
    }
    MPI_Win_unlock(1, window);
  }
  const int before = sleeps;
  g.barrier();
  if (g.rank == 0) usleep(100000);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(g.comm, &request);
  count_requests(1);
  g.barrier();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(sleeps == before, "a rank slept in a barrier");
  MPI_Win_free(&window);
}

/// Ranks order a duplication and another communicator's first call differently.
void connect_during_a_duplication(const Ranks& world) {
  MPI_Comm fresh = MPI_COMM_NULL, copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_dup(world.comm, &fresh);
  if (world.rank == 0) MPI_Comm_idup(world.comm, &copy, &request);
  Ranks(fresh).barrier();
  if (world.rank != 0) MPI_Comm_idup(world.comm, &copy, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  move_data(Ranks(copy), 2, 1, false);
  MPI_Comm_free(&copy);
  MPI_Comm_free(&fresh);
}

/// MPICH has room for about 2,000, so the library may not take one for each.
void keep_many_communicators(const Ranks& world, int count) {
  std::vector<MPI_Comm> copies(count);
  for (MPI_Comm& copy : copies) {
    MPI_Comm_dup(world.comm, &copy);
    Ranks(copy).barrier();
  }
  for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
}

/// Blocks of 4 MiB go to MPI. In a call with counts, the short ones beside them do not.
void move_long_blocks(const Ranks& g) {
  constexpr int n = 1 << 20;
  std::vector<int> in(n * g.size), out(n * g.size, -1), sent(g.size, 1), received(g.size, 1), places(g.size);
  std::iota(in.begin(), in.end(), g.rank << 24);
  for (int rank = 0; rank < g.size; ++rank) places[rank] = rank * n;
  sent[g.rank] = received[g.rank] = n;
  if (g.rank == 0) sent.back() = n;
  if (g.rank == g.size - 1) received.front() = n;
  MPI_Alltoallv(in.data(), sent.data(), places.data(), MPI_INT, out.data(), received.data(), places.data(), MPI_INT,
                g.comm);
  ++to_serve;
  for (int rank = 0; rank < g.size; ++rank)
    expect(out[rank * n + received[rank] - 1] == (rank << 24) + g.rank * n + received[rank] - 1, "a long Alltoallv");
  const int last = g.size - 1;
  std::vector<int> counts(g.size, 1);
  counts.front() = counts.back() = n;
  MPI_Scatterv(in.data(), counts.data(), places.data(), MPI_INT, out.data(), counts[g.rank], MPI_INT, last, g.comm);
  expect(out[counts[g.rank] - 1] == (last << 24) + g.rank * n + counts[g.rank] - 1, "a long Scatterv");
  MPI_Scatter(in.data(), n, MPI_INT, out.data(), n, MPI_INT, 0, g.comm);
  expect(out[0] == g.rank * n && out[n - 1] == (g.rank + 1) * n - 1, "a long Scatter");
  MPI_Gatherv(in.data(), counts[g.rank], MPI_INT, out.data(), counts.data(), places.data(), MPI_INT, last, g.comm);
  for (int rank = 0; g.rank == last && rank < g.size; ++rank)
    expect(out[rank * n + counts[rank] - 1] == (rank << 24) + counts[rank] - 1, "a long Gatherv");
  to_serve += 3;
  MPI_Alltoall(in.data(), n, MPI_INT, out.data(), n, MPI_INT, g.comm);
  expect(out.back() == ((g.size - 1) << 24) + (g.rank + 1) * n - 1, "a long Alltoall");
  MPI_Allgather(in.data(), n, MPI_INT, out.data(), n, MPI_INT, g.comm);
  expect(out.back() == ((g.size - 1) << 24) + n - 1, "a long Allgather");
  MPI_Gather(in.data(), n, MPI_INT, g.rank == 0 ? out.data() : nullptr, g.rank == 0 ? n : 0, MPI_INT, 0, g.comm);
  expect(g.rank != 0 || out[n] == 1 << 24, "a long Gather");
  to_forward += 3;
}

#if MPI_VERSION >= 4
/// The last rank makes the same calls with ordinary counts.
void use_large_counts(const Ranks& g) {
  const bool large = g.rank != g.size - 1;
  MPI_Datatype two = MPI_DATATYPE_NULL;
  MPI_Type_contiguous_c(2, MPI_INT, &two);
  MPI_Type_commit(&two);
  const int mine[] = {g.rank, -g.rank};
  std::vector<int> all(2 * g.size), counts(g.size, 1), places(g.size);
  std::iota(places.rbegin(), places.rend(), 0);
  const std::vector<MPI_Count> large_counts(g.size, 1);
  const std::vector<MPI_Aint> large_places(places.begin(), places.end());
  if (large) MPI_Allgatherv_c(mine, 1, two, all.data(), large_counts.data(), large_places.data(), two, g.comm);
  else MPI_Allgatherv(mine, 1, two, all.data(), counts.data(), places.data(), two, g.comm);
  expect(all[0] == g.size - 1 && all[1] == 1 - g.size, "Allgatherv_c");
  int total = 0;
  if (large) MPI_Reduce_scatter_c(counts.data(), &total, large_counts.data(), MPI_INT, MPI_SUM, g.comm);
  else MPI_Reduce_scatter(counts.data(), &total, counts.data(), MPI_INT, MPI_SUM, g.comm);
  expect(total == g.size, "Reduce_scatter_c");
  to_serve += 2;
  MPI_Type_free(&two);
}
#endif

/// The program's attribute is never copied behind its back, and its callback may make a call.
void use_attributes(const Ranks& world) {
  const auto copy = [](MPI_Comm, int, void*, void*, void*, int* copied) {
    expect(false, "an attribute was copied");
    return *copied = 0;
  };
  const auto erase = [](MPI_Comm comm, int, void*, void*) { return ++to_forward, MPI_Barrier(comm); };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(copy, erase, &key, nullptr);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(world.comm, 0, 0, &part);
  MPI_Comm_set_attr(part, key, nullptr);
  Ranks(part).barrier();
  MPI_Comm_free(&part);
  MPI_Comm_free_keyval(&key);
}

/// One element of more than 2 GiB, in two halves that the first rank lists in reverse.
void move_a_huge_element(const Ranks& g) {
  constexpr int half = (1 << 28) + 5;
  const int places[] = {g.rank == 0 ? half : 0, g.rank == 0 ? 0 : half};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_indexed_block(2, half, places, MPI_INT, &type);
  MPI_Type_commit(&type);
  std::vector<int> data(2 * half);
  if (g.rank == 0) std::iota(data.begin(), data.end(), 0);
  MPI_Bcast(data.data(), 1, type, 0, g.comm);
  ++to_serve;
  expect(g.rank == 0 || (data[0] == half && data[half + 1] == 1 && data.back() == half - 1), "a huge element");
  MPI_Type_free(&type);
}

void use_other_communicators(const Ranks& world) {
  const int segments = shared_segments();
  use_attributes(world);
  for (int round = 2; round < 5; ++round) {
    MPI_Comm part = MPI_COMM_NULL;
    MPI_Comm_split(world.comm, world.rank % round == 0 ? 0 : 1, -world.rank, &part);
    move_data(Ranks(part), 5, round, false);
    MPI_Comm_free(&part);
  }
  MPI_Comm lenient = MPI_COMM_NULL;  // on which lengths are announced
  MPI_Comm_dup(world.comm, &lenient);
  if (world.rank == 1) MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
  for (int way = 0; way < 6; ++way) move_data(Ranks(lenient), way * way * 200, way, way % 3 == 1);
  MPI_Comm_free(&lenient);
  connect_during_a_duplication(world);
  expect(shared_segments() == segments, "memory of freed communicators");

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(world.comm, world.rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, world.comm, 1 - world.rank % 2, 0, &between);
  const int side = world.rank % 2;
  std::vector<int> block(1 << 16, world.rank);
  MPI_Bcast(block.data(), 1 << 16, MPI_INT, 0, half);
  ++to_forward;
  expect(block.back() == side, "a long Bcast between two ranks");
  int other = -1;
  MPI_Allreduce(&side, &other, 1, MPI_INT, MPI_MAX, between);
  ++to_forward;
  expect(other == 1 - side, "an intercommunicator");
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);
}

void make_every_call(const Ranks& world) {
  access_a_waiting_rank(world);
  overlap_with_messages(world);
  for (int way = 0; way < 16; ++way)
    for (const bool in_place : {false, true})
      for (const bool by_requests : {false, true})
        move_data(Ranks(world.comm, by_requests), way % 5 == 4 ? 6000 : way % 5 * 3, way, in_place);
  move_long_blocks(world);
#if MPI_VERSION >= 4
  use_large_counts(world);
#endif
  reduce_everything(world);
  survive_mistakes(world);
  use_other_communicators(world);
  move_data(Ranks(MPI_COMM_SELF), 3, 7, false);
}

}  // namespace

/// Takes the place of the C library's, for the preloaded library too.
extern "C" int nanosleep(const timespec* duration, timespec* remaining) {
  ++sleeps;
  return static_cast<int>(syscall(SYS_nanosleep, duration, remaining));
}

int main(int argc, char** argv) {
  const std::string extra = argc > 1 ? argv[1] : "";
  if (int provided = 0; extra == "threads") MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  else MPI_Init(&argc, &argv);
  const Ranks world(MPI_COMM_WORLD);
  if (extra == "mistake") MPI_Bcast(&argc, world.rank == 0 ? 1 : 2, MPI_BYTE, 0, world.comm);
  if (extra == "huge") move_a_huge_element(world);  // 4 GiB a rank
  if (extra == "many") keep_many_communicators(world, 1500);
  world.barrier();
  if (MPI_Request request = MPI_REQUEST_NULL; extra == "mistaken-request") {
    MPI_Ibcast(&argc, world.rank == 0 ? 1 : 2, MPI_BYTE, 0, world.comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  use_requests(world);
  if (extra != "threads") make_every_call(world);
  std::printf("expected: rank %d served %d calls and forwarded %d\n", world.rank, to_serve, to_forward);
  MPI_Finalize();
  return failures == 0 ? 0 : 1;
}
