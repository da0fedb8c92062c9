#pragma once

#include <concepts>
#include <kohort/topology/domain_map.hpp>
#include <kohort/topology/placement.hpp>
#include <kohort/topology/tiers.hpp>

namespace kohort {

/// Says who is near whom, given what the communicator found when it connected.
template <class T>
concept Topology = std::copyable<T> && requires(const T& topology, const Tiers& discovered) {
  { topology.arrange(discovered) } -> std::same_as<Tiers>;
};

namespace topology {

/// All ranks are equally near.
struct Flat {
  [[nodiscard]] KOKKOS_FUNCTION constexpr Tiers arrange(const Tiers& discovered) const {
    return Tiers::flat(discovered.ranks);
  }
};

/// Hosts and pods as the communicator found them. On one host, the automatic selector also uses its domains.
struct Automatic {
  [[nodiscard]] KOKKOS_FUNCTION constexpr Tiers arrange(const Tiers& discovered) const { return discovered; }
};

/// Hosts and pods as found, or as a placement gives them. The placement must outlive the calls that use it.
class Hierarchy {
 public:
  Hierarchy() = default;
  explicit Hierarchy(const Placement& placement) : given_(placement.tiers()) {}
  explicit Hierarchy(Placement&&) = delete;

  [[nodiscard]] KOKKOS_FUNCTION constexpr Tiers arrange(const Tiers& discovered) const {
    return given_.ranks > 0 ? given_ : discovered;
  }

 private:
  Tiers given_{.ranks = 0};
};

/// On one host, its caches and NUMA nodes are the groups of any algorithm, in host calls on host memory. All other
/// calls have hosts and pods.
struct Domains : Automatic {};

inline constexpr int dynamic = -1;

/// Rank r is in row r / columns, and a row is the inner level. A size left `dynamic` is given to the
/// constructor, or follows from the other one.
template <int Rows = dynamic, int Columns = dynamic>
class Grid {
 public:
  Grid() = default;
  KOKKOS_FUNCTION constexpr Grid(int rows, int columns)
    requires(Rows == dynamic && Columns == dynamic)
      : rows_(rows), columns_(columns) {}

  [[nodiscard]] KOKKOS_FUNCTION constexpr Tiers arrange(const Tiers& discovered) const {
    const int ranks = discovered.ranks;
    const int columns = columns_ != dynamic ? columns_ : rows_ > 0 ? ranks / rows_ : 0;
    return Tiers::grid(ranks, rows_ == dynamic || std::int64_t{rows_} * columns == ranks ? columns : 0);
  }

 private:
  int rows_ = Rows;
  int columns_ = Columns;
};

}  // namespace topology
}  // namespace kohort
