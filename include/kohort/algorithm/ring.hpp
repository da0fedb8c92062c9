#pragma once

#include <kohort/schedule/compose.hpp>
#include <kohort/schedule/pipeline.hpp>

namespace kohort {
namespace detail {

/// A group's members round a ring: in the topology's order if it has one for them, and else by their numbers.
class RingOrder {
 public:
  KOHORT_PATH_INLINE RingOrder(const Group& g, int direction) : g_(g), direction_(direction), position_(g.rank) {
    if (g.mapping.sorted || g.mapping.ring == nullptr) return;
    order_ = g.mapping.ring;
    KOHORT_ROLLED_ON_DEVICE
    for (position_ = 0; order_[position_] != g.rank;) ++position_;
  }

  [[nodiscard]] KOHORT_PATH_INLINE int behind(int hops) const {
    const int position = g_.wrap(position_ - hops * direction_);
    return order_ != nullptr && position >= 0 && position < g_.size ? order_[position] : position;
  }
  [[nodiscard]] KOHORT_PATH_INLINE int next() const { return behind(-1); }
  [[nodiscard]] KOHORT_PATH_INLINE int previous() const { return behind(1); }

  /// The ring, cut open just before the root.
  [[nodiscard]] KOHORT_PATH_INLINE TreeNode chain(int root) const {
    return {.parent = g_.peers(previous(), g_.rank == root ? 0 : 1),
            .children = g_.peers(next(), next() == root ? 0 : 1)};
  }

 private:
  const Group& g_;
  int direction_;
  int position_;
  const int* order_ = nullptr;
};

}  // namespace detail

namespace algorithm {

/// Each rank talks to its two neighbours only. It moves the fewest bytes, in the most steps.
struct Ring {
  static constexpr const char* name = "ring";
  int direction = 1;  ///< 1 or -1.

  KOKKOS_FUNCTION static constexpr Needs needs(ReduceScatter, const Query&) { return {.scratch = 1}; }
  KOKKOS_FUNCTION static constexpr Needs needs(Reduce, const Query&) { return {.scratch = 1}; }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllGather, const Call& c, S& step) const {
    detail::copy(step, c.in, c.out(c.group.rank));
    pass_round(c.group, c.out, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(ReduceScatter, Call c, S& step) const {
    const Chunks partial = c.workspace(c.in, true);
    fold_round(c.group, c.in, partial, c.out, step);
  }

  /// Partial sums live in the output.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(AllReduce, const Call& c, S& step) const {
    const Group& g = c.group;
    const Chunks out = c.split(c.out, g.size);
    fold_round(g, c.split(c.in, g.size), out, out(g.rank), step);
    pass_round(g, out, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Broadcast, const Call& c, S& step) const {
    detail::flow_down(detail::RingOrder(c.group, direction).chain(c.root), c, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Reduce, Call c, S& step) const {
    const Chunks partial = c.group.rank == c.root ? c.out : c.workspace(c.in);
    detail::flow_up(detail::RingOrder(c.group, direction).chain(c.root), c, partial, step);
  }

  template <StepConsumer S>
  KOHORT_PATH_INLINE void schedule(Barrier, const Call& c, S& step) const {
    const detail::RingOrder ring(c.group, direction);
    for (int s = 1; s < c.group.size; ++s)
      step({.to = c.group.peer(ring.next()), .from = c.group.peer(ring.previous())});
  }

 private:
  /// A chunk starts just past its owner and gains one rank's data at each hop.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void fold_round(const Group& g, const Chunks& in, const Chunks& partial, const Chunks& total,
                                     S& step) const {
    const detail::RingOrder ring(g, direction);
    if (g.size == 1) detail::copy(step, in, total);
    KOHORT_ROLLED_ON_DEVICE
    for (int s = 1; s < g.size; ++s) {
      const int leaving = ring.behind(s);
      const int arriving = ring.behind(s + 1);
      Chunks sent = partial(leaving);
      if (s == 1) sent = in(leaving);
      Chunks sum = partial(arriving);
      if (s == g.size - 1) sum = total(0);
      detail::exchange(step, g, ring.next(), sent, ring.previous(), sum, in(arriving));
    }
  }

  /// Each rank starts with its own chunk.
  template <StepConsumer S>
  KOHORT_PATH_INLINE void pass_round(const Group& g, const Chunks& chunks, S& step) const {
    const detail::RingOrder ring(g, direction);
    KOHORT_ROLLED_ON_DEVICE
    for (int s = 1; s < g.size; ++s)
      detail::exchange(step, g, ring.next(), chunks(ring.behind(s - 1)), ring.previous(), chunks(ring.behind(s)));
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

}  // namespace algorithm
}  // namespace kohort
