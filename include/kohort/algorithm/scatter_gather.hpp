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

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Broadcast, const Call& c, S& step) const
    requires detail::Emits<Rooted, Scatter, S> && detail::Emits<Symmetric, AllGather, S>
  {
    detail::broadcast_by_parts(rooted, symmetric, c, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Reduce, const Call& c, S& step) const
    requires detail::Emits<Rooted, Gather, S> && detail::Emits<Symmetric, ReduceScatter, S>
  {
    detail::reduce_by_parts(symmetric, rooted, c, step);
  }
};

}  // namespace kohort::algorithm
