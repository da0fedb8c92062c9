#pragma once

// Times the built-in algorithms against each other, on one communicator so that all use the same memory.

#include <map>

#include "../sampling.hpp"

namespace bench {

/// Microseconds, by the automatic selector's candidate. -1 is that selector's own choice.
using Times = std::map<int, double>;

class AlgorithmRace {
 public:
  AlgorithmRace(Arena& arena, const Case& c, kohort::Collective collective, int samples)
      : arena_(arena), case_(c), collective_(static_cast<int>(collective)), samples_(samples) {}

  /// The same on all ranks. `bytes` is of a block.
  [[nodiscard]] Times run(std::size_t bytes, bool automatic_too) const {
    using namespace kohort::detail;
    arena_.count = bytes / case_.element_bytes;
    const int candidates =
        arena_.comm->placement().hosts() > 1 ? static_cast<int>(catalogue.size()) : CheapestFlat::Candidates::size;
    std::map<int, std::vector<double>> times;
    std::map<int, int> iterations;
    std::vector<int> entrants;
    for (int algorithm = automatic_too ? -1 : 0; algorithm < candidates; ++algorithm)
      if (algorithm < 0 || ((catalogue[algorithm].served >> collective_) & 1U) != 0) entrants.push_back(algorithm);
    if (arena_.comm->placement().hosts() > 1 && only_moves(static_cast<kohort::Collective>(collective_)))
      entrants.push_back(requested_mpi);
    for (const int algorithm : entrants) {
      pin(algorithm);
      if (over_ranks<std::uint64_t>(case_.verify(arena_, Contestant::kohort), MPI_UINT64_T, MPI_SUM) != 0)
        throw std::runtime_error(fmt::format("{} of {} bytes gave a wrong result", case_.collective, bytes));
      iterations[algorithm] = iterations_for(case_, arena_, 500);
    }
    Times medians;
    for (int turn = 1; turn <= samples_; ++turn) {
      for (const auto& [algorithm, count] : iterations) {
        pin(algorithm);
        sample(case_, arena_, Contestant::kohort, count);  // the caches are as the last algorithm left them
        times[algorithm].push_back(sample(case_, arena_, Contestant::kohort, count));
        medians[algorithm] = median(times[algorithm]);
      }
      // One that is far behind stays behind.
      const double hopeless = 1.5 * best_of(medians).second;
      if (turn >= 3)
        std::erase_if(iterations,
                      [&](const auto& entry) { return entry.first >= 0 && medians[entry.first] > hopeless; });
    }
    pin(-1);
    return medians;
  }

  /// Among the pinned ones, if there are any.
  static std::pair<int, double> best_of(const Times& times) {
    return *std::min_element(times.lower_bound(0), times.end(),
                             [](const auto& a, const auto& b) { return a.second < b.second; });
  }

 private:
  void pin(int algorithm) const {
    kohort::detail::State& state = kohort::detail::Access::state(*arena_.comm);
    state.settings.requested[collective_] = {.call = static_cast<std::int8_t>(algorithm)};
    refresh_settings(*state.host, state, state.on_gpu);
  }

  Arena& arena_;
  const Case& case_;
  int collective_;
  int samples_;
};

}  // namespace bench
