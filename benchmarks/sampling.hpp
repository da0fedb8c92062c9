#pragma once

// What the benchmark and the tuner share.

#include <algorithm>

#include "case.hpp"
#include "memory.hpp"

namespace bench {

template <class T>
T over_ranks(T value, MPI_Datatype type, MPI_Op op) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, type, op, MPI_COMM_WORLD);
  return value;
}

/// Microseconds a call, on the slowest rank.
inline double sample(const Case& c, Arena& arena, Contestant who, int iterations) {
  if (arena.floor != nullptr) arena.floor->settle();
  MPI_Barrier(MPI_COMM_WORLD);
  return 1e6 * over_ranks(c.time(arena, who, iterations), MPI_DOUBLE, MPI_MAX) / iterations;
}

/// Whole turns of the root, and enough of them to dwarf the skew with which the ranks start.
inline int iterations_for(const Case& c, Arena& arena, double microseconds) {
  const int ranks = arena.comm->size();
  return ranks * static_cast<int>(1 + microseconds / sample(c, arena, Contestant::kohort, 2 * ranks) / ranks);
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// If `work` throws there, every rank does.
template <std::invocable Work>
void on_first_rank(const Work& work) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::string problem;
  try {
    if (rank == 0) work();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (over_ranks<int>(problem.empty() ? 0 : 1, MPI_INT, MPI_MAX) != 0) throw std::runtime_error(problem);
}

/// All contestants use the same two buffers.
class Buffers {
 public:
  Buffers(Arena& arena, std::size_t bytes, bool shared) {
    // Half a page between the offsets of the two, so that loads and stores do not alias.
    const std::size_t gap = kohort::detail::round_up<std::size_t>(bytes, 4096) + 2048;
    if (shared) {
      arena.in = arena.comm->allocate<std::byte>("buffers", gap + bytes).data();
      if (arena.floor != nullptr) {
        arena.peer_in = kohort::detail::Access::state(*arena.comm).allocations.back().bases[1 - arena.comm->rank()];
        arena.peer_out = arena.peer_in + gap;
      }
    } else {
      ordinary_ = Kokkos::View<std::byte*>("buffers", gap + bytes);
      arena.in = ordinary_.data();
    }
    arena.out = arena.in + gap;
    const auto& state = kohort::detail::Access::state(*arena.comm);
    if (!on_device || state.settings.options.device_mpi.value_or(state.network->takes_device_memory())) return;
    staging_ = state.platform->allocate(kohort::detail::Residence::pinned, gap + bytes);
    arena.staging = staging_->data();
  }

 private:
  Kokkos::View<std::byte*> ordinary_;
  std::shared_ptr<kohort::detail::Block> staging_;
};

}  // namespace bench
