#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <kohort/core/error.hpp>
#include <kohort/topology/tiers.hpp>
#include <map>
#include <span>
#include <vector>

namespace kohort {

/// Which host, and optionally which pod, each rank is on. Groups may be unequal and ranks in any order.
class Placement {
 public:
  /// One label a rank; only equality of labels matters. A host lies within one pod.
  KOHORT_LAZY
  KOHORT_SET_UP explicit Placement(std::span<const int> hosts, std::span<const int> pods = {})
      : hosts_(renumbered(hosts)), pods_(renumbered(pods)) {
    if (hosts.empty() || (!pods.empty() && pods.size() != hosts.size()))
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("a placement needs a host, and a pod or none, for each rank; it has {} hosts and {} pods",
                              hosts.size(), pods.size()));
    pods_.resize(hosts.size());
    arrange();
  }

  [[nodiscard]] int size() const { return static_cast<int>(hosts_.size()); }
  /// Hosts and pods are numbered from 0, in the order of their lowest ranks.
  [[nodiscard]] int host_of(int rank) const { return hosts_.at(rank); }
  [[nodiscard]] int pod_of(int rank) const { return pods_.at(rank); }
  [[nodiscard]] int hosts() const { return static_cast<int>(sizes_[0].size()); }
  [[nodiscard]] int pods() const { return static_cast<int>(sizes_[1].size()); }

  /// Valid while this object lives.
  KOHORT_LAZY
  [[nodiscard]] Tiers tiers() const {
    Tiers tiers{.ranks = size(), .depth = pods() > 1 ? 2 : hosts() > 1 ? 1 : 0};
    for (int level = 0; level < tiers.depth; ++level) {
      const auto [smallest, largest] = std::minmax_element(sizes_[level].begin(), sizes_[level].end());
      tiers.tier[level] = {static_cast<int>(sizes_[level].size()), static_cast<int>(*smallest),
                           static_cast<int>(*largest), starts_[level].data(), sizes_[level].data()};
    }
    if (!std::is_sorted(order_.begin(), order_.end())) {
      tiers.order = order_.data();
      tiers.position = position_.data();
    }
    for (int rank = 0; tiers.depth > 0 && rank < size(); ++rank)
      tiers.fingerprint = detail::mix(detail::mix(tiers.fingerprint, hosts_[rank]), pods_[rank]);
    return tiers;
  }

 private:
  KOHORT_LAZY
  static std::vector<int> renumbered(std::span<const int> labels) {
    std::map<int, int> numbers;
    std::vector<int> result(labels.size());
    for (std::size_t i = 0; i < labels.size(); ++i)
      result[i] = numbers.try_emplace(labels[i], static_cast<int>(numbers.size())).first->second;
    return result;
  }

  KOHORT_LAZY
  KOHORT_SET_UP void arrange() {
    const std::size_t ranks = hosts_.size();
    std::vector<std::vector<std::size_t>> ranks_of_host(ranks);
    std::vector<std::vector<std::size_t>> hosts_of_pod(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      auto& neighbours = ranks_of_host[hosts_[rank]];
      if (neighbours.empty()) hosts_of_pod[pods_[rank]].push_back(hosts_[rank]);
      else if (pods_[neighbours.front()] != pods_[rank])
        throw Error(ErrorCode::invalid_setting,
                    fmt::format("ranks {} and {} share a host but not a pod", neighbours.front(), rank));
      neighbours.push_back(rank);
    }
    position_.resize(ranks);
    for (const auto& pod : hosts_of_pod) {
      if (pod.empty()) break;
      starts_[1].push_back(starts_[0].size());
      sizes_[1].push_back(pod.size());
      for (const std::size_t host : pod) {
        starts_[0].push_back(order_.size());
        sizes_[0].push_back(ranks_of_host[host].size());
        for (const std::size_t rank : ranks_of_host[host]) {
          position_[rank] = order_.size();
          order_.push_back(rank);
        }
      }
    }
  }

  std::vector<int> hosts_;
  std::vector<int> pods_;
  std::vector<std::size_t> order_;
  std::vector<std::size_t> position_;
  std::vector<std::size_t> starts_[Tiers::max_depth];
  std::vector<std::size_t> sizes_[Tiers::max_depth];
};

}  // namespace kohort
