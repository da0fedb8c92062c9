// The command line and the reports of kohort-bench-gpu.

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "../json_path.hpp"
#include "measure.hpp"

namespace bench::gpu {
namespace {

namespace emulator = kohort::emulator;
using Json = nlohmann::ordered_json;
constexpr const char* version_key = "kohort_bench_gpu_version";

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Json as_json(const emulator::Tally& tally) {
  Json result{{"instructions", tally.instructions},   {"calls", tally.calls},
              {"barriers", tally.barriers},           {"fences", tally.fences},
              {"system_fences", tally.system_fences}, {"acquires", tally.acquires},
              {"releases", tally.releases},           {"waits", tally.waits}};
  for (std::size_t memory = 0; memory < emulator::memory_names.size(); ++memory) {
    result["loads"][emulator::memory_names[memory]] = tally.loads.by_memory[memory];
    result["stores"][emulator::memory_names[memory]] = tally.stores.by_memory[memory];
    result["atomics"][emulator::memory_names[memory]] = tally.atomics.by_memory[memory];
  }
  return result;
}

Json as_json(const Outcome& outcome) {
  if (!emulator::emulated())
    return {{"median_us", median_of(outcome.microseconds)}, {"samples_us", outcome.microseconds}};
  const emulator::Counts& counts = outcome.counts;
  return {
      {"launches", counts.launches}, {"busiest_thread", as_json(counts.busiest)}, {"all_threads", as_json(counts.all)}};
}

Json as_json(const Row& row) {
  Json result{{"bytes", row.bytes}, {"iterations", row.iterations}, {"teams", row.teams}, {"wrong", row.wrong}};
  for (std::size_t who = 0; who < row.outcomes.size(); ++who)
    result[contestant_names[who]] = as_json(row.outcomes[who]);
  return result;
}

std::size_t column_width(std::size_t who) { return std::max<std::size_t>(std::strlen(contestant_names[who]), 9) + 1; }

void print_heading(int ranks) {
  fmt::print("# float all_reduce on {} ranks of one GPU: {}\n#{:>10}", ranks,
             emulator::emulated()
                 ? "EMULATED, so instructions of rank 0's busiest thread (+ if some were spent waiting)"
                 : "microseconds an iteration",
             "bytes");
  for (std::size_t who = 0; who < contestant_names.size(); ++who)
    fmt::print("{:>{}}", contestant_names[who], column_width(who));
  fmt::print(" #wrong\n");
}

void print_row(const Row& row) {
  fmt::print("{:11}", row.bytes);
  for (std::size_t who = 0; who < row.outcomes.size(); ++who) {
    const auto& [microseconds, counts] = row.outcomes[who];
    fmt::print("{:>{}}",
               emulator::emulated()
                   ? fmt::format("{}{}", counts.busiest.instructions, counts.busiest.waits != 0 ? "+" : "")
                   : fmt::format("{:.2f}", median_of(microseconds)),
               column_width(who));
  }
  fmt::print("{:7}\n", row.wrong);
  std::fflush(stdout);
}

int run(const Settings& settings, const std::string& json_path) {
  if (!json_path.empty()) check_results_path(json_path, version_key);
  Json results = Json::array();
  std::size_t wrong = 0;
  const std::string device = measure(settings, [&](const Row& row) {
    if (results.empty()) print_heading(settings.ranks);
    print_row(row);
    results.push_back(as_json(row));
    wrong += row.wrong;
  });
  if (!json_path.empty()) {
    const Json report{{version_key, 1},
                      {"device", device},
                      {"emulated", emulator::emulated()},
                      {"ranks", settings.ranks},
                      {"samples", settings.samples},
                      {"results", results}};
    std::ofstream file(json_path);
    if (!(file << report.dump(2) << '\n' << std::flush)) throw std::runtime_error(json_path + " cannot be written");
  }
  return wrong == 0 ? 0 : 1;
}

int parse_and_run(int argc, char** argv) {
  Settings settings;
  settings.samples = emulator::emulated() ? 1 : 15;
  std::string json_path;
  CLI::App app("Times an all-reduce between threads that share one GPU, and checks its result.", "kohort-bench-gpu");
  app.add_option("--ranks", settings.ranks, "Threads, with a stream each (2)")->check(CLI::Range(1, max_ranks));
  app.add_option("--sizes", settings.sizes, "Bytes, with commas between (8 to 16M; on the emulator to 64K)")
      ->delimiter(',')
      ->expected(1, 100)
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(sizeof(float), std::size_t{1} << 30));
  app.add_option("-n,--iters", settings.iterations, "Calls in a sample (4 to 200, by size; on the emulator 1)")
      ->check(CLI::Range(1, 10000));
  app.add_option("--samples", settings.samples, "Samples of each contestant, taken in turns (15; on the emulator 1)")
      ->check(CLI::Range(1, 100));
  app.add_option("--teams", settings.teams, "The most teams of a rank (16, if they fit)")->check(CLI::Range(1, 1024));
  app.add_option("--json", json_path, "Also write the results to this file");
  try {
    app.parse(argc, argv);
    for (const std::size_t bytes : settings.sizes) {
      if (bytes % sizeof(float) != 0)
        throw CLI::ValidationError(fmt::format("--sizes: {} bytes are not whole floats", bytes));
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (settings.sizes.empty()) {
    settings.sizes = {8, 256, 4 << 10, 64 << 10};
    if (!emulator::emulated()) settings.sizes.insert(settings.sizes.end(), {1 << 20, 16 << 20});
  }
  return run(settings, json_path);
}

}  // namespace
}  // namespace bench::gpu

int main(int argc, char** argv) {
  try {
    return bench::gpu::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "kohort-bench-gpu: {}\n", error.what());
    return 2;
  }
}
