// The solver of examples/solver.hpp, beside the same loops as separate kernels with MPI between them.

#include "../../examples/solver.hpp"

#include "../race.hpp"
#include "mpi_halo.hpp"

namespace bench {
namespace {

/// Inlined into Kokkos's reduction, this loop would lose registers, and a sixth of its speed.
[[gnu::noinline]] double apply(const Block& block, int task) { return block.apply(task); }

/// Returns the number of iterations.
int solve_with_mpi(MpiHalo& halo, const Block& block, bool alone) {
  const Kokkos::RangePolicy<> tasks(0, block.tasks());
  const auto total = [&](const char* label, const auto& term) {
    double sum = 0;
    Kokkos::parallel_reduce(label, tasks, [term](int i, double& partial) { partial += term(i); }, sum);
    if (!alone) MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
  };
  double norm = total("start", [&](int i) { return block.start(i); });
  int k = 0;
  for (const double target = tolerance * norm; norm > target && k < most_iterations; ++k) {
    halo.update(block.p.data());
    const double alpha = norm / total("apply", [&](int i) { return apply(block, i); });
    const double next = total("descend", [&block, alpha](int i) { return block.descend(i, alpha); });
    Kokkos::parallel_for("turn", tasks, [&block, alpha, beta = next / norm](int i) { block.turn(i, alpha, beta); });
    norm = next;
  }
  return k;
}

void solver(Setting& setting) {
  auto& comm = setting.comm;
  const auto league = comm.open_league();
  setting.print("Conjugate gradients, 27 points: {} ranks of {} threads; us an iteration\n", comm.size(),
                league.teams());
  setting.print("{:>6} {:>10} {:>10} {:>19} {:>19} {:>9}\n", "cells", "iterations", "one kernel", "MPI, by direction",
                "MPI, by rank", "error");
  for (const std::size_t cells : setting.numbers.empty() ? std::vector<std::size_t>{8, 16, 32, 48} : setting.numbers) {
    const int n = static_cast<int>(cells);
    const Block block = pose_problem(n, comm.rank(), comm.size());
    const auto halo = kohort::grid_halo<3>(
        comm, {.ranks = {comm.size(), 1, 1}, .cells = {n, n, n}, .periodic = {true, true, true}, .corners = true});
    MpiHalo by_direction = periodic_halo(n, comm.rank(), comm.size(), false);
    MpiHalo by_rank = periodic_halo(n, comm.rank(), comm.size(), true);
    const Kokkos::View<int> counted("iterations");
    int iterations[3] = {};
    const std::vector<std::function<void()>> contestants{
        [&] { solve(league, halo, block, counted), comm.fence(), iterations[0] = counted(); },
        [&] { iterations[1] = solve_with_mpi(by_direction, block, comm.size() == 1); },
        [&] { iterations[2] = solve_with_mpi(by_rank, block, comm.size() == 1); }};
    double error = 0;
    for (const auto& run : contestants) {
      run();
      error = kohort::max(error, largest_error(comm, block));
    }
    if (!(error < 1e-7)) ++setting.wrong;
    std::vector<double> times = race(setting, contestants);
    for (std::size_t k = 0; k < times.size(); ++k) times[k] /= iterations[k];
    setting.print("{:>4}^3 {:>10} {:>10.2f} {:>11.2f} ({:.2f}x) {:>11.2f} ({:.2f}x) {:>9.1e}{}\n", n, iterations[0],
                  times[0], times[1], times[1] / times[0], times[2], times[2] / times[0], error,
                  error < 1e-7 ? "" : " WRONG");
  }
}

const bool solver_listed = suites().insert({"cg", solver}).second;

}  // namespace
}  // namespace bench
