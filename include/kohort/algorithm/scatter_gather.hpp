#pragma once

#include <kohort/algorithm/binomial_tree.hpp>
#include <kohort/algorithm/bruck.hpp>
#include <kohort/schedule/compose.hpp>

namespace kohort::algorithm {

/// A broadcast as a scatter and an all-gather, and a reduce as a reduce-scatter and a gather. No rank moves
/// more than twice the buffer.
template <Algorithm Rooted = BinomialTree, Algorithm Symmetric = Bruck>
struct ScatterGather {
  static constexpr const char* name = "scatter_gather";
  static constexpr std::uint32_t parts = detail::mix(3 * detail::parts_hash<Rooted>, detail::parts_hash<Symmetric>);
  Rooted rooted{};
  Symmetric symmetric{};

  KOKKOS_FUNCTION static constexpr Needs needs(Reduce, const Query&) { return {.scratch = 1}; }

  KOKKOS_FUNCTION void schedule(Broadcast, const Call& c, Steps& step) const
    requires detail::serves<Rooted, Scatter> && detail::serves<Symmetric, AllGather>
  {
    detail::broadcast_by_parts(rooted, symmetric, c, step);
  }

  KOKKOS_FUNCTION void schedule(Reduce, const Call& c, Steps& step) const
    requires detail::serves<Rooted, Gather> && detail::serves<Symmetric, ReduceScatter>
  {
    detail::reduce_by_parts(symmetric, rooted, c, step);
  }
};

}  // namespace kohort::algorithm
