// Measures which algorithm is quickest here, and keeps the answer in a table.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <filesystem>
#include <fstream>

#include "race.hpp"
#include "selector_source.hpp"

namespace bench {
namespace {

using kohort::Collective;
using kohort::detail::name_of_choice;
using Table = kohort::detail::TuningTable<>;

struct Order {
  std::string table = "kohort.tuning";
  std::string header;
  std::vector<std::string> collectives;
  std::size_t largest = std::size_t{4} << 20;
  int samples = 21;
  bool verify = false;
};

/// Selectors do not see the counts of a `_v` call, so there is nothing to tune.
std::map<std::string, Collective> tunable() {
  std::map<std::string, Collective> all;
  for (int c = 0; !kohort::detail::form_of(static_cast<Collective>(c)).uneven; ++c)
    all[name_of(static_cast<Collective>(c))] = static_cast<Collective>(c);
  return all;
}

/// Either the whole text arrives, or the file stays as it was.
void replace_file(const std::string& path, const std::string& text) {
  const std::filesystem::path target = std::filesystem::weakly_canonical(path);
  const std::string draft = fmt::format("{}.{}", target.string(), getpid());
  if (!(std::ofstream(draft) << text << std::flush)) {
    std::remove(draft.c_str());
    throw std::runtime_error(path + " cannot be written");
  }
  std::filesystem::rename(draft, target);
}

bool holds_something(const std::string& path) {
  return std::filesystem::exists(path) && (!std::filesystem::is_regular_file(path) || !std::filesystem::is_empty(path));
}

void emit(const Order& order) {
  const Table table = Table::load(order.table);
  std::string heading;
  std::getline(std::ifstream(order.header), heading);
  if (holds_something(order.header) && !heading.starts_with(selector_heading))
    throw std::runtime_error(order.header + " exists and is not a selector from kohort-tune, so it is left alone");
  replace_file(order.header, selector_source(table));
}

class Tuner {
 public:
  explicit Tuner(const Order& order)
      : order_(order),
        // That makes MPI's own collectives available. A race sets its own choices.
        comm_(kohort::mpi::connect(MPI_COMM_WORLD, {.algorithm = "mpi", .tuning = order.verify ? order.table : ""})),
        arena_{.comm = &comm_},
        buffers_(arena_, order.largest * comm_.size(), false) {
    const kohort::Query query = kohort::explain(comm_, kohort::AllReduce{}, 0).query;
    if (query.groups_networked || query.ordered)
      throw std::runtime_error(
          "a table is for unordered calls with shared memory within hosts; unset KOHORT_ENGINE and KOHORT_ORDERED");
  }

  /// Rules for other layouts and collectives stay.
  void tune() {
    Table table;
    on_first_rank([&] {
      if (holds_something(order_.table)) table = Table::load(order_.table);
      replace_file(order_.table, table.to_string());
    });
    for_each_collective([&](Collective collective, const AlgorithmRace& race) {
      table.forget(comm_.size(), hosts(), collective);
      int chosen = -1;
      for (const std::size_t bytes : sizes(collective)) {
        const Times times = race.run(bytes, false);
        const auto [best, least] = AlgorithmRace::best_of(times);
        // A lead within the noise is no reason to change.
        const int incumbent = std::max(chosen, 0);
        const int choice = times.at(incumbent) <= 1.03 * least ? incumbent : best;
        if (choice != chosen) table.add({comm_.size(), hosts(), collective, chosen < 0 ? 0 : bytes / 4 * 3, choice});
        chosen = choice;
        say(fmt::format("{:>10} B  {:<20}{:12.3f} us", bytes, name_of_choice(chosen), times.at(chosen)));
      }
      on_first_rank([&] { replace_file(order_.table, table.to_string()); });
    });
    say(fmt::format("wrote {} rules; use them with KOHORT_TUNING={}", table.rules().size(),
                    std::filesystem::absolute(order_.table).string()));
  }

  void verify() {
    double worst = 0;
    int sizes_measured = 0;
    int behind = 0;
    for_each_collective([&](Collective collective, const AlgorithmRace& race) {
      for (const std::size_t bytes : sizes(collective)) {
        const Times times = race.run(bytes, true);
        const auto [best, least] = AlgorithmRace::best_of(times);
        const double ratio = times.at(-1) / least;
        worst = std::max(worst, ratio);
        ++sizes_measured;
        behind += ratio > 1.1 ? 1 : 0;
        say(fmt::format("{:>10} B  automatic{:12.3f} us  {:<20}{:12.3f} us  {:.2f}", bytes, times.at(-1),
                        name_of_choice(best), least, ratio));
      }
    });
    say(fmt::format(
        "the automatic choice is more than 10% behind the best pinned one at {} of {} sizes; the worst ratio is {:.2f}",
        behind, sizes_measured, worst));
  }

 private:
  [[nodiscard]] int hosts() const { return comm_.placement().hosts(); }

  [[nodiscard]] std::vector<std::size_t> sizes(Collective collective) const {
    if (collective == Collective::barrier) return {0};
    std::vector<std::size_t> all;
    for (std::size_t bytes = 8; bytes <= order_.largest; bytes *= 2) all.push_back(bytes);
    return all;
  }

  template <class Visit>
  void for_each_collective(const Visit& visit) {
    int number = 0;
    for (const std::string& name : order_.collectives) {
      say(fmt::format("[{}/{}] {} on {} ranks and {} hosts", ++number, order_.collectives.size(), name, comm_.size(),
                      hosts()));
      const auto wanted = [&](const Case& c) { return c.collective == name && (c.op.empty() || c.op == "sum"); };
      const Collective collective = tunable().at(name);
      visit(collective,
            AlgorithmRace(arena_, *std::find_if(cases().begin(), cases().end(), wanted), collective, order_.samples));
    }
  }

  void say(const std::string& line) const {
    if (comm_.rank() == 0) fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  const Order& order_;
  kohort::Communicator<> comm_;
  Arena arena_;
  Buffers buffers_;
};

int run_tuner(int argc, char** argv, bool speaks) {
  Order order;
  std::vector<std::string> names;
  for (const auto& entry : tunable()) names.push_back(entry.first);
  order.collectives = names;
  CLI::App app("Times every algorithm on these ranks, and adds the quickest to a table for KOHORT_TUNING.",
               "kohort-tune");
  app.add_option("table", order.table, "(kohort.tuning)");
  app.add_option("--collectives", order.collectives, "Only these, with commas between")
      ->delimiter(',')
      ->check(CLI::IsMember(names));
  app.add_option("-e,--maxbytes", order.largest, "The largest block (4M)")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(std::size_t{8}, std::size_t{1} << 30));
  app.add_option("--samples", order.samples, "Samples of each algorithm, taken in turns (21)")
      ->check(CLI::PositiveNumber);
  auto* verify =
      app.add_flag("--verify", order.verify, "Time the table's choices beside the pinned ones, and write nothing");
  app.add_option("--emit", order.header, "Measure nothing, and write the table as a constexpr selector to this header")
      ->excludes(verify);
  try {
    app.parse(argc, argv);
    if (!order.header.empty()) on_first_rank([&] { emit(order); });
    else if (order.verify) Tuner(order).verify();
    else Tuner(order).tune();
    return 0;
  } catch (const CLI::ParseError& error) {
    if (speaks) app.exit(error);
    return error.get_exit_code() == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    if (speaks) fmt::print(stderr, "kohort-tune: {}\n", error.what());
    return 2;
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  unsetenv("KOHORT_TUNING");  // it may name the table that is about to be made
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  Kokkos::initialize();
  const int status = bench::run_tuner(argc, argv, rank == 0);
  Kokkos::finalize();
  MPI_Finalize();
  return status;
}
