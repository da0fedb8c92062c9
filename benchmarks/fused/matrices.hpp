#pragma once

#include "../race.hpp"
#include "onednn.hpp"

namespace bench {

template <class T>
using Matrix = Kokkos::View<T**, Kokkos::LayoutRight, Kokkos::HostSpace>;

struct LayerShape {
  std::size_t m, k, n;
};

inline std::vector<LayerShape> shapes_of(const Setting& setting, std::vector<LayerShape> own) {
  if (setting.numbers.empty()) return own;
  if (setting.numbers.size() != 3) throw std::invalid_argument("a shape is three numbers: M K N");
  return {{setting.numbers[0], setting.numbers[1], setting.numbers[2]}};
}

/// Integers take seven bits, which oneDNN multiplies exactly on any processor.
template <class T = float>
Matrix<T> random_matrix(std::size_t rows, std::size_t columns, int seed) {
  const Matrix<T> matrix("matrix", rows, columns);
  std::minstd_rand random(seed + 1);
  if constexpr (std::integral<T>)
    std::generate_n(matrix.data(), matrix.size(),
                    [&] { return static_cast<T>(static_cast<int>(random() % 127) - 63); });
  else fill_normal(matrix, seed);
  return matrix;
}

inline OneDnnLayer onednn_layer(std::size_t rows, const Matrix<float>& w) {
  return OneDnnLayer::of(rows, kohort::detail::matrix_of(w)).value();
}

inline void sum_by_mpi(const Matrix<float>& data) {
  MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

}  // namespace bench
