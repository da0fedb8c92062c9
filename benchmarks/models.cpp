// Figures that need no second rank.
//
//   kohort-models exact-sum                     the cost of ExactSum beside a plain sum
//   kohort-models predict                       all-reduce on large machines, under the default model
//   kohort-models predict A B BYTES LATENCY_US OVERHEAD_US GB_PER_S
//                                               all-reduce on two hosts of A and B ranks, under this network
//   kohort-models lines [SOCKETS CACHES CORES]  the cache lines that cross domains, on a host with so many caches in
//                                               a socket and cores in a cache; by default 2 x 3 x 8 and 2 x 24 x 8

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <kohort/check.hpp>
#include <kohort/kohort.hpp>
#include <random>

namespace {

template <class Sum>
double nanoseconds_a_term(const Kokkos::View<double*>& terms, double& result) {
  Sum total{};
  const auto began = std::chrono::steady_clock::now();
  Kokkos::parallel_reduce("sum", terms.size(), KOKKOS_LAMBDA(int i, Sum& sum) { sum += terms(i); }, total);
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - began;
  if constexpr (std::same_as<Sum, double>) result = total;
  else result = total.value();
  return time.count() / static_cast<double>(terms.size());
}

void time_exact_sum() {
  const Kokkos::ScopeGuard kokkos;
  const Kokkos::View<double*> terms("terms", 1 << 16);
  const auto host = Kokkos::create_mirror_view(terms);
  std::mt19937_64 random(1);
  std::generate_n(host.data(), host.size(), [&] { return std::normal_distribution()(random); });
  Kokkos::deep_copy(terms, host);
  std::vector<double> plain, exact;
  double sums[2] = {};
  for (int sample = 0; sample < 101; ++sample) {
    plain.push_back(nanoseconds_a_term<double>(terms, sums[0]));
    exact.push_back(nanoseconds_a_term<kohort::ExactSum>(terms, sums[1]));
  }
  std::sort(plain.begin(), plain.end());
  std::sort(exact.begin(), exact.end());
  fmt::print("plain    {:.2f} ns a term, sum {}\nExactSum {:.2f} ns a term, sum {}\nratio    {:.1f}\n", plain[50],
             sums[0], exact[50], sums[1], exact[50] / plain[50]);
}

void predict(const kohort::Tiers& tiers, std::size_t bytes, const kohort::MachineModel& machine) {
  using Automatic = kohort::algorithm::Automatic;
  const kohort::CheckReport report =
      kohort::check(Automatic{}, kohort::AllReduce{}, tiers, {.bytes = bytes, .machine = machine, .timing_only = true});
  const kohort::Group all{0, tiers.ranks, {.tiers = &tiers}};
  const int choice =
      Automatic::select(kohort::detail::query_of(kohort::Collective::all_reduce, bytes, all, {.networked = true}));
  fmt::print("{:6} ranks {:9} B  {:<20}{:12.1f} us\n", tiers.ranks, bytes, kohort::detail::catalogue[choice].name,
             report.seconds * 1e6);
}

template <class Tag>
void count_lines(Tag tag, const kohort::DomainMap& domains, std::size_t bytes) {
  const auto count = [&](const auto& algorithm, const kohort::Tiers& tiers) {
    const kohort::LineCounts lines =
        kohort::check(algorithm, tag, tiers, {.bytes = bytes, .timing_only = true, .domains = &domains}).lines;
    return fmt::format("{:>11} /{:>10}", lines.between_caches, lines.between_nodes);
  };
  const kohort::Tiers flat = kohort::Tiers::flat(domains.size());
  fmt::print("{:<15}{:8}{}{}{}\n", name_of(Tag::id), bytes, count(kohort::algorithm::OneShot{}, flat),
             count(kohort::algorithm::Automatic{}, flat), count(kohort::algorithm::Automatic{}, domains.tiers()));
}

void count_lines(int sockets, int caches, int cores) {
  if (std::min({sockets, caches, cores}) < 1 || static_cast<double>(sockets) * caches * cores > 4096)
    throw std::invalid_argument("a host must have 1 to 4,096 cores");
  const int ranks = sockets * caches * cores;
  for (const bool round_robin : {false, true}) {
    std::vector<int> cache_of(ranks), node_of(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const int core = round_robin ? rank % sockets * caches * cores + rank / sockets : rank;
      cache_of[rank] = core / cores;
      node_of[rank] = core / cores / caches;
    }
    const kohort::DomainMap domains(cache_of, node_of);
    fmt::print("\n{} sockets x {} caches x {} cores, ranks {}. Counts of lines between caches / between sockets.\n",
               sockets, caches, cores, round_robin ? "round the sockets" : "in blocks");
    fmt::print("{:<15}{:>8}{:>23}{:>23}{:>23}\n", "", "bytes", "one_shot", "without domains", "with domains");
    count_lines(kohort::Barrier{}, domains, 0);
    for (const std::size_t bytes : {8, 3 << 20}) count_lines(kohort::AllReduce{}, domains, bytes);
    for (const std::size_t bytes : {8, 3 << 20}) count_lines(kohort::Broadcast{}, domains, bytes);
    for (const std::size_t bytes : {8, 64 << 10}) count_lines(kohort::AllGather{}, domains, bytes);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words == std::vector<std::string>{"exact-sum"}) {
    time_exact_sum();
  } else if (words == std::vector<std::string>{"predict"}) {
    for (const int ranks : {64, 1024, 16384})
      for (const std::size_t bytes : {8, 64 << 10, 4 << 20}) predict(kohort::Tiers::grid(ranks, 16), bytes, {});
  } else if (words.size() == 7 && words[0] == "predict") {
    std::vector<int> hosts(std::stoul(words[1]), 0);
    hosts.resize(hosts.size() + std::stoul(words[2]), 1);
    const kohort::Placement placement(hosts);
    predict(placement.tiers(), std::stoul(words[3]),
            {.network = {std::stod(words[4]) / 1e6, std::stod(words[5]) / 1e6, std::stod(words[6]) * 1e9}});
  } else if (words == std::vector<std::string>{"lines"}) {
    for (const int caches : {3, 24}) count_lines(2, caches, 8);
  } else if (words.size() == 4 && words[0] == "lines") {
    count_lines(std::stoi(words[1]), std::stoi(words[2]), std::stoi(words[3]));
  } else {
    throw std::invalid_argument("unknown command");
  }
} catch (const std::exception& error) {
  fmt::print(stderr,
             "kohort-models: {}\nusage: kohort-models exact-sum | predict [A B BYTES LATENCY_US OVERHEAD_US GB_PER_S]"
             " | lines [SOCKETS CACHES CORES]\n",
             error.what());
  return 2;
}
