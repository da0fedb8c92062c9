#include "../race.hpp"

namespace bench {
namespace {

void compressed_suite(Setting& setting) {
  using namespace kohort;
  auto& comm = setting.comm;
  std::vector<std::size_t> sizes = setting.numbers;
  if (sizes.empty()) sizes = {64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20};
  const std::vector<const char*> names{"plain", "int8",     "E4M3", "E5M2",     "HiFloat8",
                                       "Half",  "BFloat16", "Int4", "MxFloat4", "int8, hosts"};
  setting.print("Speed-up over MPI_Allreduce of a float sum on {} ranks\n{:>10}{:>12}", comm.size(), "bytes",
                "MPI, us");
  for (const char* name : names) setting.print("{:>12}", name);
  std::vector<double> logs(names.size());
  for (const std::size_t bytes : sizes) {
    std::vector<float> in(bytes / sizeof(float));
    std::vector<float> out(in.size());
    std::vector<float> expected(in.size());
    fill_normal(in, comm.rank());
    const auto by_mpi = [&](std::vector<float>& to) {
      MPI_Allreduce(in.data(), to.data(), static_cast<int>(in.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
    by_mpi(expected);
    const auto with = [&](auto op, double allowed) -> std::function<void()> {
      all_reduce(comm, in, out, op);
      setting.check("a compressed sum", out, expected, allowed * comm.size());
      return [&, op] { touch_input(in), all_reduce(comm, in, out, op), touch_output(out); };
    };
    const auto times =
        race(setting, {[&] { touch_input(in), by_mpi(out), touch_output(out); }, with(sum, 1e-6),
                       with(compressed<std::int8_t>(sum), 0.008), with(compressed<Float8E4M3>(sum), 0.07),
                       with(compressed<Float8E5M2>(sum), 0.13), with(compressed<HiFloat8>(sum), 0.07),
                       with(compressed<Half>(sum), 0.001), with(compressed<BFloat16>(sum), 0.008),
                       with(compressed<Int4>(sum), 0.15), with(compressed<MxFloat4>(sum), 0.3),
                       with(compressed<std::int8_t>(sum).between_hosts(), 0.008)});
    setting.print("\n{:>10}{:>12.2f}", bytes, times[0]);
    for (std::size_t k = 0; k < names.size(); ++k) {
      setting.print("{:>12.2f}", times[0] / times[k + 1]);
      logs[k] += std::log(times[0] / times[k + 1]);
    }
  }
  setting.print("\n{:>22}", "geometric mean");
  for (const double log : logs) setting.print("{:>12.2f}", std::exp(log / static_cast<double>(sizes.size())));
  setting.print("\n");
}

/// The baseline dequantizes and converts with the library's own vector loops.
template <class X, class S>
void quantized_case(Setting& setting, const char* name, std::size_t rows, std::size_t width, std::size_t group) {
  using namespace kohort;
  const Kokkos::View<float**> floats("floats", rows, width);
  const Kokkos::View<X**> x("x", rows, width);
  const Kokkos::View<S**> scales("scales", rows, std::max<std::size_t>(width / group, 1));
  const Kokkos::View<Half**> out("out", rows, width);
  const Kokkos::View<Half**> expected("expected", rows, width);
  fill_normal(floats, setting.comm.rank());
  quantize(floats, x, scales);
  const auto times = race(setting, {[&] {
                                      touch_input(x), touch_input(scales);
                                      dequantize(x, scales, floats);
                                      MPI_Allreduce(MPI_IN_PLACE, floats.data(), static_cast<int>(x.size()), MPI_FLOAT,
                                                    MPI_SUM, MPI_COMM_WORLD);
                                      detail::with_best_vectors([&](auto set) KOHORT_INLINED {
                                        detail::from_floats<decltype(set)>(expected.data(), floats.data(), x.size());
                                      });
                                      touch_output(expected);
                                    },
                                    [&] {
                                      touch_input(x), touch_input(scales),
                                          quantized_all_reduce(setting.comm, x, scales, out), touch_output(out);
                                    }});
  setting.check(name, out, expected, 0.002);
  setting.print("{:>12}{:>12.2f}{:>12.2f}{:>12.2f}\n", name, times[0], times[1], times[0] / times[1]);
}

void quantized_suite(Setting& setting) {
  using namespace kohort;
  const std::size_t rows = setting.numbers.empty() ? 16 : setting.numbers[0];
  const std::size_t width = setting.numbers.size() > 1 ? setting.numbers[1] : 8192;
  setting.print("quantized_all_reduce of {} x {} to Half, in us\n{:>24}{:>12}{:>12}\n", rows, width, "MPI", "Kohort",
                "speed-up");
  quantized_case<std::int8_t, float>(setting, "int8", rows, width, 128);
  quantized_case<Float8E4M3, float>(setting, "E4M3", rows, width, 128);
  quantized_case<Float8E5M2, float>(setting, "E5M2", rows, width, 128);
  quantized_case<HiFloat8, float>(setting, "HiFloat8", rows, width, 128);
  quantized_case<Float8E4M3, Float8E8M0>(setting, "E4M3, MX", rows, width, 32);
}

const bool quantized_suites_listed =
    (suites().insert({{"compressed", compressed_suite}, {"quantized", quantized_suite}}), true);

}  // namespace
}  // namespace bench
