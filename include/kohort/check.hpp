#pragma once

// Runs an algorithm on symbols, for all ranks in one thread. It needs neither Kokkos's run time nor a communicator.

#include <kohort/schedule/check/examination.hpp>
#include <kohort/topology/placement.hpp>

namespace kohort {

/// Checks one collective, out of place and in place, on `Tiers::grid(...)` or a placement's `tiers()`.
template <Algorithm A, CollectiveTag Tag>
  requires detail::serves<A, Tag>
[[nodiscard]] CheckReport check(const A& algorithm, Tag tag, const Tiers& tiers, const CheckOptions& options = {}) {
  return detail::Examination(algorithm, tag, tiers, options).check();
}

template <Algorithm A, CollectiveTag Tag>
  requires detail::serves<A, Tag>
[[nodiscard]] CheckReport check(const A& algorithm, Tag tag, int ranks, const CheckOptions& options = {}) {
  return check(algorithm, tag, Tiers::flat(ranks), options);
}

/// The schedule as a table of ranks by steps. It is for people to read, and its layout may change.
template <Algorithm A, CollectiveTag Tag>
  requires detail::serves<A, Tag>
[[nodiscard]] std::string draw(const A& algorithm, Tag tag, const Tiers& tiers, const CheckOptions& options = {}) {
  return detail::Examination(algorithm, tag, tiers, options).draw();
}

template <Algorithm A, CollectiveTag Tag>
  requires detail::serves<A, Tag>
[[nodiscard]] std::string draw(const A& algorithm, Tag tag, int ranks, const CheckOptions& options = {}) {
  return draw(algorithm, tag, Tiers::flat(ranks), options);
}

}  // namespace kohort
