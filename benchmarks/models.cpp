// Figures that need no second rank.
//
//   kohort-models exact-sum                     the cost of ExactSum beside a plain sum
//   kohort-models predict                       all-reduce on large machines, under the default model
//   kohort-models predict A B BYTES LATENCY_US OVERHEAD_US GB_PER_S
//                                               all-reduce on two hosts of A and B ranks, under this network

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
  } else {
    throw std::invalid_argument("unknown command");
  }
} catch (const std::exception& error) {
  fmt::print(
      stderr,
      "kohort-models: {}\nusage: kohort-models exact-sum | predict [A B BYTES LATENCY_US OVERHEAD_US GB_PER_S]\n",
      error.what());
  return 2;
}
