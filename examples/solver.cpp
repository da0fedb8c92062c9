// mpirun -np 2 solver [CELLS_A_SIDE]: runs the solver of solver.hpp, and checks it against the known solution.

#include "solver.hpp"

#include <fmt/format.h>

#include <boost/mpi/environment.hpp>
#include <kohort/mpi.hpp>

int main(int argc, char** argv) {
  const boost::mpi::environment mpi(argc, argv, boost::mpi::threading::multiple);  // for kernels across hosts
  const Kokkos::ScopeGuard kokkos(argc, argv);
  char* end = nullptr;
  const long cells = argc > 1 ? std::strtol(argv[1], &end, 10) : 16;
  if (argc > 2 || (argc > 1 && *end != 0) || cells < 1 || cells > 1000) {
    fmt::print(stderr, "usage: solver [CELLS_A_SIDE], from 1 to 1000\n");
    return 2;
  }
  const int n = static_cast<int>(cells);
  auto comm = kohort::mpi::connect(MPI_COMM_WORLD);
  // [set-up]
  const auto league = comm.open_league();
  const auto halo = kohort::grid_halo<3>(
      comm, {.ranks = {comm.size(), 1, 1}, .cells = {n, n, n}, .periodic = {true, true, true}, .corners = true});
  // [set-up]
  const Block block = pose_problem(n, comm.rank(), comm.size());
  const Kokkos::View<int> iterations("iterations");
  solve(league, halo, block, iterations);
  comm.fence();

  const double error = largest_error(comm, block);
  if (comm.rank() == 0)
    fmt::print("{} ranks of {}^3 cells, {} {} teams: {} iterations, largest error {:.1e}; {}\n", comm.size(), n,
               league.teams(), Field::execution_space::name(),
               Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), iterations)(), error,
               error < 1e-7 ? "it matches the known solution" : "WRONG ANSWER");
  return error < 1e-7 ? 0 : 1;
}
