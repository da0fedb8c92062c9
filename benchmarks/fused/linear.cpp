#include "../race.hpp"

namespace bench {
namespace {

using Floats = Kokkos::View<float**, Kokkos::LayoutRight, Kokkos::HostSpace>;
using Bytes = Kokkos::View<std::int8_t**, Kokkos::LayoutRight, Kokkos::HostSpace>;

struct LayerShape {
  std::size_t m, k, n;
};

std::vector<LayerShape> shapes_of(const Setting& setting, std::vector<LayerShape> own) {
  if (setting.numbers.empty()) return own;
  if (setting.numbers.size() != 3) throw std::invalid_argument("a shape is three numbers: M K N");
  return {{setting.numbers[0], setting.numbers[1], setting.numbers[2]}};
}

Floats random_floats(std::size_t rows, std::size_t columns, int seed) {
  const Floats matrix("floats", rows, columns);
  fill_normal(matrix, seed);
  return matrix;
}

Bytes random_bytes(std::size_t rows, std::size_t columns, int seed) {
  const Bytes matrix("bytes", rows, columns);
  std::minstd_rand random(seed + 1);
  for (std::size_t i = 0; i < matrix.size(); ++i) matrix.data()[i] = static_cast<std::int8_t>(random() >> 8);
  return matrix;
}

template <class T, class Out>
void multiply_portably(const T& x, const T& w, const Out& y) {
  using namespace kohort::detail;
  using Kernel = PortableProduct<ElementOf<T>, Weight<ElementOf<T>>, ElementOf<Out>>;
  static std::vector<float> workspace(Kernel::workspace_floats);
  const std::size_t step = std::same_as<ElementOf<T>, float> ? x.extent(1) : Kernel::exact_depth;
  for (std::size_t k = 0; k < x.extent(1); k += step)
    Kernel{matrix_of(x).as_const(), weight_of(w), matrix_of(y), {k, std::min(step, x.extent(1) - k)}, k > 0,
           workspace.data()}(ThreadGroup());
}

/// False if there is no library for it.
template <class T, class Out>
bool multiply_by_library(const T& x, const T& w, const Out& y) {
  using kohort::detail::matrix_of;
  return kohort::gemm::Automatic::multiply(matrix_of(x).as_const(), matrix_of(w).as_const(), matrix_of(y), false);
}

/// The baseline's product: what the fused calls use, on the whole matrix.
void multiply_whole(const Floats& x, const Floats& w, const Floats& y) {
  if (!multiply_by_library(x, w, y)) multiply_portably(x, w, y);
}

void sum_by_mpi(const Floats& data) {
  MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void linear_case(Setting& setting, const LayerShape& shape) {
  auto& comm = setting.comm;
  const auto [m, k, n] = shape;
  const std::size_t ranks = comm.size();
  const Floats x = random_floats(m, k, comm.rank()), w = random_floats(k, n, 100 + comm.rank());
  const Floats everyone("everyone", m * ranks, k), product("product", m, n);
  // The baseline's communication time is what it takes beyond its product alone.
  const auto compare = [&](const char* form, std::size_t rows, const auto& alone, const auto& baseline,
                           const auto& fused) {
    const Floats y("y", rows, shape.n), expected("expected", rows, shape.n);
    const auto times = race(setting, {[&] { touch_input(x), alone(expected), touch_output(expected); },
                                      [&] { touch_input(x), baseline(expected), touch_output(expected); },
                                      [&] { touch_input(x), fused(y), touch_output(y); }});
    setting.check(form, y, expected, 1e-4);
    setting.print("{:>20}{:>16}{:>12.0f}{:>12.0f}{:>12.0f}{:>10.2f}{:>9.0f}%\n",
                  fmt::format("{} x {} x {}", shape.m, shape.k, shape.n), form, times[0], times[1], times[2],
                  times[1] / times[2], 100 * (times[1] - times[2]) / (times[1] - times[0]));
  };
  compare(
      "all_reduce", m, [&](const Floats& y) { multiply_whole(x, w, y); },
      [&](const Floats& y) { multiply_whole(x, w, y), sum_by_mpi(y); },
      [&](const Floats& y) { kohort::linear_all_reduce(comm, x, w, y); });
  std::vector<int> counts(ranks);
  for (int rank = 0; rank < comm.size(); ++rank)
    counts[rank] = static_cast<int>(kohort::share_of(m, rank, comm.size()).count * n);
  compare(
      "reduce_scatter", counts[comm.rank()] / n, [&](const Floats&) { multiply_whole(x, w, product); },
      [&](const Floats& y) {
        multiply_whole(x, w, product);
        MPI_Reduce_scatter(product.data(), y.data(), counts.data(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      },
      [&](const Floats& y) { kohort::linear_reduce_scatter(comm, x, w, y); });
  compare(
      "all_gather", m * ranks, [&](const Floats& y) { multiply_whole(everyone, w, y); },
      [&](const Floats& y) {
        const auto count = static_cast<int>(x.size());
        MPI_Allgather(x.data(), count, MPI_FLOAT, everyone.data(), count, MPI_FLOAT, MPI_COMM_WORLD);
        multiply_whole(everyone, w, y);
      },
      [&](const Floats& y) { kohort::all_gather_linear(comm, x, w, y); });
}

void linear_suite(Setting& setting) {
  setting.print("Linear layers in float, in us\n{:>20}{:>16}{:>12}{:>12}{:>12}{:>10}{:>10}\n", "M x K x N a rank",
                "form", "product", "then MPI", "Kohort", "speed-up", "hidden");
  for (const LayerShape& shape :
       shapes_of(setting, {{2048, 64, 2048}, {1, 2048, 4096}, {16, 2048, 4096}, {512, 2048, 4096}}))
    linear_case(setting, shape);
}

void int8_suite(Setting& setting) {
  auto& comm = setting.comm;
  const LayerShape shape = shapes_of(setting, {{1, 2048, 4096}})[0];
  const Floats x = random_floats(shape.m, shape.k, comm.rank()), w("w", shape.k, shape.n), y("y", shape.m, shape.n),
               expected("expected", shape.m, shape.n);
  const Bytes codes = random_bytes(shape.k, shape.n, comm.rank()), turned("turned", shape.n, shape.k);
  const Kokkos::View<float*, Kokkos::HostSpace> scales("scales", shape.n);
  fill_normal(scales, 7, 0.01F);
  for (std::size_t k = 0; k < shape.k; ++k)
    for (std::size_t n = 0; n < shape.n; ++n)
      w(k, n) = static_cast<float>((turned(n, k) = codes(k, n)) + 1) * scales(n);
  const auto fused = [&](const auto& weight) -> std::function<void()> {
    return [&, weight] {
      touch_input(x), kohort::linear_all_reduce(comm, x, kohort::dequantized(weight, scales, 1), y), touch_output(y);
    };
  };
  const auto times = race(
      setting, {[&] { touch_input(x), multiply_whole(x, w, expected), sum_by_mpi(expected), touch_output(expected); },
                fused(codes), fused(kohort::transposed(turned))});
  setting.check("an int8 weight", y, expected, 1e-4);
  setting.print(
      "float, then MPI {:.0f} us; int8 weight {:.0f} us, speed-up {:.2f}; transposed {:.0f} us, speed-up {:.2f}\n",
      times[0], times[1], times[0] / times[1], times[2], times[0] / times[2]);
}

template <class In, class Out>
void product_case(Setting& setting, const char* name, const In& x, const In& w) {
  const Out y("y", x.extent(0), w.extent(1)), expected("expected", x.extent(0), w.extent(1));
  const bool has_library = multiply_by_library(x, w, expected);
  std::vector<std::function<void()>> contestants{[&] { multiply_portably(x, w, y); }};
  if (has_library) contestants.emplace_back([&] { multiply_by_library(x, w, expected); });
  const auto times = race(setting, contestants);
  const auto rate = [&](double micros) { return 2e-3 * static_cast<double>(x.size() * w.extent(1)) / micros; };
  if (!has_library) return setting.print("{}: portable {:.1f}; no library takes it here\n", name, rate(times[0]));
  setting.check(name, y, expected, 1e-4);
  setting.print("{}: portable {:.1f}, library {:.1f}, ratio {:.2f}\n", name, rate(times[0]), rate(times[1]),
                times[1] / times[0]);
}

void product_suite(Setting& setting) {
  const LayerShape s = shapes_of(setting, {{512, 2048, 4096}})[0];
  setting.print("{} x {} x {} on one thread, in 10^9 operations a second\n", s.m, s.k, s.n);
  product_case<Floats, Floats>(setting, "float", random_floats(s.m, s.k, 1), random_floats(s.k, s.n, 2));
  product_case<Bytes, Kokkos::View<std::int32_t**, Kokkos::LayoutRight, Kokkos::HostSpace>>(
      setting, "int8", random_bytes(s.m, s.k, 1), random_bytes(s.k, s.n, 2));
}

/// The baseline's separate pass is the library's own vector code.
void norm_suite(Setting& setting) {
  using namespace kohort;
  const std::size_t rows = setting.numbers.empty() ? 512 : setting.numbers[0];
  const std::size_t width = setting.numbers.size() > 1 ? setting.numbers[1] : 4096;
  const Floats partial = random_floats(rows, width, setting.comm.rank()), skipped = random_floats(rows, width, 50);
  const Floats y("y", rows, width), out("out", rows, width), expected("expected", rows, width);
  const Kokkos::View<float*, Kokkos::HostSpace> gamma("gamma", width);
  fill_normal(gamma, 51);
  const auto pass =
      detail::epilogue_of(y, detail::Extra<detail::Role::bias>{}, residual(skipped), rms_norm(gamma, 1e-6F, expected));
  const Floats unused("unused", rows, width);
  auto alone = pass;
  alone.normed = detail::matrix_of(unused);
  const auto times = race(setting, {[&] {
                                      touch_input(partial);
                                      MPI_Allreduce(partial.data(), y.data(), static_cast<int>(y.size()), MPI_FLOAT,
                                                    MPI_SUM, MPI_COMM_WORLD);
                                      pass(detail::ThreadGroup(), detail::matrix_of(y).as_const(), 0, 0);
                                      touch_output(y), touch_output(expected);
                                    },
                                    [&] {
                                      touch_input(partial);
                                      all_reduce_add_norm(setting.comm, partial, skipped, gamma, 1e-6F, y, out);
                                      touch_output(y), touch_output(out);
                                    },
                                    [&] {
                                      touch_input(partial);
                                      alone(detail::ThreadGroup(), detail::matrix_of(partial).as_const(), 0, 0);
                                      touch_output(y), touch_output(unused);
                                    }});
  setting.check("add and norm", out, expected, 1e-5);
  setting.print(
      "add and norm of {} x {}: MPI, then a pass {:.0f} us; Kohort {:.0f} us; speed-up {:.2f}; with no sum at all "
      "{:.2f}\n",
      rows, width, times[0], times[1], times[0] / times[1], times[0] / times[2]);
}

const bool linear_suites_listed =
    (suites().insert(
         {{"linear", linear_suite}, {"int8", int8_suite}, {"product", product_suite}, {"norm", norm_suite}}),
     true);

}  // namespace
}  // namespace bench
