// y = A x and z = transpose(A) x for a sparse matrix whose rows are divided among the ranks. The first needs other
// ranks' entries of x, and the second adds to other ranks' entries of z.

#include <fmt/format.h>

#include <kohort/collectives.hpp>
#include <map>
#include <vector>

constexpr int rows = 200, per_row = 4;  // on each rank

int column_of(int row, int k, int total) { return (row * (7 * k + 1) + 31 * k) % total; }
KOKKOS_INLINE_FUNCTION double entry_of(int row, int k) { return 1 + (row + k) % 5; }

int run(kohort::Communicator<>& comm) {
  const int first = rows * comm.rank(), total = rows * comm.size();

  // A column of another rank gets a ghost, which lies after this rank's own entries.
  const Kokkos::View<int* [per_row]> places("places", rows);
  const auto places_here = Kokkos::create_mirror_view(places);
  std::map<int, int> ghost_of;
  std::vector<int> owners, there, here;
  for (int n = 0; n < rows * per_row; ++n) {
    const int column = column_of(first + n / per_row, n % per_row, total);
    const bool is_own = column / rows == comm.rank();
    if (!is_own && ghost_of.try_emplace(column, rows + here.size()).second)
      owners.push_back(column / rows), there.push_back(column % rows), here.push_back(ghost_of[column]);
    places_here(n / per_row, n % per_row) = is_own ? column - first : ghost_of[column];
  }
  Kokkos::deep_copy(places, places_here);

  const Kokkos::View<double*> x("x", rows + here.size()), y("y", rows), z("z", x.size());
  // [products]
  const auto halo = kohort::index_halo(comm, owners, there, here);
  const auto league = comm.open_league();
  Kokkos::parallel_for(
      "products", league.policy(), KOKKOS_LAMBDA(const kohort::League<>::Team& team) {
        const auto all = league(team);
        kohort::parallel_for(all, rows, [&](int i) { x(i) = first + i; });
        kohort::update_ghosts(all, halo, x);
        kohort::parallel_for(all, rows, [&](int i) {
          for (int k = 0; k < per_row; ++k) {
            y(i) += entry_of(first + i, k) * x(places(i, k));
            Kokkos::atomic_add(&z(places(i, k)), entry_of(first + i, k) * x(i));
          }
        });
        kohort::reduce_ghosts(all, halo, z, kohort::sum);
      });
  // [products]
  comm.fence();

  std::vector<double> whole_y(total), whole_z(total);
  for (int row = 0; row < total; ++row)
    for (int k = 0; k < per_row; ++k) {
      whole_y[row] += entry_of(row, k) * column_of(row, k, total);
      whole_z[column_of(row, k, total)] += entry_of(row, k) * row;
    }
  const auto found_y = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), y);
  const auto found_z = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), z);
  int wrong = 0;
  for (int i = 0; i < rows; ++i) wrong += found_y(i) == whole_y[first + i] && found_z(i) == whole_z[first + i] ? 0 : 1;
  fmt::print("rank {}: {} ghosts, {} wrong entries\n", comm.rank(), here.size(), wrong);
  return wrong == 0 ? 0 : 1;
}

int main() { return kohort::spawn(3, run); }
