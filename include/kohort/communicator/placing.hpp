#pragma once

// Works out who is near whom, from what the ranks have told each other.

#include <algorithm>
#include <kohort/communicator/peer_info.hpp>
#include <kohort/state/membership.hpp>
#include <map>

namespace kohort::detail {

/// A kind of domain divides the ranks only if each of them is in one.
KOHORT_LAZY
std::vector<int> domain_labels(std::span<const PeerInfo> infos, int CoreDomains::* kind) {
  std::vector<int> labels;
  labels.reserve(infos.size());
  for (const PeerInfo& info : infos) labels.push_back(info.where.domains.*kind);
  if (*std::min_element(labels.begin(), labels.end()) < 0) labels.assign(labels.size(), 0);
  return labels;
}

/// It reads only what all ranks have been told, so they agree even if some have no hwloc.
KOHORT_LAZY
KOHORT_SET_UP void place_in_domains(Membership& s, std::span<const PeerInfo> infos) {
  s.domains.emplace(domain_labels(infos, &CoreDomains::cache), domain_labels(infos, &CoreDomains::node));
  s.domain_tiers = s.domains->tiers();
  if (s.domain_tiers.of_domains) s.tiers.domains = &s.domain_tiers;
  else s.domains.reset();
}

/// Declared hosts can divide real ones, and never join them.
KOHORT_LAZY
KOHORT_SET_UP void place_ranks(Membership& s, std::span<const PeerInfo> infos, const Membership* parent) {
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
  if (s.placement->hosts() == 1) place_in_domains(s, infos);
  s.cores_each = lesser(CPU_COUNT(&cores) / here, parent != nullptr ? parent->cores_each : CPU_SETSIZE);
}

}  // namespace kohort::detail
