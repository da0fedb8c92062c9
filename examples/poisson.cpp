// Solves -u'' = 6x on (0, 1), with u = 0 at both ends, by conjugate gradients over all MPI ranks. The answer is
// u = x - x^3, which central differences reproduce exactly.
//
// The solver is written twice around the same loops: as one persistent kernel that communicates from inside,
// and as separate kernels with MPI calls between them.
//
//   mpirun -np 2 poisson [--one-host] [--untimed] [ROWS_PER_RANK] [MAX_ITERATIONS]
//
// With --untimed it runs the persistent kernel alone, once.

#include <fmt/format.h>

#include <algorithm>
#include <boost/mpi/collectives/all_reduce.hpp>
#include <boost/mpi/environment.hpp>
#include <charconv>
#include <cmath>
#include <kohort/mpi.hpp>
#include <string>
#include <string_view>
#include <vector>

#if defined(_OPENMP) && !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
#define VECTOR_LOOP _Pragma("omp simd")
#else
#define VECTOR_LOOP
#endif

using Team = kohort::Port<>::Team;
using Vector = Kokkos::View<double*>;
constexpr bool on_gpu = !Kokkos::SpaceAccessibility<Kokkos::HostSpace, Vector::memory_space>::accessible;

/// One rank's rows. Each loop handles one block of them and returns its part of a dot product.
struct Rows {
  static constexpr int block = on_gpu ? 1 : 256;  // a GPU's neighbouring threads should take neighbouring rows
  static constexpr int lanes = on_gpu ? 1 : 8;    // independent partial sums, so that the dot products vectorise

  int count;
  int first;
  double spacing;
  Vector u{"u", static_cast<std::size_t>(count)};
  Vector residual{"residual", static_cast<std::size_t>(count)};
  Vector product{"product", static_cast<std::size_t>(count)};
  Vector direction{"direction", static_cast<std::size_t>(count) + 2};  // with a neighbour's value at each end

  [[nodiscard]] KOKKOS_FUNCTION int blocks() const { return (count + block - 1) / block; }
  [[nodiscard]] KOKKOS_FUNCTION double x(int i) const { return (first + i + 1) * spacing; }

  template <class Term>
  KOKKOS_FUNCTION double sum_over(int b, Term term) const {
    const int end = b * block + block < count ? b * block + block : count;
    double partial[lanes] = {};
    int i = b * block;
    for (; i + lanes <= end; i += lanes) {
      VECTOR_LOOP
      for (int lane = 0; lane < lanes; ++lane) partial[lane] += term(i + lane);
    }
    for (; i < end; ++i) partial[0] += term(i);
    double total = 0;
    for (const double part : partial) total += part;
    return total;
  }

  [[nodiscard]] KOKKOS_FUNCTION double start(int b) const {
    return sum_over(b, [&](int i) {
      u(i) = 0;
      direction(i + 1) = residual(i) = 6 * x(i) * spacing * spacing;
      return residual(i) * residual(i);
    });
  }
  [[nodiscard]] KOKKOS_FUNCTION double apply(int b) const {
    const double* p = direction.data() + 1;
    double* q = product.data();
    return sum_over(b, [=](int i) { return p[i] * (q[i] = 2 * p[i] - p[i - 1] - p[i + 1]); });
  }
  [[nodiscard]] KOKKOS_FUNCTION double descend(int b, double alpha) const {
    const double* q = product.data();
    double* r = residual.data();
    return sum_over(b, [=](int i) {
      r[i] -= alpha * q[i];
      return r[i] * r[i];
    });
  }
  KOKKOS_FUNCTION void turn(int b, double alpha, double beta) const {
    const int end = b * block + block < count ? b * block + block : count;
    const double* r = residual.data();
    double* p = direction.data() + 1;
    double* solution = u.data();
    VECTOR_LOOP
    for (int i = b * block; i < end; ++i) {
      solution[i] += alpha * p[i];
      p[i] = r[i] + beta * p[i];
    }
  }
};

constexpr double tolerance = 1e-20;  // on the squared residual, relative to the first

/// Returns the number of iterations.
int solve_fused(kohort::Communicator<>& comm, const kohort::Port<>& port, const Rows& rows, int limit) {
  const int left = comm.rank() > 0 ? comm.rank() - 1 : kohort::no_rank;
  const int right = comm.rank() + 1 < comm.size() ? comm.rank() + 1 : kohort::no_rank;
  const Kokkos::View<int> iterations("iterations");

  Kokkos::parallel_for(
      "fused CG", port.policy(), KOKKOS_LAMBDA(const Team& team) {
        const auto blocks = Kokkos::TeamThreadRange(team, rows.blocks());
        const auto dot = [&](auto loop) {
          double mine = 0;
          Kokkos::parallel_reduce(blocks, [&](int b, double& sum) { sum += loop(b); }, mine);
          return kohort::all_reduce(port(team), mine, kohort::sum);
        };
        const auto entry = [&](int i) { return Kokkos::subview(rows.direction, i); };
        const auto left_halo = entry(0), first = entry(1), last = entry(rows.count), right_halo = entry(rows.count + 1);

        double norm = dot([&](int b) { return rows.start(b); });
        const double target = tolerance * norm;
        int k = 0;
        for (; k < limit && norm > target && port(team).status(); ++k) {
          kohort::batch(port(team), kohort::send_to(left, first), kohort::send_to(right, last),
                        kohort::recv_from(left, left_halo), kohort::recv_from(right, right_halo));
          const double alpha = norm / dot([&](int b) { return rows.apply(b); });
          const double next = dot([&](int b) { return rows.descend(b, alpha); });
          Kokkos::parallel_for(blocks, [&](int b) { rows.turn(b, alpha, next / norm); });
          norm = next;
        }
        Kokkos::single(Kokkos::PerTeam(team), [&] { iterations() = k; });
      });
  comm.fence();

  int result = 0;
  Kokkos::deep_copy(result, iterations);
  return result;
}

/// `p` has a neighbour's value at each end of its `count`.
void exchange_halo(const boost::mpi::communicator& world, int left, int right, double* p, int count) {
  MPI_Request halo[4];
  MPI_Irecv(p, 1, MPI_DOUBLE, left, 0, world, &halo[0]);
  MPI_Irecv(p + count + 1, 1, MPI_DOUBLE, right, 0, world, &halo[1]);
  MPI_Isend(p + 1, 1, MPI_DOUBLE, left, 0, world, &halo[2]);
  MPI_Isend(p + count, 1, MPI_DOUBLE, right, 0, world, &halo[3]);
  MPI_Waitall(4, halo, MPI_STATUSES_IGNORE);
}

/// The same through the host, since not every MPI takes a GPU's pointers.
void exchange_staged_halo(const boost::mpi::communicator& world, int left, int right, const Rows& rows) {
  const auto entry = [&](int i) { return Kokkos::subview(rows.direction, i); };
  double ends[4] = {};
  Kokkos::deep_copy(ends[1], entry(1));
  Kokkos::deep_copy(ends[2], entry(rows.count));
  exchange_halo(world, left, right, ends, 2);
  Kokkos::deep_copy(entry(0), ends[0]);
  Kokkos::deep_copy(entry(rows.count + 1), ends[3]);
}

int solve_split(const boost::mpi::communicator& world, const Rows& rows, int limit) {
  const int left = world.rank() > 0 ? world.rank() - 1 : MPI_PROC_NULL;
  const int right = world.rank() + 1 < world.size() ? world.rank() + 1 : MPI_PROC_NULL;
  const Kokkos::RangePolicy<> blocks(0, rows.blocks());
  const auto total = [&](double mine) { return boost::mpi::all_reduce(world, mine, std::plus<double>()); };

  double mine = 0;
  Kokkos::parallel_reduce("start", blocks, KOKKOS_LAMBDA(int b, double& sum) { sum += rows.start(b); }, mine);
  double norm = total(mine);
  const double target = tolerance * norm;
  int k = 0;
  for (; k < limit && norm > target; ++k) {
    if (on_gpu) exchange_staged_halo(world, left, right, rows);
    else exchange_halo(world, left, right, rows.direction.data(), rows.count);

    Kokkos::parallel_reduce("apply", blocks, KOKKOS_LAMBDA(int b, double& sum) { sum += rows.apply(b); }, mine);
    const double alpha = norm / total(mine);
    Kokkos::parallel_reduce(
        "descend", blocks, KOKKOS_LAMBDA(int b, double& sum) { sum += rows.descend(b, alpha); }, mine);
    const double next = total(mine);
    const double beta = next / norm;
    Kokkos::parallel_for("turn", blocks, KOKKOS_LAMBDA(int b) { rows.turn(b, alpha, beta); });
    Kokkos::fence();
    norm = next;
  }
  return k;
}

double largest_error(kohort::Communicator<>& comm, const Rows& rows) {
  const auto u = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), rows.u);
  double error = 0;
  for (int i = 0; i < rows.count; ++i)
    error = kohort::max(error, std::abs(u(i) - (rows.x(i) - std::pow(rows.x(i), 3))));
  return kohort::all_reduce(comm, error, kohort::max);
}

constexpr double allowed_error = 1e-7;

int solve_once(kohort::Communicator<>& comm, const kohort::Port<>& port, const Rows& rows, int limit) {
  const int iterations = solve_fused(comm, port, rows, limit);
  const double error = largest_error(comm, rows);
  const bool right = iterations == limit || error < allowed_error;
  if (comm.rank() == 0)
    fmt::print("  one {} kernel, Kohort inside: {} iterations, largest error {:.1e}; {}\n",
               Vector::execution_space::name(), iterations, error,
               !right               ? "WRONG ANSWER"
               : iterations < limit ? "it matches the known solution"
                                    : "stopped early");
  return right ? 0 : 1;
}

int compare(const boost::mpi::communicator& world, kohort::Communicator<>& comm, const kohort::Port<>& port,
            const Rows& rows, int limit) {
  struct Solver {
    const char* name;
    std::vector<double> microseconds{};
    int iterations = 0;
    double error = 0;
  } solvers[] = {{"one kernel, Kohort inside"}, {"three kernels, MPI between"}};

  // The two take turns, and the slowest rank's time counts.
  double spent = 0;
  for (int repeat = 0; repeat < 15 && (repeat < 3 || spent < 3); ++repeat) {
    for (Solver& solver : solvers) {
      world.barrier();
      const double began = MPI_Wtime();
      solver.iterations = &solver == solvers ? solve_fused(comm, port, rows, limit) : solve_split(world, rows, limit);
      const double seconds = kohort::all_reduce(comm, MPI_Wtime() - began, kohort::max);
      spent += seconds;
      solver.microseconds.push_back(1e6 * seconds / solver.iterations);
      solver.error = largest_error(comm, rows);
    }
  }

  const bool converged = solvers[0].iterations < limit;
  const bool right = converged ? solvers[0].error < allowed_error && solvers[1].error < allowed_error
                               : std::abs(solvers[0].error - solvers[1].error) < allowed_error;
  if (comm.rank() == 0) {
    double medians[2];
    for (Solver& solver : solvers) {
      std::sort(solver.microseconds.begin(), solver.microseconds.end());
      medians[&solver - solvers] = solver.microseconds[solver.microseconds.size() / 2];
      fmt::print("  {:<28}{:9.2f} us an iteration, {} iterations, largest error {:.1e}\n", solver.name,
                 medians[&solver - solvers], solver.iterations, solver.error);
    }
    fmt::print("  speed-up {:.2f}; {}\n", medians[1] / medians[0],
               !right      ? "WRONG ANSWER"
               : converged ? "both match the known solution"
                           : "stopped early, with the same error");
  }
  return right ? 0 : 1;
}

int main(int argc, char** argv) {
  const auto given = [&](std::string_view flag) { return std::find(argv + 1, argv + argc, flag) != argv + argc; };
  // Across hosts a thread carries the kernel's messages. On one host, thread support would only slow MPI down.
  const boost::mpi::environment mpi(
      argc, argv, given("--one-host") ? boost::mpi::threading::single : boost::mpi::threading::multiple);
  const Kokkos::ScopeGuard kokkos(argc, argv);
  int numbers[] = {1024, 1000000};
  for (int i = 1, read = 0; i < argc; ++i) {
    const std::string text = argv[i];
    if (text == "--one-host" || text == "--untimed") continue;
    const char* end = text.data() + text.size();
    if (read > 1 || std::from_chars(text.data(), end, numbers[read]).ptr != end || text.empty() ||
        numbers[read++] < 1) {
      fmt::print(stderr, "usage: poisson [--one-host] [--untimed] [ROWS_PER_RANK] [MAX_ITERATIONS], both positive\n");
      return 2;
    }
  }
  const auto [count, limit] = numbers;

  const boost::mpi::communicator world;
  auto comm = kohort::mpi::connect(world);
  const auto port = comm.open_port({.teams = 1});
  const Rows rows{.count = count, .first = count * comm.rank(), .spacing = 1.0 / (count * comm.size() + 1)};
  if (comm.rank() == 0)
    fmt::print("Conjugate gradients for a Poisson problem: {} ranks, {} rows each\n", comm.size(), count);
  return given("--untimed") ? solve_once(comm, port, rows, limit) : compare(world, comm, port, rows, limit);
}
