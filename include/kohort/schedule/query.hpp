#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/core/collective.hpp>
#include <kohort/schedule/machine.hpp>
#include <kohort/topology/group.hpp>

namespace kohort {

/// What a selector may look at. It holds only what all ranks share, so that they choose alike.
struct Query {
  Collective collective = Collective::all_reduce;
  /// Of one rank's block, or of the whole buffer if the collective has no blocks. 0 for `_v` calls.
  std::size_t bytes = 0;
  int ranks = 1;
  int groups = 1;          ///< How many hosts, or inner groups of a grid, the ranks are in.
  int smallest_group = 0;  ///< 0 if `groups` is 1.
  int largest_group = 0;
  int pods = 1;
  bool networked = false;         ///< Some of the ranks do not share memory.
  bool groups_networked = false;  ///< Not even the ranks of one group do.
  bool ordered = false;
  int requested = -1;           ///< The automatic selector's candidate that KOHORT_ALGORITHM names, if any.
  bool across_domains = false;  ///< The ranks are in several caches or NUMA nodes of one host, which are the groups.
  bool on_devices = false;      ///< It is a host call on a device's memory.
  /// `Options::machine`, which lasts as long as the communicator; null for the default model.
  const MachineModel* machine = nullptr;
};

namespace detail {

/// So many ranks that share memory do best to exchange directly.
inline constexpr int few_ranks = 16;

/// What KOHORT_ALGORITHM asks for in one collective: a candidate for the call, and one for each level in it.
struct Requested {
  std::int8_t call = -1;
  std::int8_t level[Tiers::max_depth + 1] = {-1, -1, -1};

  /// With no index, which would keep a kernel's call out of its registers.
  [[nodiscard]] KOHORT_INLINE constexpr int at(int i) const {
    return i == 0 ? +level[0] : i == 1 ? +level[1] : +level[2];
  }
};

/// The part of a query that a call passes on to the calls that it is composed of.
struct Conditions {
  bool networked = false;
  bool groups_networked = false;
  bool ordered = false;
  bool nested = false;
  Requested requested{};
  const MachineModel* machine = nullptr;
};

KOHORT_INLINE constexpr Query query_of(Collective collective, std::size_t bytes, const Group& group,
                                       const Conditions& conditions) {
  const Mapping& m = group.mapping;
  Query query{.collective = collective,
              .bytes = bytes,
              .ranks = group.size,
              .networked = m.level == 0 && !m.whole ? conditions.groups_networked : conditions.networked,
              .groups_networked = m.level == 0 ? conditions.groups_networked : conditions.networked,
              .ordered = conditions.ordered,
              .requested = conditions.nested ? conditions.requested.at(m.level) : conditions.requested.call,
              .machine = conditions.machine};
  if (!KOHORT_DEVICE_PASS) query.across_domains = m.tiers != nullptr && m.tiers->of_domains && (m.whole || m.level > 0);
  if (m.tiers != nullptr && m.whole && m.level < m.tiers->depth && m.tiers->tier[m.level].domains > 1) {
    const Tier& tier = m.tiers->tier[m.level];
    query.groups = tier.domains;
    query.smallest_group = tier.smallest;
    query.largest_group = tier.largest;
    if (m.level + 1 < m.tiers->depth) query.pods = m.tiers->tier[m.level + 1].domains;
  }
  return query;
}

}  // namespace detail
}  // namespace kohort
