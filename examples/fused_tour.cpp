// The layers' other forms, tiles and quantized tensors on two ranks, each with its result.

#include <kohort/kohort.hpp>

#include "expect.hpp"

using Comm = kohort::Communicator<>;
template <class T = float>
using Matrix = Kokkos::View<T**, Kokkos::LayoutRight>;

template <class T = float>
Matrix<T> filled(std::size_t rows, std::size_t columns, std::type_identity_t<T> value) {
  const Matrix<T> matrix("matrix", rows, columns);
  Kokkos::deep_copy(matrix, value);
  return matrix;
}

template <class T>
bool is_all(const Matrix<T>& matrix, std::type_identity_t<T> value) {
  const auto copy = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), matrix);
  return std::all_of(copy.data(), copy.data() + copy.size(), [&](T element) { return element == value; });
}

/// Stands for a library of the program's, which takes only products of one row.
struct RowProduct : kohort::gemm::Portable {
  using In = kohort::MatrixRef<const float>;

  KOKKOS_FUNCTION static bool multiply(In x, In w, kohort::MatrixRef<float> out, bool add) {
    if (x.rows != 1) return false;
    for (std::size_t j = 0; j < w.columns; ++j) {
      if (!add) out(0, j) = 0;
      for (std::size_t k = 0; k < w.rows; ++k) out(0, j) += x(0, k) * w(k, j);
    }
    return true;
  }
};

/// The whole layer is M x K by K x N, and each rank has half of some of those.
void layers(Comm& comm) {
  constexpr int m = 4, k = 8, n = 6;
  const Matrix<> w = filled(k, n, 1), my_rows = filled(m / 2, k, 1), my_depth = filled(m, k / 2, 1);
  const Matrix<> y_columns("y_columns", m, n / 2), y_rows("y_rows", m / 2, n), y("y", m, n), x("x", m, k);
  kohort::linear_all_to_all(comm, my_rows, w, y_columns);
  expect(is_all(y_columns, k));
  kohort::all_to_all_linear(comm, my_depth, w, y_rows);
  expect(is_all(y_rows, k));
  kohort::all_gather_linear(comm, my_rows, w, y, kohort::keep_gathered(x));
  expect(is_all(y, k) && is_all(x, 1));

  const Matrix<> y_row("y_row", 1, n);
  kohort::linear(filled(1, k, 2), w, y_row, RowProduct{});
  expect(is_all(y_row, 2 * k));

  Comm alone = comm.split(comm.rank());  // the other axis of a 2 x 1 grid
  kohort::all_gather_linear_reduce_scatter(alone, comm, x, w, y_rows);
  expect(is_all(y_rows, 2 * k));

  const auto four_bits = filled<kohort::Int4Pair>(k / 2, n, {5, 5});
  const Matrix<std::int8_t> codes("codes", m, n);
  const Kokkos::View<float*> scales("scales", m);
  kohort::linear(x, kohort::dequantized(four_bits, 0.5F, kohort::zero_point(1.0F)), y,
                 kohort::quantize_into(codes, scales));
  expect(is_all(y, k * (5 - 1) * 0.5F) && is_all(codes, 127));
}

void tiles(Comm& comm) {
  const kohort::Tiling<float> tiling{.rows = 64, .columns = 32};
  const auto produce = [](const kohort::Tile<float>& tile) {
    for (std::size_t i = 0; i < tile.rows; ++i)
      for (std::size_t j = 0; j < tile.columns; ++j) tile(i, j) = static_cast<float>(tile.row + i);
  };
  float corner = 0;
  const auto consume = [&](const kohort::Tile<const float>& tile) { corner = tile(tile.rows - 1, 0); };
  kohort::tiled_all_reduce(comm, tiling, produce, consume, kohort::sum);
  expect(corner == 2 * 63);
  kohort::tiled_reduce_scatter(comm, tiling, produce, consume, kohort::sum);
  expect(corner == (comm.rank() == 0 ? 2 * 31 : 2 * 63));

  const Kokkos::View<float**, Kokkos::HostSpace> whole("whole", 64, 32);
  kohort::tiled_all_gather(comm, tiling, produce, whole);
  expect(whole(63, 0) == 63);
}

/// Keeps the upper half of each float's bits.
struct Truncating {
  static constexpr std::size_t block = 32, bytes = 64;

  KOKKOS_FUNCTION static void encode(const float* in, std::byte* wire) {
    for (std::size_t i = 0; i < block; ++i) memcpy(wire + 2 * i, reinterpret_cast<const std::byte*>(in + i) + 2, 2);
  }
  KOKKOS_FUNCTION static void decode(const std::byte* wire, float* out) {
    memset(out, 0, block * sizeof(float));
    for (std::size_t i = 0; i < block; ++i) memcpy(reinterpret_cast<std::byte*>(out + i) + 2, wire + 2 * i, 2);
  }
};

void quantized(Comm& comm) {
  const Matrix<> x = filled(2, 128, 254), scales("scales", 2, 1), back("back", 2, 128), my_row("my_row", 1, 128);
  const Matrix<std::int8_t> codes("codes", 2, 128);
  kohort::quantize(x, codes, scales);
  kohort::dequantize(codes, scales, back);
  expect(is_all(codes, 127) && is_all(scales, 2) && is_all(back, 254));
  kohort::quantized_reduce_scatter(comm, codes, scales, my_row);
  expect(is_all(my_row, 2 * 254));

  kohort::all_reduce(comm, x, kohort::compressed(kohort::sum, Truncating{}));
  expect(is_all(x, 2 * 254));
  kohort::all_reduce(comm, x, kohort::compressed<kohort::Half>(kohort::sum).between_hosts());
  expect(is_all(x, 4 * 254));
  expect(static_cast<float>(kohort::Float8E4M3::saturating(1000.0F)) == 448);
}

int main() {
  return kohort::spawn(2, [](Comm& comm) {
    for (const auto stop : {layers, tiles, quantized}) stop(comm);
  });
}
