// A small mixture-of-experts layer on three ranks. Each token goes to the two experts that its gate scores highest.

#include <fmt/format.h>

#include <cmath>
#include <kohort/kohort.hpp>

using Matrix = Kokkos::View<float**>;
constexpr int rank_count = 3, experts = 8, top_k = 2, token_count = 20, width = 16, inner = 24;
constexpr int capacity = rank_count * token_count * top_k;  // enough if every token came here

KOKKOS_FUNCTION float token_value(int rank, int t, int j) {
  return ::sinf(static_cast<float>(rank * 977 + t * t + 3 * j));
}
KOKKOS_FUNCTION float gate_weight(int j, int expert) { return ::cosf(static_cast<float>(j * (expert + 1))); }

// [silu]
struct GatedSilu {
  KOKKOS_FUNCTION float operator()(float gate, float up) const { return gate / (1 + ::expf(-gate)) * up; }
};
// [silu]

/// An expert has two weights. The first has a gate's column before each of its `inner` others.
KOKKOS_FUNCTION float expert_weight(std::size_t expert, int which, int k, int j) {
  return ::sinf(static_cast<float>(static_cast<int>(expert) * 31 + which * 7 + k * j)) / 4;
}

Kokkos::View<float***> weights_of(kohort::Share local, int which, int rows, int columns) {
  const Kokkos::View<float***> all("weights", local.count, rows, columns);
  Kokkos::parallel_for(
      "fill", local.count, KOKKOS_LAMBDA(std::size_t e) {
        for (int k = 0; k < rows; ++k)
          for (int j = 0; j < columns; ++j) all(e, k, j) = expert_weight(local.first + e, which, k, j);
      });
  return all;
}

/// Output j of an expert, by plain loops.
KOKKOS_FUNCTION float expert_output(std::size_t expert, const Matrix& rows, std::size_t row, int j) {
  float sum = 0;
  for (int h = 0; h < inner; ++h) {
    float pair[2] = {};
    for (int k = 0; k < 2 * width; ++k)
      pair[k % 2] += rows(row, k / 2) * expert_weight(expert, 0, k / 2, 2 * h + k % 2);
    sum += GatedSilu{}(pair[0], pair[1]) * expert_weight(expert, 1, h, j);
  }
  return sum;
}

int run(kohort::Communicator<>& comm) {
  const Matrix tokens("tokens", token_count, width), weights("weights", token_count, top_k),
      out("out", token_count, width);
  const Matrix received("received", capacity, width), hidden("hidden", capacity, inner),
      results("results", capacity, width);
  const Kokkos::View<int**> chosen("chosen", token_count, top_k);
  const int rank = comm.rank();
  Kokkos::parallel_for(
      "gate", token_count, KOKKOS_LAMBDA(int t) {
        float best[top_k] = {-1e30F, -1e30F};
        for (int j = 0; j < width; ++j) tokens(t, j) = token_value(rank, t, j);
        for (int expert = 0; expert < experts; ++expert) {
          float score = 0;
          for (int j = 0; j < width; ++j) score += tokens(t, j) * gate_weight(j, expert);
          if (score > best[0]) best[1] = best[0], chosen(t, 1) = chosen(t, 0), best[0] = score, chosen(t, 0) = expert;
          else if (score > best[1]) best[1] = score, chosen(t, 1) = expert;
        }
        weights(t, 0) = 1 / (1 + ::expf(best[1] - best[0]));
        weights(t, 1) = 1 - weights(t, 0);
      });

  const kohort::Share local = kohort::share_of(experts, rank, rank_count);
  const auto up = weights_of(local, 0, width, 2 * inner), down = weights_of(local, 1, inner, width);

  // [experts]
  const kohort::Routing routing(comm,
                                {.experts = experts, .top_k = top_k, .tokens = token_count, .capacity = capacity});
  kohort::dispatch(comm, routing, tokens, chosen, received);
  kohort::grouped_linear(comm.space(), routing.starts(), received, up, hidden, kohort::epilogue(GatedSilu{}));
  kohort::grouped_linear(comm.space(), routing.starts(), hidden, down, results);
  kohort::combine(comm, routing, results, weights, out);
  // [experts]

  int wrong = 0;
  Kokkos::parallel_reduce(
      "the same with no communication", token_count * width,
      KOKKOS_LAMBDA(int i, int& count) {
        const int t = i / width, j = i % width;
        float expected = 0;
        for (int k = 0; k < top_k; ++k) expected += weights(t, k) * expert_output(chosen(t, k), tokens, t, j);
        count += ::fabsf(out(t, j) - expected) < 1e-5F ? 0 : 1;
      },
      wrong);
  comm.fence();
  fmt::print("rank {} has {} experts, and {} wrong outputs\n", rank, local.count, wrong);
  return wrong;
}

int main() { return kohort::spawn(rank_count, run); }
