// The transpose of a 3-D FFT. Each rank has a slab of whole planes, and trades it for a slab across the other axis.

#include <fmt/format.h>

#include <kohort/collectives.hpp>

using Complex = Kokkos::complex<double>;
using Slab = Kokkos::View<Complex***, Kokkos::LayoutLeft>;
using Points = Kokkos::MDRangePolicy<Kokkos::Rank<3>>;
constexpr int nx = 48, ny = 30, nz = 20;  // of the whole array

KOKKOS_FUNCTION Complex value_at(int i, int j, int k) { return {i + 100.0 * j, 1.0 * k}; }

int run(kohort::Communicator<>& comm) {
  const int rank = comm.rank(), my_nx = nx / comm.size(), my_ny = ny / comm.size();
  const Slab all_x("all of x", nx, my_ny, nz), all_y("all of y", my_nx, ny, nz);
  Kokkos::parallel_for(
      "fill", Points({0, 0, 0}, {nx, my_ny, nz}),
      KOKKOS_LAMBDA(int i, int j, int k) { all_x(i, j, k) = value_at(i, rank * my_ny + j, k); });

  // Rank r gets the r-th stretch of axis 0, and what comes from rank r is the r-th stretch of axis 1.
  kohort::all_to_all(comm, kohort::along(all_x, 0), kohort::along(all_y, 1));

  int wrong = 0;
  Kokkos::parallel_reduce(
      "check", Points({0, 0, 0}, {my_nx, ny, nz}),
      KOKKOS_LAMBDA(int i, int j, int k, int& count) { count += all_y(i, j, k) != value_at(rank * my_nx + i, j, k); },
      wrong);
  fmt::print("rank {}: {} of {} entries are wrong\n", rank, wrong, all_y.size());
  return wrong == 0 ? 0 : 1;
}

int main() { return kohort::spawn(3, run); }
