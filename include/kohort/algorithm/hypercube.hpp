#pragma once

// Algorithms that pair ranks across the bits of their numbers.

#include <kohort/schedule/compose.hpp>

namespace kohort {
namespace detail {

/// The largest hypercube in a group. The first corners stand for two ranks each: the even one takes part, and
/// the odd one hands it its data beforehand and gets the result afterwards.
struct Hypercube {
  int corners = 1;
  int doubled;
  int corner;
  bool paired;
  bool idle;

  KOKKOS_FUNCTION explicit Hypercube(const Group& g) {
    while (corners <= g.size / 2) corners *= 2;
    doubled = g.size - corners;
    paired = g.rank < 2 * doubled;
    idle = paired && g.rank % 2 == 1;
    corner = paired ? g.rank / 2 : g.rank - doubled;
  }

  [[nodiscard]] KOKKOS_FUNCTION int rank_at(int c) const { return c + lesser(c, doubled); }

  /// The chunks of the ranks in the sub-cube of `size` corners that holds corner `c`.
  [[nodiscard]] KOHORT_INLINE_ON_DEVICE Chunks span(const Chunks& chunks, int c, int size) const {
    const int first = c & ~(size - 1);
    return chunks(rank_at(first), rank_at(first + size) - rank_at(first));
  }
};

/// All that a rank outside the cube does.
template <StepConsumer S>
KOHORT_PATH_INLINE void hand_over(const Call& c, S& step) {
  send(step, c.group, c.group.rank - 1, c.in);
  receive(step, c.group, c.group.rank - 1, c.out);
}

}  // namespace detail

namespace algorithm {

/// Whole buffers are exchanged at doubling distances: the fewest steps with one peer a step.
struct RecursiveDoubling {
  static constexpr const char* name = "recursive_doubling";

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    const Group& g = c.group;
    const detail::Hypercube cube(g);
    if (g.size == 1) detail::copy(step, c.in, c.out);
    if (cube.idle) return detail::hand_over(c, step);
    if (cube.paired) detail::receive(step, g, g.rank + 1, c.out, c.in);
    for (int bit = 1; bit < cube.corners; bit *= 2) {
      const int partner = cube.rank_at(cube.corner ^ bit);
      const Chunks& mine = bit == 1 && !cube.paired ? c.in : c.out;
      detail::exchange(step, g, partner, mine, partner, c.out, mine);
    }
    if (cube.paired) detail::send(step, g, g.rank + 1, c.out);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllGather, const Call& c, S& step) const {
    const Group& g = c.group;
    const detail::Hypercube cube(g);
    detail::copy(step, c.in, c.out(g.rank));
    if (cube.idle) {
      detail::send(step, g, g.rank - 1, c.in);
      detail::receive(step, g, g.rank - 1, c.out(g.rank + 1, g.size - 1));
      return;
    }
    if (cube.paired) detail::receive(step, g, g.rank + 1, c.out(g.rank + 1));
    for (int bit = 1; bit < cube.corners; bit *= 2) {
      const int partner = cube.rank_at(cube.corner ^ bit);
      detail::exchange(step, g, partner, cube.span(c.out, cube.corner, bit), partner,
                       cube.span(c.out, cube.corner ^ bit, bit));
    }
    if (cube.paired) detail::send(step, g, g.rank + 1, c.out(g.rank + 2, g.size - 1));
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(InclusiveScan, const Call& c, S& step) const {
    if (c.group.size == 1) detail::copy(step, c.in, c.out);
    scan(c.group, 0, c.in, c.out, step);
  }

  /// A shift by one rank, then an inclusive scan without rank 0.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(ExclusiveScan, const Call& c, S& step) const {
    const Group& g = c.group;
    step({.to = g.peers(g.rank + 1, g.rank + 1 < g.size ? 1 : 0),
          .send = c.in,
          .from = g.peers(g.rank - 1, g.rank > 0 ? 1 : 0),
          .into = g.rank > 0 ? c.out : Chunks{}});
    if (g.rank > 0) scan(g, 1, c.out, c.out, step);
  }

 private:
  template <StepConsumer S>
  KOHORT_PATH_INLINE static void scan(const Group& g, int first, const Chunks& in, const Chunks& out, S& step) {
    for (int distance = 1; distance < g.size - first; distance *= 2) {
      const Chunks& mine = distance == 1 ? in : out;
      step({.to = g.peers(g.rank + distance, g.rank + distance < g.size ? 1 : 0),
            .send = mine,
            .from = g.peers(g.rank - distance, g.rank - distance >= first ? 1 : 0),
            .with = mine,
            .into = out});
    }
  }
};

/// Reduces by halving the data at each step, and gathers by doubling it.
struct HalvingDoubling {
  static constexpr const char* name = "halving_doubling";

  KOKKOS_FUNCTION static constexpr Needs needs(ReduceScatter, const Query& query) { return {.scratch = query.ranks}; }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(ReduceScatter, Call c, S& step) const {
    const Group& g = c.group;
    const detail::Hypercube cube(g);
    if (g.size == 1) detail::copy(step, c.in, c.out);
    if (cube.idle) return detail::hand_over(c, step);
    const Chunks partial = c.workspace(c.in);
    if (cube.paired) detail::receive(step, g, g.rank + 1, partial, c.in);
    for (int bit = cube.corners / 2; bit > 0; bit /= 2) {
      const int partner = cube.rank_at(cube.corner ^ bit);
      const Chunks& mine = bit == cube.corners / 2 && !cube.paired ? c.in : partial;
      detail::exchange(step, g, partner, cube.span(mine, cube.corner ^ bit, bit), partner,
                       bit == 1 && !cube.paired ? c.out : cube.span(partial, cube.corner, bit),
                       cube.span(mine, cube.corner, bit));
    }
    if (cube.paired) {
      detail::send(step, g, g.rank + 1, partial(g.rank + 1));
      detail::copy(step, partial(g.rank), c.out);
    }
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllGather tag, const Call& c, S& step) const {
    emit(tag, RecursiveDoubling{}, c, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    detail::all_reduce_by_parts(*this, RecursiveDoubling{}, c, step);
  }
};

}  // namespace algorithm
}  // namespace kohort
