#pragma once

// What a halo holds: for each neighbour, the cells that it mirrors and the ghosts that mirror its own.

#include <atomic>
#include <kohort/call/access.hpp>
#include <kohort/pattern/field.hpp>
#include <memory>

namespace kohort {
namespace detail {

/// The cells of one message: some regions, one after another.
struct Neighbour {
  int rank;
  std::uint32_t first_region;
  std::uint32_t end_region;
  std::size_t cells;
};

/// The neighbours in rising order of (neighbour - rank) mod P, and then the rank itself.
struct HaloSide {
  const Neighbour* neighbours;
  int count;  ///< Without the rank itself.
};

template <int D>
struct HaloTables {
  HaloSide owned;
  HaloSide ghosts;
  const CellRegion<D>* regions;
  const std::uint32_t* lists;
  std::size_t extent[D];  ///< Of a field: exactly for a grid, and at least for lists.
  std::uint32_t id;       ///< The same on all ranks.
  int rank;
  int ranks;  ///< 0 in an empty halo.
};

/// Shares the ownership of an object among its copies on the host. A device's copies own nothing, as a View's do not.
class HostReference {
 public:
  HostReference() = default;
  explicit HostReference(std::shared_ptr<void> object) : count_(new Count{1, std::move(object)}) {}
  KOKKOS_FUNCTION HostReference(const HostReference& other) : count_(other.count_) {
#if !KOHORT_DEVICE_PASS
    if (count_ != nullptr) ++count_->copies;
#endif
  }
  KOKKOS_FUNCTION HostReference& operator=(HostReference other) {
    Count* const old = count_;
    count_ = other.count_;
    other.count_ = old;
    return *this;
  }
  KOKKOS_FUNCTION ~HostReference() {
#if !KOHORT_DEVICE_PASS
    if (count_ != nullptr) release(count_);
#endif
  }

 private:
  struct Count {
    std::atomic<std::size_t> copies;
    std::shared_ptr<void> object;
  };

  __attribute__((noinline)) static void release(Count* count) {
    if (--count->copies == 0) delete count;
  }

  Count* count_ = nullptr;
};

template <int D, bool Listed>
class Halo {
 public:
  /// Empty, and refused by every call.
  Halo() = default;

 private:
  friend struct Access;

  struct Contents {
    HaloTables<D> on_host;
    HaloTables<D> in_kernels;
    HostReference memory;
  };
  Halo(const HaloTables<D>& on_host, const HaloTables<D>& in_kernels, const HostReference& memory)
      : contents_{on_host, in_kernels, memory} {}

  Contents contents_{};
};

template <class H>
inline constexpr bool is_halo = false;
template <int D, bool Listed>
inline constexpr bool is_halo<Halo<D, Listed>> = true;

}  // namespace detail

/// Which ghosts mirror which cells, from `grid_halo` or `index_halo`. One serves fields of any type and layout. It
/// copies into a kernel like a View, and ends with its last copy.
template <int D>
using GridHalo = detail::Halo<D, false>;
using IndexHalo = detail::Halo<1, true>;

}  // namespace kohort
