#pragma once

// Conjugate gradients for a 27-point operator on a periodic grid, as one persistent kernel of all a rank's teams.

#include <kohort/collectives.hpp>

using Field = Kokkos::View<double***, Kokkos::LayoutRight>;
constexpr bool on_gpu = !Kokkos::SpaceAccessibility<Kokkos::HostSpace, Field::memory_space>::accessible;

/// One rank's n x n x n cells, inside a layer of ghosts. Blocks lie in a row along the first axis.
struct Block {
  static constexpr double diagonal = 26.1;  // each of the 26 neighbours has the weight -1
  int n, rank, ranks;
  Field u = field("u"), b = field("b"), r = field("r"), p = field("p"), q = field("q");

  [[nodiscard]] Field field(const std::string& name) const { return Field(name, n + 2, n + 2, n + 2); }

  // A task is a line of cells for a CPU's thread, and one cell for a GPU's. `term` gets each cell's offset.
  [[nodiscard]] KOKKOS_FUNCTION int tasks() const { return on_gpu ? n * n * n : n * n; }
  template <class Term>
  KOKKOS_FUNCTION double sum_over(int task, const Term& term) const {
    const int line = on_gpu ? task / n : task;
    const int first = ((line / n + 1) * (n + 2) + line % n + 1) * (n + 2) + 1;
    if (on_gpu) return term(first + task % n);
    double sum = 0;
#if defined(_OPENMP) && !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
#pragma omp simd reduction(+ : sum)
#endif
    for (int c = first; c < first + n; ++c) sum += term(c);
    return sum;
  }

  [[nodiscard]] KOKKOS_FUNCTION double start(int task) const {
    double *us = u.data(), *bs = b.data(), *rs = r.data(), *ps = p.data();
    return sum_over(task, [=](int c) { return us[c] = 0, rs[c] = ps[c] = bs[c], bs[c] * bs[c]; });
  }
  [[nodiscard]] KOKKOS_FUNCTION double apply(int task) const {
    double *ps = p.data(), *qs = q.data();
    const int row = n + 2, plane = row * row;
    const auto three = [=](int c) { return ps[c - 1] + ps[c] + ps[c + 1]; };
    const auto nine = [=](int c) { return three(c - row) + three(c) + three(c + row); };
    return sum_over(task, [=](int c) {
      return ps[c] * (qs[c] = (diagonal + 1) * ps[c] - (nine(c - plane) + nine(c) + nine(c + plane)));
    });
  }
  [[nodiscard]] KOKKOS_FUNCTION double descend(int task, double alpha) const {
    double *rs = r.data(), *qs = q.data();
    return sum_over(task, [=](int c) { return rs[c] -= alpha * qs[c], rs[c] * rs[c]; });
  }
  KOKKOS_FUNCTION void turn(int task, double alpha, double beta) const {
    double *us = u.data(), *rs = r.data(), *ps = p.data();
    sum_over(task, [=](int c) { return us[c] += alpha * ps[c], ps[c] = rs[c] + beta * ps[c], 0.0; });
  }

  /// The known solution, at a cell or a ghost. The right-hand side is made from it with no halo.
  [[nodiscard]] KOKKOS_FUNCTION double known(int i, int j, int k) const {
    const int x = (rank * n + i + ranks * n - 1) % (ranks * n), y = (j + n - 1) % n, z = (k + n - 1) % n;
    return (x * 7 + y * (x + 3) + z * (y + 5)) % 17 - 8;
  }
  KOKKOS_FUNCTION void pose(int i, int j, int k) const {
    b(i, j, k) = (diagonal + 1) * known(i, j, k);
    for (int d = 0; d < 27; ++d) b(i, j, k) -= known(i + d / 9 - 1, j + d / 3 % 3 - 1, k + d % 3 - 1);
  }
};

constexpr double tolerance = 1e-22;  // on the squared residual, relative to the first
constexpr int most_iterations = 1000;

inline void solve(const kohort::League<>& league, const kohort::GridHalo<3>& halo, const Block& block,
                  const Kokkos::View<int>& iterations) {
  // [solver]
  Kokkos::parallel_for(
      "cg", league.policy(), KOKKOS_LAMBDA(const kohort::League<>::Team& team) {
        const auto all = league(team);  // all of this rank's teams, acting as the rank
        const int n = block.tasks();
        double norm = 0, curvature = 0, next = 0;
        kohort::parallel_reduce(all, n, [&](int i, double& sum) { sum += block.start(i); }, norm);
        int k = 0;
        for (const double target = tolerance * norm; norm > target && k < most_iterations; norm = next, ++k) {
          if (!kohort::update_ghosts(all, halo, block.p)) break;
          kohort::parallel_reduce(all, n, [&](int i, double& sum) { sum += block.apply(i); }, curvature);
          const double alpha = norm / curvature;
          kohort::parallel_reduce(all, n, [&](int i, double& sum) { sum += block.descend(i, alpha); }, next);
          kohort::parallel_for(all, n, [&](int i) { block.turn(i, alpha, next / norm); });
        }
        kohort::parallel_for(all, 1, [&](int) { iterations() = k; });
      });
  // [solver]
}

inline Block pose_problem(int n, int rank, int ranks) {
  const Block block{n, rank, ranks};
  Kokkos::parallel_for(
      "pose", n * n * n, KOKKOS_LAMBDA(int c) { block.pose(c / n / n + 1, c / n % n + 1, c % n + 1); });
  return block;
}

inline double largest_error(kohort::Communicator<>& comm, const Block& block) {
  const auto u = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), block.u);
  double error = 0;
  for (int i = 1; i <= block.n; ++i)
    for (int j = 1; j <= block.n; ++j)
      for (int k = 1; k <= block.n; ++k) error = kohort::max(error, std::abs(u(i, j, k) - block.known(i, j, k)));
  return kohort::all_reduce(comm, error, kohort::max);
}
