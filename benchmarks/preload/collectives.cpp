// Under libkohort_mpi.so, times each collective by its usual name and by its profiling name, which is plain MPI's. The
// buffers are idle, as in the OSU benchmarks, which is the library's worst case. With an argument, errors return, and
// only the calls that this slows are timed.

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <string_view>
#include <vector>

namespace {

constexpr int samples = 9;

struct Collective {
  const char* name;
  bool announces;
  std::function<void(bool plain, int root)> call;
};

/// Microseconds a call, on the slowest rank. The root rotates.
double time_calls(const Collective& collective, bool plain, int calls, int ranks) {
  collective.call(plain, 0);
  PMPI_Barrier(MPI_COMM_WORLD);
  double time = MPI_Wtime();
  for (int call = 0; call < calls; ++call) collective.call(plain, call % ranks);
  time = (MPI_Wtime() - time) / calls * 1e6;
  PMPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): it pastes a name
#define EITHER(name, ...)                                                          \
  [&](bool plain, [[maybe_unused]] int root) {                                     \
    (plain ? PMPI_##name : MPI_##name)(__VA_ARGS__ __VA_OPT__(, ) MPI_COMM_WORLD); \
  }
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AWAITED(name, ...)                                                                   \
  [&](bool plain, [[maybe_unused]] int root) {                                               \
    MPI_Request request = MPI_REQUEST_NULL;                                                  \
    (plain ? PMPI_##name : MPI_##name)(__VA_ARGS__ __VA_OPT__(, ) MPI_COMM_WORLD, &request); \
    MPI_Wait(&request, MPI_STATUS_IGNORE);                                                   \
  }

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool errors_return = argc > 1;
  if (errors_return) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int rank = 0, ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  constexpr int most = 2 << 20;  // doubles in a block
  std::vector<double> input(std::size_t{most} * ranks, 1.0), output(input);
  std::vector<int> all_counts(ranks), all_places(ranks);
  double *const in = input.data(), *const out = output.data();
  const int *const counts = all_counts.data(), *const places = all_places.data();
  MPI_Datatype type = MPI_DOUBLE;
  int n = 0;
  const Collective collectives[] = {
      {"Barrier", false, EITHER(Barrier)},
      {"Bcast", true, EITHER(Bcast, out, n, type, root)},
      {"Gather", true, EITHER(Gather, in, n, type, out, n, type, root)},
      {"Gatherv", true, EITHER(Gatherv, in, n, type, out, counts, places, type, root)},
      {"Scatter", true, EITHER(Scatter, in, n, type, out, n, type, root)},
      {"Scatterv", true, EITHER(Scatterv, in, counts, places, type, out, n, type, root)},
      {"Allgather", false, EITHER(Allgather, in, n, type, out, n, type)},
      {"Allgatherv", false, EITHER(Allgatherv, in, n, type, out, counts, places, type)},
      {"Alltoall", false, EITHER(Alltoall, in, n, type, out, n, type)},
      {"Alltoallv", false, EITHER(Alltoallv, in, counts, places, type, out, counts, places, type)},
      {"Allreduce", false, EITHER(Allreduce, in, out, n, type, MPI_SUM)},
      {"Allreduce, int max", false, EITHER(Allreduce, in, out, 2 * n, MPI_INT, MPI_MAX)},
      {"Allreduce, maxloc", false, EITHER(Allreduce, in, out, (n + 1) / 2, MPI_DOUBLE_INT, MPI_MAXLOC)},
      {"Reduce", false, EITHER(Reduce, in, out, n, type, MPI_SUM, root)},
      {"Reduce_scatter_block", false, EITHER(Reduce_scatter_block, in, out, n, type, MPI_SUM)},
      {"Reduce_scatter", false, EITHER(Reduce_scatter, in, out, counts, type, MPI_SUM)},
      {"Scan", false, EITHER(Scan, in, out, n, type, MPI_SUM)},
      {"Exscan", false, EITHER(Exscan, in, out, n, type, MPI_SUM)},
      {"Ibarrier", false, AWAITED(Ibarrier)},
      {"Ibcast", false, AWAITED(Ibcast, out, n, type, root)},
      {"Igather", false, AWAITED(Igather, in, n, type, out, n, type, root)},
      {"Iscatter", false, AWAITED(Iscatter, in, n, type, out, n, type, root)},
      {"Iallgather", false, AWAITED(Iallgather, in, n, type, out, n, type)},
      {"Ialltoall", false, AWAITED(Ialltoall, in, n, type, out, n, type)},
      {"Iallreduce", false, AWAITED(Iallreduce, in, out, n, type, MPI_SUM)},
      {"Ireduce", false, AWAITED(Ireduce, in, out, n, type, MPI_SUM, root)},
      {"Ireduce_scatter_block", false, AWAITED(Ireduce_scatter_block, in, out, n, type, MPI_SUM)},
      {"Iscan", false, AWAITED(Iscan, in, out, n, type, MPI_SUM)},
      {"Iexscan", false, AWAITED(Iexscan, in, out, n, type, MPI_SUM)}};

  constexpr int sizes[] = {1, 32, 512, 2 << 10, 8 << 10, 16 << 10, 32 << 10, 128 << 10, 512 << 10, most};
  if (rank == 0) {
    std::printf("Speed-up over plain MPI%s, by the bytes of a block\n%-21s",
                errors_return ? " under MPI_ERRORS_RETURN" : "", "");
    for (const int size : sizes) std::printf("%6d%s", size < 128 ? 8 * size : size / 128, size < 128 ? " " : "K");
  }
  for (const Collective& collective : collectives) {
    if (errors_return && !collective.announces) continue;
    const bool is_barrier = std::string_view(collective.name).ends_with("arrier");
    if (rank == 0) std::printf("\n%-21s", collective.name);
    for (const int size : sizes) {
      n = size;
      for (int r = 0; r < ranks; ++r) all_places[r] = r * (all_counts[r] = n);
      const int calls = std::clamp((1 << 20) / n, 2, 2000) * ranks;
      std::vector<double> times[2];
      for (int sample = 0; sample < 2 * samples; ++sample)
        times[sample % 2].push_back(time_calls(collective, sample % 2 == 0, calls, ranks));
      if (rank == 0) std::printf("%7.2f", median(times[0]) / median(times[1]));
      if (is_barrier) break;
    }
  }
  if (rank == 0) std::printf("\n");
  MPI_Finalize();
}
