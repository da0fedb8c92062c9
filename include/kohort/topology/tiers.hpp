#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/core/signature.hpp>

namespace kohort {
namespace detail {

/// Cuts a row of members into domains of neighbours: ranks into hosts, or hosts into pods.
struct Tier {
  int domains = 1;
  int smallest = 0;
  int largest = 0;
  const std::size_t* starts = nullptr;  ///< Null if every domain has `largest` members.
  const std::size_t* sizes = nullptr;

  [[nodiscard]] KOHORT_INLINE constexpr int start(int domain) const {
    return starts != nullptr ? static_cast<int>(starts[domain]) : domain * largest;
  }
  [[nodiscard]] KOHORT_INLINE constexpr int size(int domain) const {
    return sizes != nullptr ? static_cast<int>(sizes[domain]) : largest;
  }
  [[nodiscard]] KOKKOS_FUNCTION constexpr int domain_of(int member) const {
    int low = 0;
    for (int high = domains - 1; low < high;) {
      const int middle = (low + high + 1) / 2;
      if (start(middle) <= member) low = middle;
      else high = middle - 1;
    }
    return low;
  }
};

}  // namespace detail

/// Who is near whom: what a topology makes of a communicator. It points into a `Placement`, or into nothing.
struct Tiers {
  static constexpr int max_depth = 2;

  int ranks = 1;
  int depth = 0;  ///< 0 if all ranks are equally near, 1 with hosts, 2 with hosts and pods.
  detail::Tier tier[max_depth] = {};
  const std::size_t* order = nullptr;     ///< Ranks sorted by pod and host; null if they already are.
  const std::size_t* position = nullptr;  ///< The inverse of `order`.
  std::uint32_t fingerprint = 0;
  bool of_domains = false;    ///< The groups are one host's caches and NUMA nodes, in place of hosts and pods.
  const int* ring = nullptr;  ///< The ranks in their order round a ring; null for 0, 1, 2...
  /// On one host, the tiers of its domains, if it has several. Only the host can read them.
  const Tiers* domains = nullptr;

  [[nodiscard]] KOKKOS_FUNCTION constexpr bool has_tables() const { return tier[0].starts != nullptr; }

  KOKKOS_FUNCTION static constexpr Tiers flat(int ranks) { return {.ranks = ranks}; }

  /// Equally near ranks, round which a ring goes in the order of `ranks` entries. Those must be readable wherever the
  /// call runs, and outlive it. A call refuses an order that does not name each rank once.
  KOKKOS_FUNCTION static constexpr Tiers in_ring_order(int ranks, const int* ring_order) {
    // The sums of any other list than a permutation differ, but for one chance in 2^64.
    const auto scatter = [](std::uint64_t x) {
      x = (x + 1) * 0x9E3779B97F4A7C15ULL;
      x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ULL;
      return x ^ x >> 32;
    };
    std::uint64_t difference = 0;
    std::uint32_t hash = 1;
    for (int i = 0; i < ranks; ++i) {
      difference += scatter(static_cast<std::uint64_t>(ring_order[i])) - scatter(static_cast<std::uint64_t>(i));
      hash = detail::mix(hash, static_cast<std::uint64_t>(ring_order[i]));
    }
    if (difference != 0) return {.ranks = -1};
    return {.ranks = ranks, .fingerprint = hash, .ring = ring_order};
  }

  /// Consecutive groups of `inner` ranks, and optionally consecutive groups of `middle` of those. A call
  /// refuses sizes that do not divide its ranks.
  KOKKOS_FUNCTION static constexpr Tiers grid(int ranks, int inner, int middle = 0) {
    if (inner < 1 || middle < 0 || ranks % inner != 0 || (middle > 0 && ranks / inner % middle != 0))
      return {.ranks = -1};
    Tiers tiers{.ranks = ranks, .depth = middle > 0 ? 2 : 1, .fingerprint = detail::mix(inner, middle)};
    tiers.tier[0] = {ranks / inner, inner, inner};
    if (middle > 0) tiers.tier[1] = {ranks / inner / middle, middle, middle};
    return tiers;
  }
};

}  // namespace kohort
