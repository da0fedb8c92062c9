#pragma once

// Larger collectives out of smaller ones.

#include <kohort/schedule/algorithm.hpp>

namespace kohort::detail {

/// Reduce-scatter, then all-gather. Partial sums live in the output.
template <class Reducing, class Gathering>
KOKKOS_FUNCTION void all_reduce_by_parts(const Reducing& reducing, const Gathering& gathering, const Call& c,
                                         Steps& step) {
  const Group& g = c.group;
  const Chunks out = c.split(c.out, g.size);
  const Chunks mine = out(g.rank);
  emit(ReduceScatter{}, reducing, c.part(g, c.split(c.in, g.size), mine, 0, out), step);
  emit(AllGather{}, gathering, c.part(g, mine, out), step);
}

/// Scatter, then all-gather, all in the output.
template <class Scattering, class Gathering>
KOKKOS_FUNCTION void broadcast_by_parts(const Scattering& scattering, const Gathering& gathering, const Call& c,
                                        Steps& step) {
  const Group& g = c.group;
  const Chunks out = c.split(c.out, g.size);
  const Chunks mine = out(g.rank);
  emit(Scatter{}, scattering, c.part(g, out, mine, c.root, out), step);
  emit(AllGather{}, gathering, c.part(g, mine, out), step);
}

/// Reduce-scatter, then gather. It needs one chunk of scratch.
template <class Reducing, class Gathering>
KOKKOS_FUNCTION void reduce_by_parts(const Reducing& reducing, const Gathering& gathering, Call c, Steps& step) {
  const Group& g = c.group;
  const Chunks work = c.split(g.rank == c.root ? c.out : c.workspace(c.in), g.size);
  const Chunks mine = work(g.rank);
  emit(ReduceScatter{}, reducing, c.part(g, c.split(c.in, g.size), mine, 0, work), step);
  emit(Gather{}, gathering, c.part(g, mine, work, c.root, work), step);
}

/// The columns that come first when a call is split in two at `numerator / denominator`.
KOKKOS_INLINE_FUNCTION std::size_t first_share(const Call& c, std::size_t numerator, std::size_t denominator) {
  const std::size_t share = c.width() / denominator * numerator + c.width() % denominator * numerator / denominator;
  return lesser(round_up(share, c.context.granule), c.width());
}

// Most steps have one of three shapes. Building them out of line keeps the algorithms quick to compile.

KOHORT_OUTLINE void copy(Steps& step, const Chunks& from, const Chunks& into) { step({.with = from, .into = into}); }

KOHORT_OUTLINE void send(Steps& step, const Group& g, int member, const Chunks& chunks) {
  step({.to = g.peer(member), .send = chunks});
}

KOHORT_OUTLINE void receive(Steps& step, const Group& g, int member, const Chunks& into, const Chunks& with = {}) {
  step({.from = g.peer(member), .with = with, .into = into});
}

KOHORT_OUTLINE void exchange(Steps& step, const Group& g, int to, const Chunks& chunks, int from, const Chunks& into,
                             const Chunks& with = {}) {
  step({.to = g.peer(to), .send = chunks, .from = g.peer(from), .with = with, .into = into});
}

}  // namespace kohort::detail
