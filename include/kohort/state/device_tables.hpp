#pragma once

#include <algorithm>
#include <kohort/state/kernel_memory.hpp>
#include <kohort/state/staging_layout.hpp>

namespace kohort::detail {

/// Copies of a communicator's tables, in memory that its device can read.
KOHORT_LAZY
class DeviceTables {
 public:
  /// `window` is the host channel's, which has the local peers' statuses.
  DeviceTables(Platform& platform, const LocalPeers& locals, const Tiers& tiers, const MachineModel* machine,
               const std::shared_ptr<Block>& window)
      : pin_(platform.pin(window, locals.local_peer_count * sizeof(RankStatus))) {
    const auto lay_out = [&](Arena& arena) {
      LocalPeers own = locals;
      own.registered = {};
      own.failure_claim = arena.take<std::uint32_t>(1);
      own.local_peers = copy(arena, locals.local_peers, locals.local_peer_count);
      own.local_index_of_rank = copy(arena, locals.local_index_of_rank, tiers.ranks);
      locals_ = copy(arena, &own, 1);
      tiers_ = tiers;
      tiers_.order = copy(arena, tiers.order, tiers.ranks);
      tiers_.position = copy(arena, tiers.position, tiers.ranks);
      for (Tier& tier : tiers_.tier) {
        tier.starts = copy(arena, tier.starts, tier.domains);
        tier.sizes = copy(arena, tier.sizes, tier.domains);
      }
      shared_tiers_ = copy(arena, &tiers_, 1);
      machine_ = copy(arena, machine, 1);
    };
    // Once to measure, and once for good.
    Arena measure;
    lay_out(measure);
    memory_ = KernelMemory(platform, measure.used(), true);
    Arena arena(memory_.data());
    lay_out(arena);
    memory_.upload();
  }

  void serve(ChannelModel& model) const {
    model.endpoint.locals = locals_;
    model.settings.tiers = shared_tiers_;
    model.settings.conditions.machine = machine_;
  }

  /// For the host to read. Its tables are the device's.
  [[nodiscard]] const Tiers& tiers() const { return tiers_; }
  /// For kernels to read. Null for the default model.
  [[nodiscard]] const MachineModel* machine() const { return machine_; }

 private:
  template <class T>
  T* copy(Arena& arena, const T* from, std::size_t count) const {
    T* const to = from != nullptr ? arena.take<T>(count) : nullptr;
    if (to != nullptr) std::uninitialized_copy_n(from, count, memory_.in_image(to));
    return to;
  }

  std::shared_ptr<void> pin_;
  KernelMemory memory_;
  LocalPeers* locals_ = nullptr;
  const Tiers* shared_tiers_ = nullptr;
  const MachineModel* machine_ = nullptr;
  Tiers tiers_;
};

/// A device's window must outlive its peers' mappings of it, and no destructor waits for a peer. So it stays here until
/// they have all left, which is checked whenever another communicator ends.
KOHORT_LAZY
KOHORT_SET_UP void retire_windows(std::vector<std::shared_ptr<Block>> own, std::shared_ptr<Block> host_window,
                                  std::size_t local_peers) {
  struct Retired {
    std::vector<std::shared_ptr<Block>> own;
    std::shared_ptr<Block> host_window;
    std::size_t local_peers;
  };
  static std::mutex mutex;
  static auto* const retired = new std::vector<Retired>;
  const std::lock_guard lock(mutex);
  retired->push_back({std::move(own), std::move(host_window), local_peers});
  std::erase_if(*retired, [](const Retired& entry) {
    return std::ranges::all_of(statuses_in(*entry.host_window, entry.local_peers),
                               [](const RankStatus& status) { return load_acquire(status.unmapped) != 0; });
  });
}

}  // namespace kohort::detail
