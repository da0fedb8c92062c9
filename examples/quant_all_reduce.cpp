// Sums quantized tensors from raw row-major files, or generated ones, and compares with a sum in `double`.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <kohort/kohort.hpp>
#include <kohort/rank_table.hpp>
#include <map>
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
  std::string output_stem = "output";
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
  const fs::path path = job.output / fmt::format("{}_{}.bin", job.output_stem, comm.rank());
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

/// The flags of launch scripts that start one process a rank, and keep each case's files in a folder under `golden`.
struct ScriptFlags {
  using Names = std::map<std::string, std::string>;
  const Names x_types{{"int8_t", "int8"}, {"fp8_e4m3fn_t", "e4m3"}, {"fp8_e5m2_t", "e5m2"}, {"hifloat8_t", "hifloat8"}};
  const Names out_types{{"float16_t", "half"}, {"bfloat16_t", "bfloat16"}, {"float32_t", "float"}};

  int rank = 0;
  int ranks = 2;
  std::size_t rows = 16;
  std::size_t hidden = 8192;
  std::string x_type = "int8_t";
  std::string scale_type = "float32_t";
  std::string out_type = "float16_t";
  int mx = 0;
  std::string case_name = "int8_t_float32_t_float16_t_ID001";
  int run_type = 1;

  void add_to(CLI::App& app) {
    app.add_option("-a,--rank_id", rank, "This rank of RANK_TABLE_FILE")->check(CLI::NonNegativeNumber);
    app.add_option("-h,--ranksize", ranks, "The ranks in that table")->check(CLI::PositiveNumber);
    app.add_option("-b,--bs", rows, "Rows")->check(CLI::Range(0, 1 << 24));
    app.add_option("-c,--hidden_size", hidden)->check(CLI::Range(1, 1 << 24));
    app.add_option("-d,--run_type", run_type, "Ignored: the types choose the kernel");
    app.add_option("-e,--input_tensor_type", x_type)->check(CLI::IsMember(x_types));
    app.add_option("-f,--scales_type", scale_type)->check(CLI::IsMember({"float32_t", "fp8_e8m0_t"}));
    app.add_option("-g,--output_type", out_type)->check(CLI::IsMember(out_types));
    app.add_option("-i,--mxfp", mx, "1 for a scale for every 32")->check(CLI::Range(0, 1));
    app.add_option("-j,--case_name", case_name, "The files are in golden/quantallreduce_CASE_BS_HIDDEN");
  }

  [[nodiscard]] Job job() const {
    // Both kinds of scales make files of the same size, so a guess could misread one silently.
    const std::string needed = mx == 1 ? "fp8_e8m0_t" : "float32_t";
    if (scale_type != needed)
      throw std::runtime_error(fmt::format("--mxfp {} takes --scales_type {}, and not {}", mx, needed, scale_type));
    if (mx == 1 && !x_type.starts_with("fp8_"))
      throw std::runtime_error("--mxfp 1 takes --input_tensor_type fp8_e4m3fn_t or fp8_e5m2_t, and not " + x_type);
    Job job;
    job.ranks = ranks;
    job.rank = rank;
    job.rows = rows;
    job.hidden = hidden;
    job.x_type = x_types.at(x_type);
    job.out_type = out_types.at(out_type);
    job.mode = mx == 1 ? "mx" : "group";
    job.input = job.output = fmt::format("golden/quantallreduce_{}_{}_{}", case_name, rows, hidden);
    job.output_stem = "output_npu";
    job.overwrite = true;
    if (hidden % job.group() != 0)
      throw std::runtime_error(fmt::format("--hidden_size is {}, and should be a multiple of {}", hidden, job.group()));
    return job;
  }
};

/// In reverse order, as CLI11 takes them. With no value after it, `-h` asks for help.
std::vector<std::string> arguments_of(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    const bool bare = arguments.empty() || arguments.back().starts_with('-');
    arguments.emplace_back(bare && argv[i] == std::string_view("-h") ? "--help" : argv[i]);
  }
  return arguments;
}

/// The name of one of these options that the command line has, or nothing.
std::string one_given(const std::vector<CLI::Option*>& options) {
  for (const CLI::Option* option : options)
    if (option->count() > 0) return option->get_name();
  return {};
}

int main(int argc, char** argv) try {
  Job job;
  CLI::App app("Sums a quantized tensor over ranks", "quant_all_reduce");
  app.set_help_flag("--help", "Print this help and exit, as does -h with no value");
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
  const std::vector<CLI::Option*> own = app.get_options();
  ScriptFlags script;
  app.option_defaults()->group("For launch scripts, instead of the options above");
  script.add_to(app);
  std::vector<CLI::Option*> for_scripts = app.get_options();
  for_scripts.erase(for_scripts.begin(), for_scripts.begin() + std::ssize(own));
  try {
    std::vector<std::string> arguments = arguments_of(argc, argv);
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  const std::string scripted = one_given(for_scripts);
  if (!scripted.empty()) {
    if (const std::string other = one_given(own); !other.empty())
      throw std::runtime_error(
          fmt::format("{} is for launch scripts, and cannot be combined with {}", scripted, other));
    job = script.job();
  }
  check(job);

  if (job.rank < 0) return kohort::spawn(job.ranks, [&](Comm& comm) { return run(comm, job); });
  const char* path = std::getenv("RANK_TABLE_FILE");
  if (path == nullptr)
    throw std::runtime_error((scripted.empty() ? "--rank" : scripted) + " needs RANK_TABLE_FILE to be set");
  if (!scripted.empty())
    if (const int size = kohort::RankTable::load(path).size(); size != job.ranks)
      throw std::runtime_error(fmt::format("--ranksize is {}, and {} has {} ranks", job.ranks, path, size));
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
