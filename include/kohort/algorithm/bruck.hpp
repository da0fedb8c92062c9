#pragma once

#include <kohort/schedule/compose.hpp>

namespace kohort::algorithm {

/// Circulant schedules: in each step every rank sends the same distance round the ring. They take
/// ceil(log2 P) steps for any P.
struct Bruck {
  static constexpr const char* name = "bruck";

  KOKKOS_FUNCTION static constexpr Needs needs(ReduceScatter, const Query& query) { return {.scratch = query.ranks}; }
  KOKKOS_FUNCTION static constexpr Needs needs(AllToAll, const Query& query) { return {.scratch = query.ranks}; }

  /// A rank holds the chunks from its own on, and doubles them.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllGather, const Call& c, S& step) const {
    const Group& g = c.group;
    detail::copy(step, c.in, c.out(g.rank));
    for (int held = 1; held < g.size; held *= 2) {
      const int n = detail::lesser(held, g.size - held);
      detail::exchange(step, g, g.wrap(g.rank - held), c.out(g.rank, n), g.wrap(g.rank + held),
                       c.out(g.rank + held, n));
    }
  }

  /// A rank holds partial sums of the chunks from its own on, and hands the far half to their first owner.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(ReduceScatter, Call c, S& step) const {
    const Group& g = c.group;
    const Chunks partial = c.workspace(c.in);
    if (g.size == 1) detail::copy(step, c.in, c.out);
    else if (g.size % 2 == 1) detail::copy(step, c.in(g.rank + g.size / 2), partial(g.rank + g.size / 2));
    for (int held = g.size; held > 1; held = (held + 1) / 2) {
      const int kept = (held + 1) / 2;
      const int n = held - kept;
      const Chunks& mine = held == g.size ? c.in : partial;
      detail::exchange(step, g, g.wrap(g.rank + kept), mine(g.rank + kept, n), g.wrap(g.rank - kept),
                       held == 2 ? c.out : partial(g.rank, n), mine(g.rank, n));
    }
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    detail::all_reduce_by_parts(*this, *this, c, step);
  }

  /// The block that must travel a distance d hops once for each bit of d.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllToAll, Call c, S& step) const {
    const Group& g = c.group;
    const Chunks by_distance = c.scratch(c.in);
    detail::copy(step, c.in(g.rank, g.size), by_distance);
    for (int bit = 1; bit < g.size; bit *= 2) {
      const Chunks hopping = by_distance.with_bit(bit);
      detail::exchange(step, g, g.wrap(g.rank + bit), hopping, g.wrap(g.rank - bit), hopping);
    }
    detail::copy(step, by_distance, c.out.descending(g.rank, g.size));
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Barrier, const Call& c, S& step) const {
    for (int distance = 1; distance < c.group.size; distance *= 2)
      step({.to = c.group.next(distance), .from = c.group.prev(distance)});
  }
};

}  // namespace kohort::algorithm
