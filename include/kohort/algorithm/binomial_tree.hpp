#pragma once

#include <kohort/schedule/compose.hpp>

namespace kohort {
namespace detail {

/// A rank in the binomial tree of a call. Counted from the root, its subtree is the `reach` ranks from its
/// own on, and its children lie at the powers of two below that.
struct BinomialNode {
  int reach;
  int parent;        ///< -1 at the root.
  int farthest = 0;  ///< The distance to the last child; 0 for a leaf.

  KOKKOS_FUNCTION explicit BinomialNode(const Call& c) {
    const Group& g = c.group;
    const int place = g.wrap(g.rank - c.root);
    const int low_bit = place & -place;
    reach = place == 0 ? g.size : lesser(low_bit, g.size - place);
    parent = place == 0 ? -1 : g.wrap(g.rank - low_bit);
    for (int distance = 1; distance < reach; distance *= 2) farthest = distance;
  }

  [[nodiscard]] KOKKOS_FUNCTION int reach_of_child(int distance) const { return lesser(distance, reach - distance); }
};

}  // namespace detail

namespace algorithm {

/// Rooted collectives in ceil(log2 P) steps.
struct BinomialTree {
  static constexpr const char* name = "binomial_tree";

  KOKKOS_FUNCTION static constexpr Needs needs(Reduce, const Query&) { return {.scratch = 1}; }
  KOKKOS_FUNCTION static constexpr Needs needs(Gather, const Query& query) { return {.scratch = query.ranks}; }
  KOKKOS_FUNCTION static constexpr Needs needs(Scatter, const Query& query) { return {.scratch = query.ranks}; }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Broadcast, const Call& c, S& step) const {
    const Group& g = c.group;
    const detail::BinomialNode node(c);
    if (node.parent >= 0) detail::receive(step, g, node.parent, c.out);
    for (int distance = node.farthest; distance > 0; distance /= 2)
      detail::send(step, g, g.wrap(g.rank + distance), c.out);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Reduce, Call c, S& step) const {
    const Group& g = c.group;
    const detail::BinomialNode node(c);
    if (g.size == 1) detail::copy(step, c.in, c.out);
    const Chunks partial = node.parent < 0 ? c.out : c.workspace(c.in);
    Chunks so_far = c.in;
    for (int distance = 1; distance <= node.farthest; distance *= 2) {
      detail::receive(step, g, g.wrap(g.rank + distance), partial, so_far);
      so_far = partial;
    }
    if (node.parent >= 0) detail::send(step, g, node.parent, so_far);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    const Call rooted = c.part(c.group, c.in, c.out, 0, c.out);
    emit(Reduce{}, *this, rooted, step);
    emit(Broadcast{}, *this, rooted, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Gather, Call c, S& step) const {
    const Group& g = c.group;
    const detail::BinomialNode node(c);
    const Chunks subtree = node.parent < 0 ? c.out : c.workspace(c.out);
    detail::copy(step, c.in, subtree(g.rank));
    for (int distance = 1; distance <= node.farthest; distance *= 2)
      detail::receive(step, g, g.wrap(g.rank + distance), subtree(g.rank + distance, node.reach_of_child(distance)));
    if (node.parent >= 0) detail::send(step, g, node.parent, subtree(g.rank, node.reach));
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Scatter, Call c, S& step) const {
    const Group& g = c.group;
    const detail::BinomialNode node(c);
    const Chunks subtree = node.parent < 0 ? c.in : c.workspace(c.in);
    if (node.parent >= 0) detail::receive(step, g, node.parent, subtree(g.rank, node.reach));
    for (int distance = node.farthest; distance > 0; distance /= 2)
      detail::send(step, g, g.wrap(g.rank + distance), subtree(g.rank + distance, node.reach_of_child(distance)));
    detail::copy(step, subtree(g.rank), c.out);
  }
};

}  // namespace algorithm
}  // namespace kohort
