// The fused layers, beside oneDNN's product on a prepacked weight with the MPI call before or after it.

#include "matrices.hpp"

namespace bench {
namespace {

using Floats = Matrix<float>;
using Packed = kohort::Prepacked<float, Kokkos::HostSpace>;

/// The product while `bytes` go round the ranks, with nothing waiting for either. What this leaves unhidden is the
/// processor's time in the network's code, which no layer can hide.
void multiply_beside_traffic(const Floats& x, const Packed& w, const Floats& y, std::size_t bytes, int rank,
                             int ranks) {
  using namespace kohort::detail;
  constexpr std::size_t each = 1 << 20;
  static std::vector<char> sent, received;
  sent.resize(bytes), received.resize(bytes);
  std::vector<MPI_Request> requests;
  for (std::size_t at = 0; at < bytes; at += each) {
    const auto count = static_cast<int>(std::min(each, bytes - at));
    MPI_Irecv(&received[at], count, MPI_CHAR, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests.emplace_back());
    MPI_Isend(&sent[at], count, MPI_CHAR, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests.emplace_back());
  }
  const auto poll = [&] {
    int done = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
  };
  const auto weight = weight_of(w);
  const kohort::gemm::Automatic product;
  const Multiplier<Input<float>, decltype(weight_of(w)), kohort::gemm::Automatic> multiply{
      {{}, true}, product, false, true, nullptr};
  multiply(input_of(x), weight, matrix_of(y), kohort::Progress::of(poll));
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
}

void linear_case(Setting& setting, const LayerShape& shape, bool overlap) {
  auto& comm = setting.comm;
  const std::size_t m = shape.m, k = shape.k, n = shape.n, ranks = comm.size();
  const Floats x = random_matrix(m, k, comm.rank()), plain = random_matrix(k, n, 100 + comm.rank());
  const Packed w = kohort::prepack(plain);
  const Floats everyone = random_matrix(m * ranks, k, 7), product("product", m, n);
  const OneDnnLayer own_rows = onednn_layer(m, plain), all_rows = onednn_layer(m * ranks, plain);
  // `input` is what each rank multiplies, and `floats` how many it sends.
  const auto compare = [&](const char* form, std::size_t rows, const Floats& input, std::size_t floats,
                           const auto& baseline, const auto& fused) {
    const Floats y("y", rows, n), expected("expected", rows, n), whole("whole", input.extent(0), n);
    const OneDnnLayer& alone = input.extent(0) == m ? own_rows : all_rows;
    std::vector<std::function<void()>> contestants{
        [&] { touch_input(x), baseline(expected), touch_output(expected); },
        [&] { touch_input(x), fused(y), touch_output(y); },
        [&] { touch_input(x), alone(input.data(), whole.data()), touch_output(y); },
        [&] { touch_input(x), kohort::linear(input, w, whole), touch_output(y); }};
    if (overlap)
      contestants.emplace_back([&] {
        touch_input(x), multiply_beside_traffic(input, w, whole, floats * sizeof(float), comm.rank(), comm.size()),
            touch_output(y);
      });
    const auto times = race(setting, contestants);
    setting.check(form, y, expected, 1e-4);
    setting.print("{:>20}{:>16}{:>10.0f}{:>10.0f}{:>10.0f}{:>10.0f}{:>10.2f}", fmt::format("{} x {} x {}", m, k, n),
                  form, times[2], times[0], times[3], times[1], times[0] / times[1]);
    // Each side's communication is what it takes beyond its own product.
    const auto hidden = [&](double time) { return 100 * (1 - (time - times[3]) / (times[0] - times[2])); };
    if (overlap) setting.print("{:>9.0f}%{:>9.0f}%", hidden(times[1]), hidden(times[4]));
    setting.print("\n");
  };
  compare(
      "all_reduce", m, x, 2 * m * n * (ranks - 1) / ranks,
      [&](const Floats& y) { own_rows(x.data(), y.data()), sum_by_mpi(y); },
      [&](const Floats& y) { kohort::linear_all_reduce(comm, x, w, y); });
  std::vector<int> counts(ranks);
  for (int rank = 0; rank < comm.size(); ++rank)
    counts[rank] = static_cast<int>(kohort::share_of(m, rank, comm.size()).count * n);
  compare(
      "reduce_scatter", counts[comm.rank()] / n, x, m * n * (ranks - 1) / ranks,
      [&](const Floats& y) {
        own_rows(x.data(), product.data());
        MPI_Reduce_scatter(product.data(), y.data(), counts.data(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      },
      [&](const Floats& y) { kohort::linear_reduce_scatter(comm, x, w, y); });
  compare(
      "all_gather", m * ranks, everyone, m * k * (ranks - 1),
      [&](const Floats& y) {
        const auto count = static_cast<int>(x.size());
        MPI_Allgather(x.data(), count, MPI_FLOAT, everyone.data(), count, MPI_FLOAT, MPI_COMM_WORLD);
        all_rows(everyone.data(), y.data());
      },
      [&](const Floats& y) { kohort::all_gather_linear(comm, x, w, y); });
}

/// With `Overlap`, also the share of MPI's time that Kohort hides, and the share that could be.
template <bool Overlap>
void linear_suite(Setting& setting) {
  setting.print("Linear layers in float, in us\n{:>20}{:>16}{:>10}{:>10}{:>10}{:>10}{:>10}{}\n", "M x K x N a rank",
                "form", "oneDNN", "and MPI", "linear", "fused", "speed-up", Overlap ? "    hidden   at most" : "");
  std::vector<LayerShape> own{{2048, 64, 2048}, {1, 2048, 4096}, {16, 2048, 4096}, {512, 2048, 4096}};
  if (Overlap) own = {own.back()};
  for (const LayerShape& shape : shapes_of(setting, own)) linear_case(setting, shape, Overlap);
}

/// The baseline's separate pass is the library's own vector code.
void norm_suite(Setting& setting) {
  using namespace kohort;
  const std::size_t rows = setting.numbers.empty() ? 512 : setting.numbers[0];
  const std::size_t width = setting.numbers.size() > 1 ? setting.numbers[1] : 4096;
  const Floats partial = random_matrix(rows, width, setting.comm.rank()), skipped = random_matrix(rows, width, 50);
  const Floats y("y", rows, width), out("out", rows, width), expected("expected", rows, width);
  const Kokkos::View<float*, Kokkos::HostSpace> gamma("gamma", width);
  fill_normal(gamma, 51);
  const auto pass = detail::epilogue_of(y, residual(skipped), rms_norm(gamma, 1e-6F, expected));
  const Floats unused("unused", rows, width);
  auto alone = pass;
  alone.norm.out = detail::rows_in(unused);
  const auto times = race(setting, {[&] {
                                      touch_input(partial);
                                      MPI_Allreduce(partial.data(), y.data(), static_cast<int>(y.size()), MPI_FLOAT,
                                                    MPI_SUM, MPI_COMM_WORLD);
                                      pass({}, detail::matrix_of(y).as_const(), 0, 0);
                                      touch_output(y), touch_output(expected);
                                    },
                                    [&] {
                                      touch_input(partial);
                                      all_reduce_add_norm(setting.comm, partial, skipped, gamma, 1e-6F, y, out);
                                      touch_output(y), touch_output(out);
                                    },
                                    [&] {
                                      touch_input(partial);
                                      alone({}, detail::matrix_of(partial).as_const(), 0, 0);
                                      touch_output(y), touch_output(unused);
                                    }});
  setting.check("add and norm", out, expected, 1e-5);
  setting.print(
      "add and norm of {} x {}: MPI, then a pass {:.0f} us; Kohort {:.0f} us; speed-up {:.2f}; with no sum at all "
      "{:.2f}\n",
      rows, width, times[0], times[1], times[0] / times[1], times[0] / times[2]);
}

const bool linear_suites_listed =
    (suites().insert({{"linear", linear_suite<false>}, {"overlap", linear_suite<true>}, {"norm", norm_suite}}), true);

}  // namespace
}  // namespace bench
