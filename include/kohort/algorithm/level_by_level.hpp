#pragma once

#include <kohort/algorithm/direct.hpp>
#include <kohort/algorithm/fan.hpp>
#include <kohort/schedule/compose.hpp>
#include <kohort/schedule/encoding.hpp>
#include <kohort/topology/division.hpp>

namespace kohort {
namespace detail {

/// An automatic selector, which leaves a composition free to run its level in another way.
template <class A>
concept ChoosesFreely = A::chooses_freely;

/// Whether some members of a group would get not even a cache line of an all-reduce.
KOHORT_INLINE constexpr bool is_too_short_to_share(std::size_t bytes, int members) {
  return bytes < cache_line * static_cast<std::size_t>(members);
}

/// OneShot stands in where the level's algorithm lacks the collective.
template <class Tag, class A>
KOKKOS_FUNCTION void emit_level(Tag tag, [[maybe_unused]] const A& algorithm, const Call& c, Steps& step) {
  if constexpr (serves<A, Tag>) emit(tag, algorithm, c, step);
  else emit(tag, algorithm::OneShot{}, c, step);
}

/// One phase of a level. If the call is compressed between groups, this is where it is encoded.
template <class Tag, class A>
KOKKOS_FUNCTION void phase(Tag tag, const A& algorithm, const Call& c, Steps& step) {
  if constexpr (OneOf<Tag, AllReduce, ReduceScatter, AllGather, AllToAll>) {
    if (c.context.wire_bytes != 0 && (c.group.mapping.level > 0 || c.group.mapping.whole)) {
      const Encoding encoding(Tag::id, c, true, step);
      emit_level(tag, algorithm, encoding.call(), step);
      encoding.finish();
      return;
    }
  }
  emit_level(tag, algorithm, c, step);
}

/// An all-reduce in three phases: within a group, across groups on each rank's share, and within again.
class Shares {
 public:
  /// Only the first `owners` ranks of `within` get a share, and a group in `across`.
  KOHORT_OUTLINE Shares(const Call& c, const Group& within, const Group& across, int owners)
      : c_(c), within_(within), across_(across), owners_(owners), out_(c.split(c.out, within.size, owners)) {}

  template <class A>
  KOHORT_OUTLINE void reduce(const A& algorithm, Steps& step) const {
    phase(ReduceScatter{}, algorithm, c_.part(within_, c_.split(c_.in, within_.size, owners_), mine(), 0, out_), step);
  }
  template <class A>
  KOHORT_OUTLINE void combine(const A& algorithm, Steps& step) const {
    // The first rail runs even for an empty call, so that groups which disagree on it find out.
    if (within_.rank == 0 || (within_.rank < owners_ && mine().extent(0).length > 0))
      phase(AllReduce{}, algorithm, c_.part(across_, mine(), mine()), step);
  }
  template <class A>
  KOHORT_OUTLINE void gather(const A& algorithm, Steps& step) const {
    phase(AllGather{}, algorithm, c_.part(within_, mine(), out_), step);
  }

 private:
  [[nodiscard]] KOHORT_OUTLINE Chunks mine() const { return out_(within_.rank); }

  Call c_;
  Group within_;
  Group across_;
  int owners_;
  Chunks out_;
};

/// Every rank's block side by side in scratch, in the order of their domains, so that a domain's are adjacent.
struct SortedBlocks {
  Chunks each;
  Chunks whole;
  Chunks by_domain;
  Chunks own_domain;
  Chunks originals;  ///< The user's blocks, in the order of `each`.

  KOHORT_OUTLINE SortedBlocks(Call& c, const Division& d, const Chunks& user_blocks) : originals(user_blocks) {
    const std::size_t width = c.width();
    const Tier& tier = d.tier();
    const Store store = c.context.scratch_store;
    whole = c.scratch(blocks(store, 1, width * static_cast<std::size_t>(c.group.size)));
    const std::size_t base = whole.cut.offset;
    each = blocks(store, c.group.size, width, base);
    own_domain = blocks(store, tier.size(d.domain()), width, base + width * tier.start(d.domain()));
    by_domain = tier.smallest == tier.largest
                    ? blocks(store, tier.domains, width * tier.largest)
                    : uneven_blocks(store, tier.domains, tier.starts, tier.sizes, width, tier.largest);
    by_domain.cut.offset = base;
    originals.cut.starts = d.order();
  }

  /// The blocks must be equal, and scratch ours to take: other compositions declare none for their parts.
  KOKKOS_FUNCTION static bool possible(const Call& c, const Chunks& user_blocks) {
    const bool foreign_part = c.context.conditions.nested && c.group.mapping.level == 0;
    return Division::possible(c.group) && user_blocks.cut.counts == nullptr && !c.context.spare && !foreign_part;
  }
};

/// The rail that carries a rooted call: the root's own, or the first if the root is on none.
struct RootedRail {
  int domain;
  int root_in_domain;
  int rail;

  KOKKOS_FUNCTION RootedRail(const Division& d, int root)
      : domain(d.tier().domain_of(d.position_of(root))),
        root_in_domain(d.position_of(root) - d.tier().start(domain)),
        rail(root_in_domain < d.rails() ? root_in_domain : 0) {}

  /// Moves data between the root and the rail, if they differ.
  KOKKOS_FUNCTION void hand_over(const Division& d, bool to_rail, const Chunks& data, Steps& step) const {
    if (d.domain() != domain || rail == root_in_domain) return;
    const Group inner = d.inner();
    const int giver = to_rail ? root_in_domain : rail;
    const int taker = to_rail ? rail : root_in_domain;
    if (inner.rank == giver) send(step, inner, taker, data);
    if (inner.rank == taker) receive(step, inner, giver, data);
  }
};

}  // namespace detail

namespace algorithm {

/// Runs `Inner` within the groups of the topology and `Outer` across them. For three levels, `Outer` is
/// another composition. Where the topology has no groups, `Inner` runs alone.
template <Algorithm Inner, Algorithm Outer>
struct LevelByLevel {
  static constexpr const char* name = "level_by_level";
  static constexpr bool by_levels = true;
  static constexpr bool chooses_freely = detail::ChoosesFreely<Inner> && detail::ChoosesFreely<Outer>;
  static constexpr std::uint32_t parts = detail::mix(3 * detail::parts_hash<Inner>, detail::parts_hash<Outer>);
  Inner inner{};
  Outer outer{};

  template <CollectiveTag Tag>
  [[nodiscard]] KOKKOS_FUNCTION constexpr Needs needs(Tag, const Query& query) const {
    Query across = query;
    across.ranks = query.groups;
    across.groups = query.pods;
    across.largest_group = query.groups;
    across.pods = 1;
    const int alone =
        detail::greater(detail::scratch_bound<Tag>(inner, query), detail::scratch_bound<Tag>(outer, across));
    if (query.groups == 1) return {.scratch = alone};
    if (std::same_as<Tag, Reduce>) return {.scratch = detail::greater(alone, 1)};
    if (detail::OneOf<Tag, AllGather, ReduceScatter>)
      return {.scratch = detail::greater(
                  alone, query.ranks + query.largest_group * detail::scratch_bound<AllGather>(outer, across))};
    return {.scratch = alone};
  }

  KOKKOS_FUNCTION void schedule(AllReduce tag, const Call& c, Steps& step) const {
    if (!detail::Division::possible(c.group)) return alone(tag, c, step);
    const detail::Division d(c.group);
    if constexpr (!detail::serves<Inner, ReduceScatter> && detail::serves<Inner, Reduce>) {
      const Call within = c.part(d.inner(), c.in, c.out, 0, c.out);
      detail::phase(Reduce{}, inner, within, step);
      if (within.group.rank == 0) detail::phase(tag, outer, c.part(d.outer(), c.out, c.out), step);
      detail::phase(Broadcast{}, inner, within, step);
    } else if (may_fan(c) && detail::is_too_short_to_share(c.bytes(), d.tier().largest)) {
      through_leaders(tag, c.part(d.inner(), c.in, c.out), c.part(d.outer(), c.out, c.out), step);
    } else {
      const detail::Shares shares(c, d.inner(), d.outer(), d.rails());
      shares.reduce(inner, step);
      shares.combine(outer, step);
      shares.gather(inner, step);
    }
  }

  KOKKOS_FUNCTION void schedule(Broadcast tag, const Call& c, Steps& step) const {
    if (!detail::Division::possible(c.group)) return alone(tag, c, step);
    const detail::Division d(c.group);
    const detail::RootedRail root(d, c.root);
    root.hand_over(d, true, c.out, step);
    if (d.inner().rank == root.rail) detail::phase(tag, outer, c.part(d.outer(), c.in, c.out, root.domain), step);
    detail::phase(tag, inner, c.part(d.inner(), c.in, c.out, root.rail), step);
  }

  KOKKOS_FUNCTION void schedule(Reduce tag, Call c, Steps& step) const {
    if (!detail::Division::possible(c.group)) return alone(tag, c, step);
    const detail::Division d(c.group);
    const detail::RootedRail root(d, c.root);
    const Chunks sum = c.group.rank == c.root ? c.out : c.workspace(c.in);
    detail::phase(tag, inner, c.part(d.inner(), c.in, sum, root.rail, sum), step);
    if (d.inner().rank == root.rail) detail::phase(tag, outer, c.part(d.outer(), sum, sum, root.domain, sum), step);
    root.hand_over(d, false, sum, step);
  }

  KOKKOS_FUNCTION void schedule(Barrier tag, const Call& c, Steps& step) const {
    if (!detail::Division::possible(c.group)) return alone(tag, c, step);
    const detail::Division d(c.group);
    if (may_fan(c)) return through_leaders(tag, c.part(d.inner(), {}, {}), c.part(d.outer(), {}, {}), step);
    const Call within = c.part(d.inner(), c.in, c.out);
    detail::phase(tag, inner, within, step);
    if (within.group.rank == 0) detail::phase(tag, outer, c.part(d.outer(), c.in, c.out), step);
    detail::phase(tag, inner, within, step);
  }

  KOKKOS_FUNCTION void schedule(AllGather tag, Call c, Steps& step) const {
    if (!detail::SortedBlocks::possible(c, c.out)) return alone(tag, c, step);
    const detail::Division d(c.group);
    const detail::SortedBlocks sorted(c, d, c.out);
    detail::phase(Gather{}, inner, c.part(d.inner(), c.in, sorted.own_domain, 0, sorted.own_domain), step);
    if (d.inner().rank == 0)
      detail::phase(tag, outer, c.part(d.outer(), sorted.by_domain(d.domain()), sorted.by_domain), step);
    detail::phase(Broadcast{}, inner, c.part(d.inner(), sorted.whole, sorted.whole), step);
    detail::copy(step, sorted.each, sorted.originals);
  }

  KOKKOS_FUNCTION void schedule(ReduceScatter tag, Call c, Steps& step) const {
    if (!detail::SortedBlocks::possible(c, c.in)) return alone(tag, c, step);
    const detail::Division d(c.group);
    const detail::SortedBlocks sorted(c, d, c.in);
    detail::copy(step, sorted.originals, sorted.each);
    detail::phase(Reduce{}, inner, c.part(d.inner(), sorted.whole, sorted.whole, 0, sorted.whole), step);
    if (d.inner().rank == 0) {
      Call across = c.part(d.outer(), sorted.by_domain, sorted.by_domain(d.domain()));
      // A composition divides the next level in scratch of its own, which `needs` declares.
      const bool divides =
          detail::ByLevels<Outer> && c.context.wire_bytes == 0 && detail::SortedBlocks::possible(across, across.in);
      if (!divides) across.context.spare = sorted.by_domain;
      detail::phase(tag, outer, across, step);
    }
    detail::phase(Scatter{}, inner, c.part(d.inner(), sorted.own_domain, c.out, 0, sorted.own_domain), step);
  }

  /// These send each byte across once, or keep rank order, so levels would save them nothing.
  template <detail::OneOf<Gather, Scatter, AllToAll, InclusiveScan, ExclusiveScan, GatherV, ScatterV, AllToAllV> Tag>
  KOKKOS_FUNCTION void schedule(Tag tag, const Call& c, Steps& step) const {
    alone(tag, c, step);
  }

 protected:
  template <class Tag>
  KOHORT_OUTLINE void alone(Tag tag, const Call& c, Steps& step) const {
    detail::phase(tag, inner, c.part(c.group, c.in, c.out, c.root, c.context.spare), step);
  }

 private:
  /// Whether nobody has named the algorithm within groups. A compressed call keeps its shares, which spread the
  /// encoding.
  KOKKOS_FUNCTION static bool may_fan(const Call& c) {
    return detail::ChoosesFreely<Inner> && c.context.wire_bytes == 0 &&
           0 > c.context.conditions.requested.at(c.group.mapping.level);
  }

  /// Each group's first member speaks for it.
  template <class Tag>
  KOKKOS_FUNCTION void through_leaders(Tag tag, const Call& within, const Call& across, Steps& step) const {
    detail::Fan{}.schedule(Reduce{}, within, step);
    if (within.group.rank == 0) among_leaders(tag, across, step);
    detail::Fan{}.schedule(Broadcast{}, within, step);
  }

  KOKKOS_FUNCTION void among_leaders(AllReduce tag, const Call& c, Steps& step) const {
    detail::phase(tag, outer, c, step);
  }

  /// No flat barrier is a tree, which between more than two domains sends fewest lines.
  KOKKOS_FUNCTION void among_leaders(Barrier tag, const Call& c, Steps& step) const {
    const bool outermost = c.group.mapping.tiers->of_domains && !detail::Division::possible(c.group);
    if (!chooses_freely || !outermost || c.group.size <= 2) return detail::phase(tag, outer, c, step);
    detail::Fan{}.schedule(Reduce{}, c, step);
    detail::Fan{}.schedule(Broadcast{}, c, step);
  }
};

}  // namespace algorithm
}  // namespace kohort
