#pragma once

#include <exception>
#include <kohort/bootstrap/spare_windows.hpp>
#include <kohort/engine/network_collectives.hpp>
#include <kohort/execute/kokkos_runtime.hpp>
#include <kohort/state/channel_set.hpp>
#include <kohort/state/device_tables.hpp>
#include <memory>
#include <vector>

namespace kohort::detail {

/// The memory that a communicator owns, and the device that holds it: its channels, and what `allocate` gave.
struct OwnedMemory {
  struct Allocation {
    Windows windows;
    std::vector<std::byte*> bases;
  };
  struct Pinned {
    const void* key;  ///< The engine's type_key.
    std::unique_ptr<ChannelSet<>> channel_set;
  };

  std::shared_ptr<Instance> instance;
  HostPlatform<> host_platform;
  /// That of ports and of `allocate`.
  std::shared_ptr<Platform> platform{std::shared_ptr<Platform>(), &host_platform};
  std::unique_ptr<DeviceTables<>> device_tables;  ///< Null unless that is a device.
  std::exception_ptr device_problem;
  bool on_gpu = false;
  int device = -1;              ///< The GPU that holds its memory.
  int device_sharers = 1;       ///< The ranks of this process whose kernels run on it.
  std::size_t least_share = 0;  ///< The fewest bytes that are worth a team of a launched call.

  std::vector<std::uint64_t> pattern_room;  ///< For a migration on the host. It only grows.
  std::vector<Allocation> allocations;
  std::vector<RegisteredBuffers::Entry> registered;

  std::shared_ptr<SpareWindows<>> spare_windows;  ///< Shared with the communicators that are split from it.
  std::unique_ptr<ChannelSet<>> channel_set;
  Channel* host = nullptr;  ///< That set's one channel.
  std::unique_ptr<NetworkCollectives> network_collectives;
  std::vector<Pinned> pinned;
  std::vector<std::unique_ptr<ChannelSet<>>> ports;  ///< Null where one was closed.
  std::unique_ptr<ChannelSet<>> own_port;            ///< For host calls that run as kernels.

  /// The fewest bytes of a block for which the host's threads share a call.
  [[nodiscard]] std::size_t least_for_threads() const { return 2 * least_share; }

  [[nodiscard]] int own_teams() const {
    require_platform();
    if (!own_port)
      throw Error(ErrorCode::unavailable,
                  "a call on device Views needs a communicator of that device's execution space");
    return static_cast<int>(own_port->channels().size());
  }

  [[nodiscard]] bool has_landed(std::uint64_t ticket, int teams) const {
    for (int team = 0; team < teams; ++team)
      if (!own_port->report(team).has_landed(ticket)) return false;
    return true;
  }

  [[nodiscard]] bool is_capturing() const { return on_gpu && instance && instance->capturing(); }

  void require_platform() const {
    if (device_problem) std::rethrow_exception(device_problem);
  }

  template <class Visit>
  void for_each_channel_set(Visit&& visit) const {
    visit(*channel_set);
    for (const auto& entry : pinned) visit(*entry.channel_set);
    if (own_port) visit(*own_port);
    for (const auto& port : ports)
      if (port) visit(*port);
  }
};

}  // namespace kohort::detail
