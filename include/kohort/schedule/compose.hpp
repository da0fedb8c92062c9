#pragma once

// Larger collectives out of smaller ones.

#include <kohort/schedule/algorithm.hpp>

namespace kohort::detail {

/// Whether an algorithm can be part of a schedule that gives its steps to `S`.
template <class A, class Tag, class S>
concept Emits = serves<A, Tag> && (std::same_as<S, Steps> || inlines<A, Tag>);

/// Reduce-scatter, then all-gather. Partial sums live in the output.
template <class Reducing, class Gathering, StepConsumer S>
KOHORT_PATH_INLINE void all_reduce_by_parts(const Reducing& reducing, const Gathering& gathering, const Call& c,
                                            S& step) {
  const Group& g = c.group;
  const Chunks out = c.split(c.out, g.size);
  const Chunks mine = out(g.rank);
  emit(ReduceScatter{}, reducing, c.part(g, c.split(c.in, g.size), mine, 0, out), step);
  emit(AllGather{}, gathering, c.part(g, mine, out), step);
}

/// Scatter, then all-gather, all in the output.
template <class Scattering, class Gathering, StepConsumer S>
KOHORT_PATH_INLINE void broadcast_by_parts(const Scattering& scattering, const Gathering& gathering, const Call& c,
                                           S& step) {
  const Group& g = c.group;
  const Chunks out = c.split(c.out, g.size);
  const Chunks mine = out(g.rank);
  emit(Scatter{}, scattering, c.part(g, out, mine, c.root, out), step);
  emit(AllGather{}, gathering, c.part(g, mine, out), step);
}

/// Reduce-scatter, then gather. It needs one chunk of scratch.
template <class Reducing, class Gathering, StepConsumer S>
KOHORT_PATH_INLINE void reduce_by_parts(const Reducing& reducing, const Gathering& gathering, Call c, S& step) {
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

// Most steps have one of these shapes.

template <StepConsumer S>
KOHORT_PATH_INLINE void copy(S& step, const Chunks& from, const Chunks& into) {
  step({.with = from, .into = into});
}

template <StepConsumer S>
KOHORT_PATH_INLINE void send(S& step, const Group& g, int member, const Chunks& chunks) {
  step({.to = g.peer(member), .send = chunks});
}

template <StepConsumer S>
KOHORT_PATH_INLINE void receive(S& step, const Group& g, int member, const Chunks& into, const Chunks& with = {}) {
  step({.from = g.peer(member), .with = with, .into = into});
}

template <StepConsumer S>
KOHORT_PATH_INLINE void exchange(S& step, const Group& g, int to, const Chunks& chunks, int from, const Chunks& into,
                                 const Chunks& with = {}) {
  step({.to = g.peer(to), .send = chunks, .from = g.peer(from), .with = with, .into = into});
}

// Recorded steps are built out of line, which keeps the algorithms quick to compile.

KOHORT_OUTLINE void copy(Steps& step, const Chunks& from, const Chunks& into) { copy<Steps>(step, from, into); }

KOHORT_OUTLINE void send(Steps& step, const Group& g, int member, const Chunks& chunks) {
  send<Steps>(step, g, member, chunks);
}

KOHORT_OUTLINE void receive(Steps& step, const Group& g, int member, const Chunks& into, const Chunks& with = {}) {
  receive<Steps>(step, g, member, into, with);
}

KOHORT_OUTLINE void exchange(Steps& step, const Group& g, int to, const Chunks& chunks, int from, const Chunks& into,
                             const Chunks& with = {}) {
  exchange<Steps>(step, g, to, chunks, from, into, with);
}

}  // namespace kohort::detail
