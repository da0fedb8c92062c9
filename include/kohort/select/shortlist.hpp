#pragma once

// Narrows the automatic selector's candidates by the cache lines that they move. The cost model has one price for all
// of a host's memory, so it cannot tell them apart; it decides among those that are left.

#include <kohort/select/cost.hpp>
#include <kohort/select/lines.hpp>

namespace kohort::detail {

/// Bit i stands for candidate i.
using Shortlist = std::uint32_t;

template <class A>
inline constexpr bool is_level_by_level = false;
template <class Inner, class Outer>
inline constexpr bool is_level_by_level<algorithm::LevelByLevel<Inner, Outer>> = true;

template <std::same_as<bool>... Bs>
KOHORT_INLINE constexpr Shortlist shortlist_of(Bs... listed) {
  Shortlist list = 0;
  int i = 0;
  ((list |= Shortlist{listed} << i++), ...);
  return list;
}

/// Whether the lines that cross between domains decide.
KOHORT_INLINE constexpr bool goes_by_count(const Query& query) {
  return query.across_domains && !query.ordered && has_levels(query.collective);
}

/// Whether each of many ranks that share memory would read a line from all the others, where a tree would combine
/// those.
template <class A>
KOHORT_INLINE constexpr bool wastes_lines([[maybe_unused]] const Query& query) {
  if constexpr (OneOf<A, algorithm::OneShot, algorithm::TwoShot>) {
    if (query.networked || query.on_devices || query.ordered || query.ranks <= few_ranks) return false;
    if (std::same_as<A, algorithm::TwoShot>) return query.bytes < cache_line * static_cast<std::size_t>(query.ranks);
    const Form form = form_of(query.collective);
    return !form.rooted && (!(form.in_blocks || form.out_blocks) || query.bytes < cache_line);
  } else {
    return false;
  }
}

template <class A>
KOKKOS_FUNCTION constexpr double lines_of([[maybe_unused]] const Query& query) {
  if constexpr (ByLevels<A>) return infinite_cost;
  else return can_run<A>(query) ? lines(A{}, Problem::of(query)) : infinite_cost;
}

template <class... As>
KOHORT_OUTLINE constexpr Shortlist shortlist(const Query& query) {
  if (!goes_by_count(query)) return shortlist_of(!wastes_lines<As>(query)...);
  if constexpr ((ByLevels<As> || ...)) {
    // Levels take data over D - 1 of the boundaries between D domains, which is the least, and a ring over all D.
    // Levels also take all blocks through one rank of each domain, so for those the ring stays in the race.
    const Form form = form_of(query.collective);
    const bool blocks = form.in_blocks || form.out_blocks;
    return shortlist_of((is_level_by_level<As> || (blocks && std::same_as<As, algorithm::Ring>))...);
  } else {
    // At an outer level each member is in a domain of its own, so every line crosses.
    const double counts[] = {lines_of<As>(query)...};
    double fewest = infinite_cost;
    for (const double count : counts) fewest = lesser(fewest, count);
    constexpr double rounding = 1 + 1e-9;
    Shortlist list = 0;
    for (std::size_t i = 0; i < sizeof...(As); ++i) list |= Shortlist{counts[i] <= fewest * rounding} << i;
    return list;
  }
}

}  // namespace kohort::detail
