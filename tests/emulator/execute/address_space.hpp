#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "../device.hpp"
#include "../memory.hpp"

namespace kohort::emulator {

/// The regions as one launch sees them. It works on a copy of the table, so that an access takes no lock.
class AddressSpace {
 public:
  void begin_launch(int device, const Region& parameters) {
    _device = device;
    _parameters = parameters;
    _recent.fill({});
    refresh();
  }

  void refresh() {
    const std::uint64_t version = regions_version();
    if (version == _version) return;
    _version = version;
    _regions = all_regions();
    _recent.fill({});
  }

  /// The region that holds these bytes, if the device may touch it.
  const Region* find(Address address, std::size_t bytes) {
    Region& recent = _recent[(address >> 12 ^ address >> 16) % _recent.size()];
    return recent.holds(address, bytes) ? &recent : look_up(address, bytes, recent);
  }

 private:
  [[gnu::noinline]] const Region* look_up(Address address, std::size_t bytes, Region& entry) {
    if (_parameters.holds(address, bytes)) return &(entry = _parameters);
    refresh();
    const auto after = std::ranges::upper_bound(_regions, address, {}, &Region::begin);
    if (after == _regions.begin() || !after[-1].holds(address, bytes)) return nullptr;
    const Region& region = after[-1];
    const bool on_peer = region.memory == Memory::device && region.device != _device;
    if (on_peer && !device_at(_device).peer_enabled[region.device]) return nullptr;
    entry = region;
    if (on_peer || region.remote) entry.memory = Memory::peer;
    return &entry;
  }

  int _device = 0;
  Region _parameters;
  std::uint64_t _version = 0;
  std::vector<Region> _regions;
  std::array<Region, 64> _recent;
};

}  // namespace kohort::emulator
