// A transformer's MLP block, norm(x + gelu(x W1 + b1) W2 + b2), on 1 to 4 ranks. Each rank holds some of the tokens,
// some columns of W1 and the same rows of W2. The result is compared with plain loops over the whole block.

#include <fmt/format.h>

#include <cmath>
#include <kohort/kohort.hpp>

using Matrix = Kokkos::View<float**, Kokkos::LayoutRight>;
using Vector = Kokkos::View<float*>;
constexpr int tokens = 37, model = 96, hidden = 250;
constexpr float epsilon = 1e-6F;

enum Part : std::uint8_t { input, first_weight, first_bias, second_weight, second_bias, norm_weight };

KOKKOS_FUNCTION float value(Part part, std::size_t i, std::size_t j) {
  const auto bits = static_cast<unsigned>((i * 1009 + j * 9176 + std::size_t{part} * 31337 + i * j) * 2654435761U);
  return static_cast<float>(bits >> 20) / 8192 - 0.25F;
}

// [gelu]
struct Gelu {
  KOKKOS_FUNCTION float operator()(float x) const { return x * (1 + ::erff(x * 0.70710678F)) / 2; }
};
// [gelu]

Matrix shard(Part part, kohort::Share rows, kohort::Share columns) {
  const Matrix matrix("shard", rows.count, columns.count);
  Kokkos::parallel_for(
      "fill", matrix.size(), KOKKOS_LAMBDA(std::size_t i) {
        matrix.data()[i] = value(part, rows.first + i / columns.count, columns.first + i % columns.count);
      });
  return matrix;
}

Vector shard(Part part, kohort::Share columns) { return Kokkos::subview(shard(part, {0, 1}, columns), 0, Kokkos::ALL); }

std::vector<double> on_one_rank(std::size_t token) {
  std::vector<double> y(model);
  for (int h = 0; h < hidden; ++h) {
    double sum = value(first_bias, 0, h);
    for (int j = 0; j < model; ++j) sum += double{value(input, token, j)} * value(first_weight, j, h);
    for (int j = 0; j < model; ++j) y[j] += double{Gelu{}(static_cast<float>(sum))} * value(second_weight, h, j);
  }
  double squares = 0;
  for (int j = 0; j < model; ++j) squares += std::pow(y[j] += value(second_bias, 0, j) + value(input, token, j), 2);
  for (int j = 0; j < model; ++j) y[j] *= value(norm_weight, 0, j) / std::sqrt(squares / model + epsilon);
  return y;
}

int run(kohort::Communicator<>& comm) {
  const kohort::Share all{0, model};
  const kohort::Share mine = kohort::share_of(tokens, comm.rank(), comm.size());
  const kohort::Share units = kohort::share_of(hidden, comm.rank(), comm.size());
  const Matrix x = shard(input, mine, all), w1 = shard(first_weight, all, units), w2 = shard(second_weight, units, all);
  const Vector b1 = shard(first_bias, units), b2 = shard(second_bias, all), gamma = shard(norm_weight, all);
  const Matrix h("h", tokens, units.count), y("y", mine.count, model), out("out", mine.count, model);

  // [block]
  kohort::Plan block(comm);
  kohort::all_gather_linear(block, x, kohort::prepack(w1), h, kohort::bias(b1), kohort::epilogue(Gelu{}));
  kohort::linear_reduce_scatter(block, h, kohort::prepack(w2), y, kohort::bias(b2), kohort::residual(x),
                                kohort::rms_norm(gamma, epsilon, out));
  block.run();  // as often as x has new tokens
  // [block]
  comm.fence();

  const auto found = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), out);
  double error = 0;
  for (std::size_t t = 0; t < mine.count; ++t) {
    const std::vector<double> expected = on_one_rank(mine.first + t);
    for (int j = 0; j < model; ++j) error = kohort::max(error, std::abs(found(t, j) - expected[j]));
  }
  error = kohort::all_reduce(comm, error, kohort::max);
  if (comm.rank() == 0) fmt::print("{} ranks: the largest error is {:.1e}\n", comm.size(), error);
  return error < 1e-5 ? 0 : 1;
}

int main() {
  for (int ranks = 1; ranks <= 4; ++ranks)
    if (const int status = kohort::spawn(ranks, run)) return status;
  return 0;
}
