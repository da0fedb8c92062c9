#pragma once

// Seeded matrices that any rank can make for any other, and their comparison with a reference in double.

#include <cmath>
#include <random>

#include "../harness/ranks.hpp"

namespace test {

template <class T>
using Grid = Kokkos::View<T**, Kokkos::LayoutRight>;
template <class T>
using Line = Kokkos::View<T*>;

template <class T>
T drawn(std::minstd_rand& random) {
  if constexpr (std::integral<T>) return static_cast<T>(random() >> 8);
  else return T(static_cast<float>(random() % 2001) / 1000 - 1);
}

template <class T>
Grid<T> random_grid(std::size_t rows, std::size_t columns, unsigned seed) {
  const Grid<T> grid("grid", rows, columns);
  std::minstd_rand random(seed * 7919 + 1);
  for (std::size_t i = 0; i < grid.size(); ++i) grid.data()[i] = drawn<T>(random);
  return grid;
}

template <class T>
Line<T> random_line(std::size_t n, unsigned seed) {
  const Line<T> line("line", n);
  std::minstd_rand random(seed * 104729 + 1);
  for (std::size_t i = 0; i < n; ++i) line(i) = drawn<T>(random);
  return line;
}

template <class T>
double wide(T value) {
  if constexpr (std::is_arithmetic_v<T>) return static_cast<double>(value);
  else return static_cast<float>(value);
}

/// Elements that are further from `expected(i, j)` than `absolute`, and `relative` of that value.
template <class V, class Expected>
std::size_t count_wrong(const V& found, const Expected& expected, double absolute, double relative = 0) {
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < found.extent(0); ++i)
    for (std::size_t j = 0; j < found.extent(1); ++j) {
      const double value = expected(i, j);
      wrong += std::abs(wide(found(i, j)) - value) <= absolute + relative * std::abs(value) ? 0 : 1;
    }
  return wrong;
}

/// Runs `body(caller, crew rank, crew size)` from the host, or from a team of up to two threads.
template <class Body>
void from(bool kernel, Comm& comm, const Body& body) {
  if (!kernel) return body(comm, 0, 1);
  const auto port = comm.open_port({.teams = 1, .team_size = std::min(2, comm.space().concurrency())});
  in_kernel(port, [&](const Team& team) {
    auto caller = port(team);
    body(caller, team.team_rank(), team.team_size());
  });
  comm.close_port(port);
}

}  // namespace test
