#pragma once

// All memory that kernels may touch, apart from their own stacks, parameters and shared memory.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "counts.hpp"

namespace kohort::emulator {

using Address = std::uintptr_t;
inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// The call that made a region, which decides the call that may release it.
enum class Origin : std::uint8_t { device_allocation, host_allocation, registration, import, module };

struct Region {
  Address begin = 0;
  std::size_t size = 0;
  std::byte* storage = nullptr;  ///< Where the bytes are. For device memory that is not at `begin`.
  Memory memory = Memory::device;
  Origin origin = Origin::module;
  int device = 0;       ///< The device that allocated or imported it.
  bool remote = false;  ///< Imported from another device than that.
  int file = -1;        ///< What another process opens to import it.

  bool holds(Address address, std::size_t bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
  std::byte* at(Address address) const { return storage + (address - begin); }
};

void add_region(const Region& region);
/// Forgets the region, and frees what the emulator allocated for it.
void remove_region(const Region& region);
/// A region that overlaps these bytes.
std::optional<Region> find_region(Address address, std::size_t bytes = 1);

/// Changes whenever a region comes or goes.
std::uint64_t regions_version();
/// In order of address.
std::vector<Region> all_regions();

/// Maps `file`, and takes it over. The host cannot touch the addresses, and they are never used again.
Region map_device_memory(int file, std::size_t bytes, int device);
/// A file for `map_device_memory`.
int create_device_file(std::size_t bytes);

/// Fills fresh memory, so that a program which expects zeros there fails.
inline constexpr int poison = 0xcd;

}  // namespace kohort::emulator
