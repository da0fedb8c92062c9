// Heat on a ring of rows, as one kernel. Each rank updates its interior while its halo rows travel.

#include <fmt/format.h>

#include <cmath>
#include <kohort/kohort.hpp>
#include <numbers>

using Field = Kokkos::View<double**, Kokkos::LayoutRight>;
using Team = kohort::Port<>::Team;
constexpr int rows = 64, columns = 500, steps = 50;  // rows 0 and rows + 1 are the halo

KOKKOS_FUNCTION void relax(const Team& team, const Field& u, const Field& next, int i) {
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, columns), [&](int j) {
    next(i, j) = (u(i - 1, j) + u(i + 1, j) + u(i, (j + 1) % columns) + u(i, (j + columns - 1) % columns)) / 4;
  });
}

int run(kohort::Communicator<>& comm) {
  const int rank = comm.rank(), up = (rank + comm.size() - 1) % comm.size(), down = (rank + 1) % comm.size();
  // A wave that fits the domain keeps its shape, and shrinks by a known factor.
  const double across = 2 * std::numbers::pi / (rows * comm.size()), along = 2 * std::numbers::pi / columns;
  const Field even("even", rows + 2, columns), odd("odd", rows + 2, columns);
  Kokkos::parallel_for(
      "wave", (rows + 2) * columns, KOKKOS_LAMBDA(int n) {
        const int i = n / columns, j = n % columns;
        even(i, j) = i == 0 || i > rows ? 0 : ::sin(across * (rank * rows + i)) * ::sin(along * j);
      });

  const auto port = comm.open_port();
  Kokkos::parallel_for(
      "heat", port.policy(), KOKKOS_LAMBDA(const Team& team) {
        for (int step = 0; step < steps; ++step) {
          const Field& u = step % 2 == 0 ? even : odd;
          const Field& next = step % 2 == 0 ? odd : even;
          const auto row = [&](int i) { return Kokkos::subview(u, i, Kokkos::ALL); };
          // [halo]
          const auto interior = [&](kohort::Progress progress) {
            for (int i = 2; i < rows; ++i, progress()) relax(team, u, next, i);
          };
          kohort::batch(kohort::meanwhile(port(team), interior), kohort::send_to(up, row(1)),
                        kohort::send_to(down, row(rows)), kohort::recv_from(down, row(rows + 1)),
                        kohort::recv_from(up, row(0)));
          relax(team, u, next, 1);
          relax(team, u, next, rows);
          // [halo]
        }
      });
  comm.fence();

  const auto u = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), even);
  const double decay = std::pow((std::cos(across) + std::cos(along)) / 2, steps);
  double error = 0;
  for (int i = 1; i <= rows; ++i)
    for (int j = 0; j < columns; ++j)
      error =
          kohort::max(error, std::abs(u(i, j) - decay * std::sin(across * (rank * rows + i)) * std::sin(along * j)));
  fmt::print("rank {}: the largest error after {} steps is {:.1e}\n", rank, steps, error);
  return error < 1e-12 ? 0 : 1;
}

int main() { return kohort::spawn(3, run); }
