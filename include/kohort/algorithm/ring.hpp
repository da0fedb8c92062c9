#pragma once

#include <kohort/schedule/compose.hpp>
#include <kohort/schedule/pipeline.hpp>

namespace kohort::algorithm {

/// Each rank talks to its two neighbours only. It moves the fewest bytes, in the most steps.
struct Ring {
  static constexpr const char* name = "ring";
  int direction = 1;  ///< 1 or -1.

  KOKKOS_FUNCTION static constexpr Needs needs(ReduceScatter, const Query&) { return {.scratch = 1}; }
  KOKKOS_FUNCTION static constexpr Needs needs(Reduce, const Query&) { return {.scratch = 1}; }

  KOKKOS_FUNCTION void schedule(AllGather, const Call& c, Steps& step) const {
    const Group& g = c.group;
    detail::copy(step, c.in, c.out(g.rank));
    for (int s = 1; s < g.size; ++s)
      detail::exchange(step, g, behind(g, -1), c.out(behind(g, s - 1)), behind(g, 1), c.out(behind(g, s)));
  }

  /// A chunk starts just past its owner and gains one rank's data at each hop.
  KOKKOS_FUNCTION void schedule(ReduceScatter, Call c, Steps& step) const {
    const Group& g = c.group;
    if (g.size == 1) detail::copy(step, c.in, c.out);
    const Chunks partial = c.workspace(c.in, true);
    for (int s = 1; s < g.size; ++s) {
      const int arriving = behind(g, s + 1);
      detail::exchange(step, g, behind(g, -1), (s == 1 ? c.in : partial)(behind(g, s)), behind(g, 1),
                       s == g.size - 1 ? c.out : partial(arriving), c.in(arriving));
    }
  }

  KOKKOS_FUNCTION void schedule(AllReduce, const Call& c, Steps& step) const {
    detail::all_reduce_by_parts(*this, *this, c, step);
  }

  KOKKOS_FUNCTION void schedule(Broadcast, const Call& c, Steps& step) const { detail::flow_down(chain(c), c, step); }

  KOKKOS_FUNCTION void schedule(Reduce, Call c, Steps& step) const {
    const Chunks partial = c.group.rank == c.root ? c.out : c.workspace(c.in);
    detail::flow_up(chain(c), c, partial, step);
  }

  KOKKOS_FUNCTION void schedule(Barrier, const Call& c, Steps& step) const {
    for (int s = 1; s < c.group.size; ++s) step({.to = c.group.next(direction), .from = c.group.prev(direction)});
  }

 private:
  [[nodiscard]] KOKKOS_FUNCTION int behind(const Group& g, int hops) const { return g.wrap(g.rank - hops * direction); }

  /// The ring, cut open just before the root.
  [[nodiscard]] KOKKOS_FUNCTION detail::TreeNode chain(const Call& c) const {
    const Group& g = c.group;
    return {.parent = g.rank == c.root ? Peers{} : g.prev(direction),
            .children = behind(g, -1) == c.root ? Peers{} : g.next(direction)};
  }
};

/// Half of each chunk goes round the ring each way, which uses both directions of every link.
struct BidirectionalRing {
  static constexpr const char* name = "bidirectional_ring";

  KOKKOS_FUNCTION static constexpr Needs needs(ReduceScatter, const Query&) { return {.scratch = 1}; }

  template <CollectiveTag Tag>
    requires std::derived_from<Tag, AllGather> || std::derived_from<Tag, ReduceScatter> ||
             detail::OneOf<Tag, AllReduce, Broadcast>
  KOKKOS_FUNCTION void schedule(Tag tag, const Call& c, Steps& step) const {
    const std::size_t half = detail::first_share(c, 1, 2);
    Call back = c.columns(half, c.width());
    back.context.scratch_used += half;
    step.together([&] { emit(tag, Ring{1}, c.columns(0, half), step); }, [&] { emit(tag, Ring{-1}, back, step); });
  }
};

}  // namespace kohort::algorithm
