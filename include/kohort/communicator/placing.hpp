#pragma once

// Works out who is near whom, from what the ranks have told each other.

#include <kohort/communicator/peer_info.hpp>
#include <kohort/state/membership.hpp>
#include <map>

namespace kohort::detail {

/// Declared hosts can divide real ones, and never join them.
KOHORT_LAZY
void place_ranks(Membership& s, std::span<const PeerInfo> infos, const Membership* parent) {
  const Options& o = s.settings.options;
  std::map<std::pair<std::uint64_t, int>, int> labels;
  std::vector<int> hosts(s.size);
  cpu_set_t cores{};
  int here = 0;
  for (int r = 0; r < s.size; ++r) {
    hosts[r] = labels.try_emplace({infos[r].where.host, o.hosts.empty() ? 0 : o.hosts[r]}, r).first->second;
    if (infos[r].where.host != s.where.host) continue;
    ++here;
    CPU_OR(&cores, &cores, &infos[r].where.cores);
  }
  s.tiers = s.placement.emplace(hosts, o.pods).tiers();
  s.cores_each = lesser(CPU_COUNT(&cores) / here, parent != nullptr ? parent->cores_each : CPU_SETSIZE);
}

}  // namespace kohort::detail
