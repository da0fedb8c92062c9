#pragma once

// Matrices whose entries name their rank and their place.

#include "ranks.hpp"

namespace test {

inline int label(int rank, int i, int j, int k = 0) { return 1000000 * (rank + 1) + 10000 * i + 100 * j + k; }

template <class Layout>
auto labelled(int rank, int rows, int columns) {
  const Kokkos::View<int**, Layout, Kokkos::HostSpace> matrix("matrix", rows, columns);
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < columns; ++j) matrix(i, j) = label(rank, i, j);
  return to_device(matrix);
}

/// Counts the entries that differ from `expected(i, j)`.
template <class Matrix, class Expected>
int differences(const Matrix& found, Expected expected) {
  const Kokkos::View<int**, Kokkos::LayoutRight> dense("dense", found.extent(0), found.extent(1));
  Kokkos::deep_copy(dense, found);
  const auto matrix = to_host(dense);
  int wrong = 0;
  for (int i = 0; i < matrix.extent_int(0); ++i)
    for (int j = 0; j < matrix.extent_int(1); ++j) wrong += matrix(i, j) != expected(i, j) ? 1 : 0;
  return wrong;
}

}  // namespace test
