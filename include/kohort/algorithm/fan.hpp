#pragma once

#include <kohort/schedule/compose.hpp>

namespace kohort::detail {

/// A wide tree round a group's first member, for data too short to share out. Each other member has one message. With
/// no chunks, the two directions are the halves of a barrier.
struct Fan {
  static constexpr const char* name = "fan";
  static constexpr int radix = few_ranks;

  /// Partial sums live in the output.
  KOHORT_OUTLINE void schedule(Reduce, const Call& c, Steps& step) const {
    const Group& g = c.group;
    if (g.size == 1 && c.out) copy(step, c.in, c.out);
    const int reach = reach_of(g);
    for (int stride = 1; stride < reach; stride *= radix)
      step({.from = family(g, stride), .with = stride == 1 ? c.in : c.out, .into = c.out});
    if (g.rank > 0) send(step, g, parent_of(g), reach == 1 ? c.in : c.out);
  }

  KOHORT_OUTLINE void schedule(Broadcast, const Call& c, Steps& step) const {
    const Group& g = c.group;
    if (g.rank > 0) receive(step, g, parent_of(g), c.out);
    const int reach = reach_of(g);
    for (int stride = span_of(g) / radix; stride > 0; stride /= radix)
      if (stride < reach) step({.to = family(g, stride), .send = c.out});
  }

 private:
  /// The power of the radix that this member's subtree would fill in a group with no end.
  KOKKOS_FUNCTION static int span_of(const Group& g) {
    int span = 1;
    while (span < g.size && g.rank % (span * radix) == 0) span *= radix;
    return span;
  }
  KOKKOS_FUNCTION static int reach_of(const Group& g) { return lesser(span_of(g), g.size - g.rank); }
  KOKKOS_FUNCTION static int parent_of(const Group& g) { return g.rank - g.rank % (span_of(g) * radix); }

  /// This member, and its children of one generation.
  KOKKOS_FUNCTION static Peers family(const Group& g, int stride) {
    return {g, g.rank, lesser(int{radix}, divide_up(g.size - g.rank, stride)), stride};
  }
};

}  // namespace kohort::detail
