#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/core/memory.hpp>
#include <kohort/platform/caches.hpp>

namespace kohort::detail {

/// Whether a buffer of this size should be read in place, if it can be. `slots_are_quick`: its pieces would find a kept
/// buffer or a spillway. They then cross between two cores' own caches once, and an input that is lent and then
/// rewritten twice.
inline bool worth_lending(std::size_t bytes, bool slots_are_quick) {
  return !slots_are_quick || bytes >= core_cache_bytes;
}

/// A place in a sender's part of an allocation. Peers map it at other addresses, so it is an offset.
struct RegisteredRef {
  std::uint64_t allocation = 0;
  std::uint64_t offset = 0;
};

/// Memory from `allocate`, which peers read in place. Entries change only in collective calls on the host.
struct RegisteredBuffers {
  struct Entry {
    Footprint own;
    std::byte* const* of_local_peer = nullptr;
  };
  const Entry* entries = nullptr;
  std::size_t count = 0;

  KOKKOS_FUNCTION bool find(const Footprint& range, RegisteredRef& loan) const {
    for (std::size_t i = 0; i < count; ++i) {
      if (range.begin < entries[i].own.begin || range.end > entries[i].own.end) continue;
      loan = {i, range.begin - entries[i].own.begin};
      return true;
    }
    return false;
  }

  [[nodiscard]] KOKKOS_FUNCTION const std::byte* resolve(const RegisteredRef& loan, int local_peer) const {
    return entries[loan.allocation].of_local_peer[local_peer] + loan.offset;
  }
};

}  // namespace kohort::detail
