#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <kohort/core/error.hpp>
#include <kohort/topology/placement.hpp>
#include <span>
#include <vector>

namespace kohort {

/// Which last-level cache and which NUMA node each rank of one host runs on. Either kind may lie within the other.
class DomainMap {
 public:
  /// One label of each kind a rank; only equality of labels matters.
  KOHORT_LAZY
  DomainMap(std::span<const int> caches, std::span<const int> nodes)
      : caches_(caches.begin(), caches.end()), nodes_(nodes.begin(), nodes.end()), levels_(levels_of(caches, nodes)) {
    const Tiers sorted = levels_.tiers();
    if (sorted.order != nullptr) ring_.assign(sorted.order, sorted.order + size());
  }

  [[nodiscard]] int size() const { return levels_.size(); }
  [[nodiscard]] int cache_of(int rank) const { return caches_.at(rank); }
  [[nodiscard]] int node_of(int rank) const { return nodes_.at(rank); }

  /// Groups of ranks that share both, within the domains of the coarser kind. A ring visits each domain once. Valid
  /// while this object lives.
  KOHORT_LAZY
  [[nodiscard]] Tiers tiers() const {
    Tiers tiers = levels_.tiers();
    tiers.of_domains = tiers.depth > 0;
    if (!ring_.empty()) tiers.ring = ring_.data();
    return tiers;
  }

 private:
  KOHORT_LAZY
  static Placement levels_of(std::span<const int> caches, std::span<const int> nodes) {
    if (caches.empty() || caches.size() != nodes.size())
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("a domain map needs a cache and a node for each rank; it has {} caches and {} nodes",
                              caches.size(), nodes.size()));
    const Placement by_cache(caches);
    const Placement by_node(nodes);
    std::vector<int> both(caches.size());
    for (int rank = 0; rank < by_cache.size(); ++rank)
      both[rank] = by_cache.host_of(rank) * by_node.hosts() + by_node.host_of(rank);
    Placement inner(both);
    if (inner.hosts() == std::min(by_cache.hosts(), by_node.hosts())) return inner;
    // Under sub-NUMA clustering, a cache spans nodes.
    return Placement(both, by_cache.hosts() < by_node.hosts() ? caches : nodes);
  }

  std::vector<int> caches_;
  std::vector<int> nodes_;
  Placement levels_;
  std::vector<int> ring_;  ///< Empty if the ranks are in the order of their domains.
};

}  // namespace kohort
