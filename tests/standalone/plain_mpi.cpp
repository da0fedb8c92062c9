// An MPI program that knows nothing of Kohort, to run under libkohort_mpi.so. Calls that move data are compared with
// MPI's own, through their profiling names, and reductions with a loop. It prints what the library should count.

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace {

int failures = 0;
int to_serve = 0;
int to_forward = 0;

void expect(bool passed, const std::string& what) {
  if (!passed) std::fprintf(stderr, "wrong: %s\n", what.c_str());
  failures += passed ? 0 : 1;
}

struct Ranks {
  MPI_Comm comm;
  int rank = 0;
  int size = 0;

  explicit Ranks(MPI_Comm given) : comm(given) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }
};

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
                               (in_place ? ", in place" : ""));
    ++to_serve;
  };
  const auto everywhere = [&](int* buffer) { return in_place ? MPI_IN_PLACE : buffer; };
  const auto at_root = [&](int* buffer) { return g.rank == root ? everywhere(buffer) : buffer; };
  COMPARE(Bcast, out, n * r.count, r.type, root);
  COMPARE(Gather, at_root(in), n * s.count, s.type, g.rank == root ? out : nullptr, n * r.count, r.type, root);
  COMPARE(Scatter, g.rank == root ? in : nullptr, n * s.count, s.type, at_root(out), n * r.count, r.type, root);
  COMPARE(Allgather, everywhere(in), n * s.count, s.type, out, n * r.count, r.type);
  COMPARE(Alltoall, everywhere(in), n * s.count, s.type, out, n * r.count, r.type);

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

template <class T, class Fold>
void reduce_data(const Ranks& g, MPI_Datatype type, MPI_Op op, Fold fold, bool served) {
  const auto given = [](int rank, int i) { return static_cast<T>((i * 7 + rank * 13) % 23 - 11); };
  const auto run = [&](const char* name, int length, int first, int count, int operands, bool in_place,
                       const auto& call) {
    std::vector<T> in(length + 1);
    for (int i = 0; i < length; ++i) in[i] = given(g.rank, i);
    std::vector<T> out = in_place ? in : std::vector<T>(length + 1, 99);
    std::vector<T> expected = out;
    call(in_place ? MPI_IN_PLACE : in.data(), out.data());
    for (int i = 0; i < count && operands > 0; ++i) {
      expected[i] = given(0, first + i);
      for (int rank = 1; rank < operands; ++rank) expected[i] = fold(expected[i], given(rank, first + i));
    }
    // In place, a reduce-scatter may leave anything after the result.
    const int compared = in_place && length != count ? count : length + 1;
    expect(std::equal(out.begin(), out.begin() + compared, expected.begin()),
           std::string(name) + " of " + typeid(T).name());
    ++(served ? to_serve : to_forward);
  };
  for (const int n : {0, 3, 5000})
    for (const bool in_place : {false, true}) {
      const int root = g.size - 1;
      std::vector<int> counts(g.size);
      for (int rank = 0; rank < g.size; ++rank) counts[rank] = n * ((rank + 1) % 3);
      const auto before = [&](int rank) { return std::accumulate(counts.begin(), counts.begin() + rank, 0); };
      run("Allreduce", n, 0, n, g.size, in_place,
          [&](void* in, T* out) { MPI_Allreduce(in, out, n, type, op, g.comm); });
      run("Reduce", n, 0, n, g.rank == root ? g.size : 0, in_place && g.rank == root,
          [&](void* in, T* out) { MPI_Reduce(in, g.rank == root ? out : nullptr, n, type, op, root, g.comm); });
      if (!served) continue;
      run("Scan", n, 0, n, g.rank + 1, in_place, [&](void* in, T* out) { MPI_Scan(in, out, n, type, op, g.comm); });
      run("Exscan", n, 0, n, g.rank, in_place, [&](void* in, T* out) { MPI_Exscan(in, out, n, type, op, g.comm); });
      run("Reduce_scatter_block", n * g.size, n * g.rank, n, g.size, in_place,
          [&](void* in, T* out) { MPI_Reduce_scatter_block(in, out, n, type, op, g.comm); });
      run("Reduce_scatter", before(g.size), before(g.rank), counts[g.rank], g.size, in_place,
          [&](void* in, T* out) { MPI_Reduce_scatter(in, out, counts.data(), type, op, g.comm); });
    }
}

template <class T>
void reduce_type(const Ranks& g, MPI_Datatype type) {
  reduce_data<T>(g, type, MPI_SUM, std::plus<T>(), true);
  reduce_data<T>(g, type, MPI_MIN, [](T a, T b) { return std::min(a, b); }, true);
  reduce_data<T>(g, type, MPI_MAX, [](T a, T b) { return std::max(a, b); }, true);
  if constexpr (std::integral<T>) {
    reduce_data<T>(g, type, MPI_BOR, std::bit_or<T>(), true);
    reduce_data<T>(g, type, MPI_BAND, std::bit_and<T>(), true);
  }
}

int shared_segments() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:kohort") != std::string::npos ? 1 : 0;
  return count;
}

void barrier(MPI_Comm comm) {
  MPI_Barrier(comm);
  ++to_serve;
}

/// A send that is still pending must move on while its rank waits in a collective.
void overlap_with_messages(const Ranks& g) {
  std::vector<int> large(1 << 18, g.rank);
  MPI_Request request = MPI_REQUEST_NULL;
  if (g.rank == 0) MPI_Isend(large.data(), 1 << 18, MPI_INT, 1, 0, g.comm, &request);
  if (g.rank == 1) MPI_Recv(large.data(), 1 << 18, MPI_INT, 0, 0, g.comm, MPI_STATUS_IGNORE);
  barrier(g.comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(large.back() == (g.rank == 1 ? 0 : g.rank), "a message around a barrier");
}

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
  barrier(part);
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
  expect(shared_segments() == segments, "memory of freed communicators");

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(world.comm, world.rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, world.comm, 1 - world.rank % 2, 0, &between);
  const int side = world.rank % 2;
  int other = -1;
  MPI_Allreduce(&side, &other, 1, MPI_INT, MPI_MAX, between);
  ++to_forward;
  expect(other == 1 - side, "an intercommunicator");
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const Ranks world(MPI_COMM_WORLD);
  const std::string extra = argc > 1 ? argv[1] : "";
  if (extra == "mistake") MPI_Bcast(&argc, world.rank == 0 ? 1 : 2, MPI_BYTE, 0, world.comm);
  if (extra == "huge") move_a_huge_element(world);  // 4 GiB a rank
  barrier(world.comm);
  overlap_with_messages(world);
  for (int way = 0; way < 16; ++way)
    for (const bool in_place : {false, true}) move_data(world, way % 5 == 4 ? 6000 : way % 5 * 3, way, in_place);
  reduce_type<double>(world, MPI_DOUBLE);
  reduce_type<float>(world, MPI_FLOAT);
  reduce_type<int>(world, MPI_INT);
  reduce_type<long long>(world, MPI_LONG_LONG);
  reduce_type<unsigned>(world, MPI_UNSIGNED);
  reduce_type<std::uint64_t>(world, MPI_UINT64_T);
  reduce_data<double>(world, MPI_DOUBLE, MPI_PROD, std::multiplies<>(), false);
  reduce_data<long double>(world, MPI_LONG_DOUBLE, MPI_SUM, std::plus<>(), false);
  use_other_communicators(world);
  move_data(Ranks(MPI_COMM_SELF), 3, 7, false);
  std::printf("expected: rank %d served %d calls and forwarded %d\n", world.rank, to_serve, to_forward);
  MPI_Finalize();
  return failures == 0 ? 0 : 1;
}
