#pragma once

#include <kohort/schedule/compose.hpp>

namespace kohort::algorithm {

/// In step s, the two ranks whose numbers add up to s swap blocks. No link carries two messages at once, and
/// a block is overwritten only by the step that sends it.
struct Pairwise {
  static constexpr const char* name = "pairwise";

  template <detail::OneOf<AllToAll, AllToAllV> Tag, StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Tag, const Call& c, S& step) const {
    const Group& g = c.group;
    for (int s = 0; s < g.size; ++s) {
      const int partner = g.wrap(s - g.rank);
      if (partner == g.rank) detail::copy(step, c.in(partner), c.out(partner));
      else detail::exchange(step, g, partner, c.in(partner), partner, c.out(partner));
    }
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllGather, const Call& c, S& step) const {
    const Group& g = c.group;
    for (int s = 0; s < g.size; ++s) {
      const int partner = g.wrap(s - g.rank);
      if (partner == g.rank) detail::copy(step, c.in, c.out(partner));
      else detail::exchange(step, g, partner, c.in, partner, c.out(partner));
    }
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(ReduceScatter, const Call& c, S& step) const {
    const Group& g = c.group;
    detail::copy(step, c.in(g.rank), c.out);
    for (int s = 0; s < g.size; ++s) {
      const int partner = g.wrap(s - g.rank);
      if (partner != g.rank) detail::exchange(step, g, partner, c.in(partner), partner, c.out, c.out);
    }
  }
};

}  // namespace kohort::algorithm
