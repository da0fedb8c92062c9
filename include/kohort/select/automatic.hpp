#pragma once

#include <kohort/select/shortlist.hpp>

namespace kohort {
namespace detail {

template <class... More>
using FlatCandidatesAnd =
    Candidates<algorithm::OneShot, algorithm::TwoShot, algorithm::RecursiveDoubling, algorithm::Bruck,
               algorithm::BinomialTree, algorithm::Ring, algorithm::BidirectionalRing, algorithm::HalvingDoubling,
               algorithm::DoubleBinaryTree, algorithm::ScatterGather<>, algorithm::Pairwise, More...>;

/// Whether a candidate folds in rank order. Those that do are Direct's, and come first.
KOHORT_INLINE constexpr bool keeps_order(int candidate) { return algorithm::Direct::Candidates::size > candidate; }

/// The number by which KOHORT_ALGORITHM requests Direct, which is a selector and not a candidate.
inline constexpr int requested_direct = 100;
/// The same for MPI's own collective, which has no steps. No selector sees this one.
inline constexpr int requested_mpi = 101;

/// Between two ranks, or a few that share memory, Direct's rule decides: the model would take more time than it
/// could save.
KOHORT_INLINE constexpr bool is_obvious(int ranks, bool networked) { return ranks <= (networked ? 2 : few_ranks); }

/// Picks the candidate on the shortlist that the cost model finds cheapest, and the first of equals.
template <class List>
struct Cheapest;
template <class... As>
struct Cheapest<kohort::Candidates<As...>> {
  using Candidates = kohort::Candidates<As...>;
  static constexpr bool chooses_freely = true;

  KOHORT_INLINE static constexpr int select(const Query& query) {
    // Even a few members of an outer level stand for many ranks.
    const bool outer_level = !(ByLevels<As> || ...) && goes_by_count(query);
    const bool obvious = is_obvious(query.ranks, query.networked) && !outer_level;
    if (query.requested == requested_direct || (obvious && query.requested < 0))
      return algorithm::Direct::select(query);
    return search(query, greater(query.largest_group, 1)).index;
  }

  KOKKOS_FUNCTION static constexpr double cost(const Query& query, int sharing) {
    return search(query, sharing).seconds;
  }

 private:
  struct Choice {
    int index = 0;
    double seconds = infinite_cost;
  };

  KOHORT_OUTLINE static constexpr Choice search(const Query& query, int sharing) {
    // An unordered algorithm that was asked for stays chosen, so that an ordered call is refused.
    const std::uint32_t sets[] = {served<As>...};
    const int wanted = query.requested;
    if (wanted >= 0 && wanted < Candidates::size && ((sets[wanted] >> static_cast<int>(query.collective)) & 1U) != 0)
      return {wanted, 0};
    // With counts unknown, only a direct exchange is sure to move no more than it must.
    if (form_of(query.collective).uneven) return {0, 0};
    const Estimate estimate(query, sharing);
    const double seconds[] = {estimate.of(As{})...};
    const Shortlist listed = KOHORT_DEVICE_PASS ? ~Shortlist{0} : shortlist<As...>(query);
    Choice best;
    for (int i = 0; i < Candidates::size; ++i)
      if (((listed >> i) & 1U) != 0 && seconds[i] < best.seconds) best = {i, seconds[i]};
    return best;
  }
};

/// The size from which two shots are quicker than one for a query, to within a factor of two.
KOHORT_LAZY
std::size_t one_shot_below(Query query) {
  constexpr std::size_t never = ~std::size_t{0};
  if (is_obvious(query.ranks, query.networked)) {
    query.bytes = algorithm::Direct::one_shot_below(query.ranks, query.networked);
    return query.ranks > 1 && algorithm::Direct::select(query) == 1 ? query.bytes : never;
  }
  for (query.bytes = 1; query.bytes < std::size_t{1} << 40; query.bytes *= 2)
    if (const Estimate estimate(query); estimate.of(algorithm::TwoShot{}) < estimate.of(algorithm::OneShot{}))
      return query.bytes;
  return never;
}

using CheapestFlat = Cheapest<FlatCandidatesAnd<>>;
using AcrossHosts = algorithm::LevelByLevel<CheapestFlat, CheapestFlat>;

}  // namespace detail

namespace algorithm {

/// The default selector. It can be evaluated at compile time.
struct Automatic : detail::Cheapest<detail::FlatCandidatesAnd<LevelByLevel<detail::CheapestFlat, detail::AcrossHosts>,
                                                              Pipelined<detail::CheapestFlat, detail::AcrossHosts>,
                                                              TwoAxis<detail::CheapestFlat, detail::CheapestFlat>>> {
  static constexpr const char* name = "automatic";
};

/// The same among the algorithms that ignore the topology, for use as a level of a composition.
using AutomaticFlat = detail::CheapestFlat;

}  // namespace algorithm
}  // namespace kohort
