#pragma once

#include <kohort/topology/tiers.hpp>

namespace kohort {

namespace detail {

/// How the members of a group map to the communicator's ranks.
struct Mapping {
  const Tiers* tiers = nullptr;
  const int* ring = nullptr;  ///< The topology's order round a ring, if this is the whole communicator.
  int level = 0;              ///< A member stands for a rank (0), a host (1) or a pod (2).
  int first = 0;
  int rail[Tiers::max_depth] = {};  ///< Which member speaks for each domain of the tiers below.
  bool sorted = false;              ///< Members are in the topology's order, not the communicator's.
  bool whole = true;                ///< It covers its level, so the next tier divides it.
};

/// It takes a copy, so that a group can stay in a kernel's registers.
KOHORT_OUTLINE constexpr int sorted_rank(Mapping mapping, int member) {
  static_assert(Tiers::max_depth == 2);
  int index = mapping.first + member;
  if (mapping.level > 1) index = mapping.tiers->tier[1].start(index) + mapping.rail[1];
  if (mapping.level > 0) index = mapping.tiers->tier[0].start(index) + mapping.rail[0];
  return mapping.tiers->order != nullptr ? static_cast<int>(mapping.tiers->order[index]) : index;
}

}  // namespace detail

struct Peers;

/// The ranks that run a schedule, numbered from 0: a whole communicator, or a part of its topology.
struct Group {
  int rank = 0;
  int size = 1;

  detail::Mapping mapping{};

  /// For i in [-size, 2 * size).
  [[nodiscard]] KOHORT_INLINE constexpr int wrap(int i) const { return i < 0 ? i + size : i >= size ? i - size : i; }

  [[nodiscard]] KOHORT_INLINE constexpr Peers peer(int member) const;
  [[nodiscard]] KOHORT_INLINE constexpr Peers peers(int first, int count) const;
  [[nodiscard]] KOHORT_INLINE constexpr Peers pair(int a, int b) const;
  [[nodiscard]] KOHORT_INLINE constexpr Peers all() const;
  /// The member `distance` places up the ring, or down it.
  [[nodiscard]] KOHORT_INLINE constexpr Peers next(int distance = 1) const;
  [[nodiscard]] KOHORT_INLINE constexpr Peers prev(int distance = 1) const;

  /// A member's rank in the communicator.
  [[nodiscard]] KOHORT_INLINE constexpr int global(int member) const {
    return mapping.sorted ? detail::sorted_rank(mapping, member) : member;
  }
};

/// Members of a group, in ascending order. A step passes over this rank if it is among them.
struct Peers {
  Group group{};
  int first = 0;
  int count = 0;
  int stride = 1;

  KOHORT_INLINE constexpr int operator[](int i) const { return first + i * stride; }
};

KOHORT_INLINE constexpr Peers Group::peers(int first, int count) const { return {*this, first, count}; }
KOHORT_INLINE constexpr Peers Group::peer(int member) const { return peers(member, 1); }
KOHORT_INLINE constexpr Peers Group::all() const { return peers(0, size); }
KOHORT_INLINE constexpr Peers Group::next(int distance) const { return peer(wrap(rank + distance)); }
KOHORT_INLINE constexpr Peers Group::prev(int distance) const { return next(-distance); }
KOHORT_INLINE constexpr Peers Group::pair(int a, int b) const {
  return {*this, detail::lesser(a, b), 2, a < b ? b - a : a - b};
}

}  // namespace kohort
