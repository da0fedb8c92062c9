// Sums quantized tensors from raw row-major files, or generated ones, and compares with a sum in `double`.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <kohort/kohort.hpp>
#include <kohort/rank_table.hpp>
#include <random>

namespace fs = std::filesystem;
using Comm = kohort::Communicator<>;
template <class T>
using Tensor = Kokkos::View<T**, Kokkos::LayoutRight, Kokkos::HostSpace>;

struct Job {
  int ranks = 2;
  int rank = -1;
  std::size_t rows = 16;
  std::size_t hidden = 8192;
  std::string x_type = "int8";
  std::string scale_type;
  std::string out_type = "half";
  std::string mode = "group";
  fs::path input;
  fs::path output;
  bool overwrite = false;

  [[nodiscard]] std::size_t group() const { return mode == "mx" ? 32 : 128; }
};

template <class T>
void read_raw(const fs::path& path, const Tensor<T>& tensor) {
  const std::size_t bytes = tensor.size() * sizeof(T);
  std::error_code problem;
  const std::uintmax_t size = fs::file_size(path, problem);
  std::string found = problem ? "cannot be read (" + problem.message() + ")" : fmt::format("has {} bytes", size);
  if (!problem && size == bytes) {
    if (std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(tensor.data()), std::streamsize(bytes)))
      return;
    found = "cannot be read";
  }
  throw std::runtime_error(fmt::format("{} {}, and should have {} bytes: {} x {} elements of {}", path.string(), found,
                                       bytes, tensor.extent(0), tensor.extent(1), sizeof(T)));
}

/// A file appears whole or not at all.
template <class T>
void write_raw(const fs::path& path, const Tensor<T>& tensor) {
  const fs::path partial = path.string() + fmt::format(".{}.part", getpid());
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(tensor.data()), static_cast<std::streamsize>(tensor.size() * sizeof(T)));
  file.close();
  if (file) return fs::rename(partial, path);
  std::error_code ignored;
  fs::remove(partial, ignored);
  throw std::runtime_error(path.string() + " cannot be written");
}

template <class X, class S>
void load(const Job& job, int rank, const Tensor<X>& x, const Tensor<S>& scales) {
  if (!job.input.empty()) {
    read_raw(job.input / fmt::format("input_x_{}.bin", rank), x);
    read_raw(job.input / fmt::format("input_scale_{}.bin", rank), scales);
    return;
  }
  const Tensor<float> values("values", job.rows, job.hidden);
  std::mt19937 random(rank);
  std::normal_distribution<float> normal;
  std::generate_n(values.data(), values.size(), [&] { return normal(random); });
  kohort::quantize(values, x, scales);
}

/// Whether `found` is as near to `exact` as a `float` sum of terms of this total `size`, rounded once more, can be.
template <class Out>
bool plausible(Out found, double exact, double size, int ranks) {
  const double slack = size * ranks * 0x1p-23 + 0x1p-140;
  if (!(size < std::numeric_limits<float>::max())) return true;
  return found >= Out(static_cast<float>(exact - slack)) && found <= Out(static_cast<float>(exact + slack));
}

template <class X, class S, class Out>
int run_typed(Comm& comm, const Job& job) {
  const Tensor<X> x("x", job.rows, job.hidden);
  const Tensor<S> scales("scales", job.rows, job.hidden / job.group());
  const Tensor<Out> out("out", job.rows, job.hidden);
  const fs::path path = job.output / fmt::format("output_{}.bin", comm.rank());
  if (!job.output.empty() && !job.overwrite && fs::exists(path))
    throw std::runtime_error(path.string() + " exists; pass --overwrite to replace it");
  load(job, comm.rank(), x, scales);

  // [quantized]
  kohort::quantized_all_reduce(comm, x, scales, out);
  // [quantized]

  if (!job.output.empty()) write_raw(path, out);
  std::vector<double> exact(x.size());
  std::vector<double> sizes(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    exact[i] = static_cast<double>(x.data()[i]) * static_cast<double>(scales.data()[i / job.group()]);
    sizes[i] = std::abs(exact[i]);
  }
  kohort::all_reduce(comm, exact, kohort::sum);
  kohort::all_reduce(comm, sizes, kohort::sum);
  double error = 0;
  double largest = 0;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    error = std::fmax(error, std::abs(out.data()[i] - exact[i]));
    largest = std::fmax(largest, std::abs(exact[i]));
    wrong += plausible(out.data()[i], exact[i], sizes[i], comm.size()) ? 0 : 1;
  }
  fmt::print("rank {}: largest error {:.3g} on values up to {:.3g}; {} of {} are off by more than rounding\n",
             comm.rank(), error, largest, wrong, x.size());
  return wrong == 0 ? 0 : 1;
}

template <class X, class S>
int run_codes(Comm& comm, const Job& job) {
  if (job.out_type == "half") return run_typed<X, S, kohort::Half>(comm, job);
  if (job.out_type == "bfloat16") return run_typed<X, S, kohort::BFloat16>(comm, job);
  return run_typed<X, S, float>(comm, job);
}

int run(Comm& comm, const Job& job) {
  using namespace kohort;
  const bool mx = job.mode == "mx";
  if (job.x_type == "int8") return run_codes<std::int8_t, float>(comm, job);
  if (job.x_type == "hifloat8") return run_codes<HiFloat8, float>(comm, job);
  if (job.x_type == "e4m3")
    return mx ? run_codes<Float8E4M3, Float8E8M0>(comm, job) : run_codes<Float8E4M3, float>(comm, job);
  return mx ? run_codes<Float8E5M2, Float8E8M0>(comm, job) : run_codes<Float8E5M2, float>(comm, job);
}

void check(const Job& job) {
  const bool mx = job.mode == "mx";
  const std::string scale_type = mx ? "e8m0" : "float";
  if (!job.scale_type.empty() && job.scale_type != scale_type)
    throw std::runtime_error(fmt::format("--mode {} takes --scale-type {}", job.mode, scale_type));
  if (mx && job.x_type != "e4m3" && job.x_type != "e5m2")
    throw std::runtime_error("--mode mx takes --x-type e4m3 or e5m2");
  if (job.hidden % job.group() != 0)
    throw std::runtime_error(fmt::format("--hidden is {}, and should be a multiple of {}", job.hidden, job.group()));
}

int main(int argc, char** argv) try {
  Job job;
  CLI::App app("Sums a quantized tensor over ranks");
  app.option_defaults()->always_capture_default();
  auto* ranks = app.add_option("--ranks", job.ranks, "How many processes to start")->check(CLI::Range(1, 1024));
  app.add_option("--rank", job.rank, "Join as this rank of RANK_TABLE_FILE")
      ->check(CLI::NonNegativeNumber)
      ->excludes(ranks);
  app.add_option("--rows", job.rows)->check(CLI::Range(0, 1 << 24));
  app.add_option("--hidden", job.hidden)->check(CLI::Range(1, 1 << 24));
  app.add_option("--x-type", job.x_type)->check(CLI::IsMember({"int8", "e4m3", "e5m2", "hifloat8"}));
  app.add_option("--scale-type", job.scale_type, "By default, the mode's")->check(CLI::IsMember({"float", "e8m0"}));
  app.add_option("--out-type", job.out_type)->check(CLI::IsMember({"half", "bfloat16", "float"}));
  app.add_option("--mode", job.mode, "A scale for every 128 or 32")->check(CLI::IsMember({"group", "mx"}));
  app.add_option("--input", job.input, "The folder of input_x_RANK.bin and input_scale_RANK.bin; else random data");
  app.add_option("--output", job.output, "The folder for output_RANK.bin")->check(CLI::ExistingDirectory);
  app.add_flag("--overwrite", job.overwrite, "Replace output files that exist");
  CLI11_PARSE(app, argc, argv);
  check(job);

  if (job.rank < 0) return kohort::spawn(job.ranks, [&](Comm& comm) { return run(comm, job); });
  const char* path = std::getenv("RANK_TABLE_FILE");
  if (path == nullptr) throw std::runtime_error("--rank needs RANK_TABLE_FILE to be set");
  // [table]
  const auto table = kohort::RankTable::load(path);
  const Kokkos::ScopeGuard kokkos(kohort::kokkos_settings(table, job.rank));
  Comm comm = kohort::connect(table, job.rank);
  // [table]
  return run(comm, job);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
