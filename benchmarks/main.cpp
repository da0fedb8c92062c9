#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "sampling.hpp"
#include "settings.hpp"

namespace bench {
namespace {

constexpr Contestant contestants[] = {Contestant::kohort, Contestant::mpi, Contestant::floor, Contestant::nccl};

const Case& find_case(const Settings& s) {
  std::set<std::string_view> collectives;
  std::string variants;
  for (const Case& c : cases()) {
    collectives.insert(c.collective);
    if (c.collective != s.collective) continue;
    if (c.op.empty() || (c.type == s.type && c.op == s.op)) return c;
    variants += fmt::format("\n  -d {} -o {}", c.type, c.op);
  }
  if (!variants.empty()) throw std::runtime_error(fmt::format("{} is built for{}", s.collective, variants));
  for (const std::string_view name : collectives) variants += fmt::format(" {}", name);
  throw std::runtime_error(fmt::format("\"{}\" is not one of{}", s.collective, variants));
}

/// Sets the floor to its fastest loop for this size.
void choose_floor(const Case& c, Arena& arena, std::size_t bytes) {
  using Method = Floor::Method;
  Floor& floor = *arena.floor;
  floor.two_shots = false;
  if (bytes < Floor::least_long) return;
  const int iterations = iterations_for(c, arena, 500);
  std::map<std::pair<Method, bool>, std::vector<double>> times;
  for (int turn = 0; turn < 3; ++turn)
    for (const Method method : {Method::slots, Method::streamed, Method::kept, Method::in_place})
      for (const bool two_shots : {false, true}) {
        if ((method == Method::in_place && arena.peer_in == nullptr) || (two_shots && c.collective != "all_reduce"))
          continue;
        floor.method = method;
        floor.two_shots = two_shots;
        times[{method, two_shots}].push_back(sample(c, arena, Contestant::floor, iterations));
      }
  const auto quicker = [](const auto& a, const auto& b) { return median(a.second) < median(b.second); };
  std::tie(floor.method, floor.two_shots) = std::min_element(times.begin(), times.end(), quicker)->first;
}

Row measure(const Case& c, Arena& arena, const Settings& s, std::size_t bytes) {
  const int ranks = arena.comm->size();
  const std::size_t blocks = c.blocked ? ranks : 1;
  arena.count = bytes == 0 ? 0 : std::max<std::size_t>(bytes / c.element_bytes / blocks, 1);
  Row row{.bytes = arena.count * blocks * c.element_bytes, .count = arena.count, .algorithm = c.algorithm(arena)};

  if (arena.floor != nullptr) choose_floor(c, arena, row.bytes);
  for (arena.root = 0; arena.root < std::min(ranks, 2); ++arena.root)
    for (const Contestant who : contestants) {
      if (arena.floor != nullptr) arena.floor->settle();
      const auto wrong = over_ranks<std::uint64_t>(c.verify(arena, who), MPI_UINT64_T, MPI_SUM);
      if (who == Contestant::kohort) row.wrong += wrong;
      else if (wrong != 0)
        throw std::runtime_error(fmt::format("{} gave {} wrong elements",
                                             who == Contestant::mpi    ? "MPI"
                                             : who == Contestant::nccl ? "NCCL"
                                                                       : "the bare loop",
                                             wrong));
    }
  arena.root = 0;

  for (const Contestant who : contestants)
    if (s.warmup > 0) sample(c, arena, who, s.warmup);
  const int iterations = s.iterations > 0 ? s.iterations : iterations_for(c, arena, 2000);
  std::vector<double> times[std::size(contestants)];
  for (int i = 0; i < s.samples; ++i)
    for (const Contestant who : contestants) times[static_cast<int>(who)].push_back(sample(c, arena, who, iterations));

  const auto median_of = [&](Contestant who) { return median(times[static_cast<int>(who)]); };
  row.kohort = median_of(Contestant::kohort);
  row.mpi = median_of(Contestant::mpi);
  row.floor = median_of(Contestant::floor);
  row.nccl = median_of(Contestant::nccl);
  row.algorithm_bandwidth = static_cast<double>(row.bytes) / row.kohort / 1e3;
  row.bus_bandwidth = row.algorithm_bandwidth * c.bus_factor(ranks);
  return row;
}

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  return std::string(text).substr(0, std::string_view(text).find_first_of(",\n"));
}

int run(const Settings& s, bool speaks) {
  const Case& c = find_case(s);
  on_first_rank([&] {
    if (!s.json.empty()) check_json_path(s.json);
  });
  const auto engine = s.engine == "mpi"      ? kohort::EngineChoice::mpi
                      : s.engine == "shared" ? kohort::EngineChoice::shared
                                             : kohort::EngineChoice::automatic;
  auto comm = kohort::mpi::connect(MPI_COMM_WORLD, {.engine = engine, .algorithm = s.algorithm});
  std::optional<Floor> floor;
  const Nccl nccl(comm.rank(), comm.size());
  if (s.floor && !on_device && comm.size() == 2 && kohort::explain(comm, kohort::Barrier{}, 0).engine == "shared")
    floor.emplace(comm.rank());
  Arena arena{.comm = &comm, .floor = floor ? &*floor : nullptr, .nccl = &nccl, .idle = s.idle};
  const Buffers buffers(arena, *std::max_element(s.sizes.begin(), s.sizes.end()) + comm.size() * c.element_bytes,
                        s.buffers == "allocate");

  if (speaks) {
    fmt::print("# {} on {} ranks, {} buffers{}, beside {}\n", s.collective, comm.size(), s.buffers,
               s.idle ? " LEFT IDLE between calls" : "", mpi_version());
    fmt::print("#{:>10} {:>10} {:>6} {:>5} {:>11} {:>7} {:>7} {:>6} {:>11} {:>8} {:>11}  algorithm\n", "size", "count",
               "type", "redop", "time", "algbw", "busbw", "#wrong", "MPI", "speed-up", on_device ? "NCCL" : "floor");
    fmt::print("#{:>10} {:>10} {:>12} {:>11} {:>7} {:>7} {:>18} {:>20}\n", "(B)", "(elements)", "", "(us)", "(GB/s)",
               "(GB/s)", "(us)", "(us)");
  }
  std::vector<Row> rows;
  double log_speed_up = 0;
  std::size_t wrong = 0;
  for (const std::size_t bytes : s.sizes) {
    const Row& row = rows.emplace_back(measure(c, arena, s, bytes));
    log_speed_up += std::log(row.mpi / row.kohort);
    wrong += row.wrong;
    if (!speaks) continue;
    fmt::print("{:11} {:10} {:>6} {:>5} {:11.3f} {:7.2f} {:7.2f} {:6} {:11.3f} {:8.2f} {:>11}  {}\n", row.bytes,
               row.count, c.type, c.op.empty() ? "none" : c.op, row.kohort, row.algorithm_bandwidth, row.bus_bandwidth,
               row.wrong, row.mpi, row.mpi / row.kohort,
               row.floor + row.nccl > 0 ? fmt::format("{:.3f}", row.floor + row.nccl) : "-", row.algorithm);
    std::fflush(stdout);
  }
  if (speaks)
    fmt::print("# geometric mean speed-up {:.2f}, wrong elements {}\n",
               std::exp(log_speed_up / static_cast<double>(rows.size())), wrong);
  if (speaks && !s.json.empty()) {
    Settings measured = s;
    measured.type = c.type;
    measured.op = c.op.empty() ? "none" : c.op;
    write_json(measured, comm.size(), mpi_version(), rows);
  }
  return wrong == 0 ? 0 : 1;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  // A device reaches other hosts through a thread.
  int level = 0;
  if (bench::on_device) MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  else MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int status = 0;
  if (const auto settings = bench::parse_command_line(argc, argv, rank == 0, status)) {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    try {
      status = bench::run(*settings, rank == 0);
    } catch (const std::exception& error) {
      if (rank == 0) fmt::print(stderr, "kohort-bench: {}\n", error.what());
      status = 2;
    }
  }
  MPI_Finalize();
  return status;
}
