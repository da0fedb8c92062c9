#pragma once

#include <concepts>
#include <kohort/platform/caches.hpp>
#include <kohort/schedule/compose.hpp>

namespace kohort::algorithm {

/// Every collective in one step: each rank sends straight to those that need its data.
struct OneShot {
  static constexpr const char* name = "one_shot";
  static constexpr bool ordered = true;

  template <StepConsumer S>
  KOHORT_INLINE void schedule(Barrier, const Call& c, S& step) const {
    step({.to = c.group.all(), .from = c.group.all()});
  }

  template <StepConsumer S>
  KOHORT_INLINE void schedule(Broadcast, const Call& c, S& step) const {
    if (c.group.rank == c.root) step({.to = c.group.all(), .send = c.out});
    else step({.from = c.group.peer(c.root), .into = c.out});
  }

  template <StepConsumer S>
  KOHORT_INLINE void schedule(Reduce, const Call& c, S& step) const {
    if (c.group.rank == c.root) step({.from = c.group.all(), .with = c.in, .into = c.out});
    else step({.to = c.group.peer(c.root), .send = c.in});
  }

  template <StepConsumer S>
  KOHORT_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    step({.to = c.group.all(), .send = c.in, .from = c.group.all(), .with = c.in, .into = c.out});
  }

  template <StepConsumer S>
  KOHORT_INLINE void schedule(ReduceScatter, const Call& c, S& step) const {
    const Group& g = c.group;
    step({.to = g.all(), .send = c.in.each(), .from = g.all(), .with = c.in(g.rank), .into = c.out});
  }

  template <detail::OneOf<Gather, GatherV> Tag, StepConsumer S>
  KOHORT_INLINE void schedule(Tag, const Call& c, S& step) const {
    if (c.group.rank == c.root) step({.from = c.group.all(), .with = c.in, .into = c.out.each()});
    else step({.to = c.group.peer(c.root), .send = c.in});
  }

  template <detail::OneOf<Scatter, ScatterV> Tag, StepConsumer S>
  KOHORT_INLINE void schedule(Tag, const Call& c, S& step) const {
    if (c.group.rank == c.root) step({.to = c.group.all(), .send = c.in.each(), .with = c.in(c.root), .into = c.out});
    else step({.from = c.group.peer(c.root), .into = c.out});
  }

  template <StepConsumer S>
  KOHORT_INLINE void schedule(AllGather, const Call& c, S& step) const {
    step({.to = c.group.all(), .send = c.in, .from = c.group.all(), .with = c.in, .into = c.out.each()});
  }

  /// Among many ranks, groups of them meet in pairs, so that few messages are under way at once. In round s those are
  /// the groups whose numbers add up to s, so a block is overwritten only by the step that sends it. Uneven blocks
  /// are often mostly empty, and would then only wait for each other's rounds.
  template <detail::OneOf<AllToAll, AllToAllV> Tag, StepConsumer S>
  KOHORT_INLINE void schedule(Tag, const Call& c, S& step) const {
    const Group& g = c.group;
    constexpr int width = 32;
    const bool at_once = KOHORT_DEVICE_PASS || std::same_as<Tag, AllToAllV> || g.size <= 2 * width;
    const int groups = at_once ? 1 : detail::divide_up(g.size, width);
    const int own = at_once ? 0 : g.rank / width;
    for (int s = 0; s < groups; ++s) {
      const int first = (s < own ? s + groups - own : s - own) * width;
      const Peers peers = at_once ? g.all() : g.peers(first, detail::lesser(width, g.size - first));
      step({.to = peers,
            .send = c.in.each(),
            .from = peers,
            .with = first == own * width ? c.in(g.rank) : Chunks{},
            .into = c.out.each()});
    }
  }

  template <detail::OneOf<InclusiveScan, ExclusiveScan> Tag, StepConsumer S>
  KOHORT_INLINE void schedule(Tag, const Call& c, S& step) const {
    const Group& g = c.group;
    constexpr bool inclusive = std::same_as<Tag, InclusiveScan>;
    step({.to = g.peers(g.rank + 1, g.size - g.rank - 1),
          .send = c.in,
          .from = g.peers(0, g.rank),
          .with = inclusive ? c.in : Chunks{},
          .into = inclusive || g.rank > 0 ? c.out : Chunks{}});
  }
};

/// Two direct steps, between which each rank owns one chunk of the buffer.
struct TwoShot {
  static constexpr const char* name = "two_shot";
  static constexpr bool ordered = true;

  /// In shared memory, a tile is still in its owner's cache when the second step reads it.
  KOKKOS_FUNCTION static constexpr Needs needs(AllReduce, const Query& query) {
    return {.tile_bytes = query.networked ? 0 : static_cast<std::size_t>(query.ranks) * (128U << 10)};
  }
  KOKKOS_FUNCTION static constexpr Needs needs(Reduce, const Query&) { return {.scratch = 1}; }

  template <StepConsumer S>
  KOHORT_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    detail::all_reduce_by_parts(OneShot{}, OneShot{}, c, step);
  }
  template <StepConsumer S>
  KOHORT_INLINE void schedule(Broadcast, const Call& c, S& step) const {
    detail::broadcast_by_parts(OneShot{}, OneShot{}, c, step);
  }
  template <StepConsumer S>
  KOHORT_INLINE void schedule(Reduce, const Call& c, S& step) const {
    detail::reduce_by_parts(OneShot{}, OneShot{}, c, step);
  }
};

/// One shot while the second step would cost more than it saves.
struct Direct {
  static constexpr const char* name = "direct";
  using Candidates = kohort::Candidates<OneShot, TwoShot>;

  /// A rank receives at most 16 KiB in one shot. Two ranks move as much either way, so they change only when
  /// folding half as much pays for a step.
  KOKKOS_FUNCTION static constexpr std::size_t one_shot_below(int ranks, bool /*networked*/) {
    if (ranks == 2) return 128U << 10;
    return ranks < 2 ? ~std::size_t{0} : (16U << 10) / static_cast<unsigned>(ranks - 1) + 1;
  }

  KOKKOS_FUNCTION static constexpr int select(const Query& query) {
    const bool helps = query.collective == Collective::all_reduce ||
                       (query.ranks > 2 && query.collective == Collective::reduce) ||
                       (query.ranks > 2 && query.networked && query.collective == Collective::broadcast);
    // Past the shared cache, one pass over the output can bypass it.
    const bool one_pass = query.ranks == 2 && !query.networked && query.bytes >= detail::streaming_bytes;
    return helps && query.bytes >= one_shot_below(query.ranks, query.networked) && !one_pass ? 1 : 0;
  }
};

}  // namespace kohort::algorithm

namespace kohort::detail {

template <OneOf<algorithm::OneShot, algorithm::TwoShot> A>
inline constexpr bool is_trusted<A> = true;

}  // namespace kohort::detail
