// Each rank holds a part of every row's sum. One kernel adds the parts over the ranks and normalises the rows.

#include <fmt/format.h>

#include <cmath>
#include <kohort/kohort.hpp>

using Team = kohort::Port<>::Team;
using Matrix = Kokkos::View<float**, Kokkos::LayoutRight>;

template <class Row>
KOKKOS_FUNCTION void normalize(const Team& team, const Row& row) {
  const auto columns = Kokkos::TeamThreadRange(team, row.extent_int(0));
  float squares = 0;
  Kokkos::parallel_reduce(columns, [&](int j, float& sum) { sum += row(j) * row(j); }, squares);
  Kokkos::parallel_for(columns, [&](int j) { row(j) /= sqrtf(squares); });
}

int run(kohort::Communicator<>& comm) {
  const int rows = 64;
  const Matrix y("y", rows, 256);
  Kokkos::deep_copy(y, static_cast<float>(comm.rank() + 1));

  // [kernel]
  const auto port = comm.open_port({.teams = 8});
  Kokkos::parallel_for(
      "sum and normalise", port.policy(), KOKKOS_LAMBDA(const Team& team) {
        for (int r = team.league_rank(); r < rows; r += team.league_size()) {
          const auto row = Kokkos::subview(y, r, Kokkos::ALL);
          kohort::all_reduce(port(team), row, kohort::sum);
          normalize(team, row);
        }
      });
  comm.fence();
  // [kernel]

  const float corner = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), y)(rows - 1, 255);
  if (comm.rank() == 0) fmt::print("each of 256 equal entries is {}\n", corner);
  return corner == 1.0F / 16 ? 0 : 1;
}

int main() { return kohort::spawn(2, run); }
