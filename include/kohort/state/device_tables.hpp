#pragma once

#include <algorithm>
#include <kohort/bootstrap/windows.hpp>
#include <kohort/state/staging_layout.hpp>

namespace kohort::detail {

/// Copies of a communicator's tables, in memory that its device can read.
KOHORT_LAZY
class DeviceTables {
 public:
  /// `rank_statuses` are the local peers' host windows.
  DeviceTables(Platform& platform, const LocalPeers& locals, const Tiers& tiers, const MachineModel* machine,
               const Windows& rank_statuses)
      : platform_(platform), failure_claim_(platform.allocate(Residence::device, sizeof(std::uint32_t))) {
    for (const auto& window : rank_statuses.of_local_peer) pins_.push_back(platform.pin(window, sizeof(RankStatus)));
    fixed_ = fill([&](Arena& arena) {
      LocalPeers own = locals;
      own.registered = {};
      own.failure_claim = reinterpret_cast<std::uint32_t*>(failure_claim_->data());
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
    });
  }

  void lend_from(const RegisteredBuffers& registered, int local_peers) {
    registered_ = fill([&](Arena& arena) {
      std::vector<RegisteredBuffers::Entry> entries(registered.entries, registered.entries + registered.count);
      for (RegisteredBuffers::Entry& entry : entries)
        entry.of_local_peer = copy(arena, entry.of_local_peer, local_peers);
      locals_->registered = {copy(arena, entries.data(), entries.size()), entries.size()};
    });
  }

  void serve(Channel& model) const {
    model.endpoint.locals = locals_;
    model.endpoint.as_device = true;
    model.settings.tiers = shared_tiers_;
    model.settings.conditions.machine = machine_;
  }

  /// For the host to read. Its tables are the device's.
  [[nodiscard]] const Tiers& tiers() const { return tiers_; }
  /// For kernels to read. Null for the default model.
  [[nodiscard]] const MachineModel* machine() const { return machine_; }

 private:
  /// Lays out once to measure, and once for good.
  template <class LayOut>
  std::shared_ptr<Block> fill(const LayOut& lay_out) {
    Arena measure;
    lay_out(measure);
    std::shared_ptr<Block> block = platform_.allocate(Residence::local, measure.used());
    Arena arena(block->data());
    lay_out(arena);
    return block;
  }

  template <class T>
  static T* copy(Arena& arena, const T* from, std::size_t count) {
    T* const to = from != nullptr ? arena.take<T>(count) : nullptr;
    if (to != nullptr) std::uninitialized_copy_n(from, count, to);
    return to;
  }

  Platform& platform_;
  std::shared_ptr<Block> failure_claim_;
  std::vector<std::shared_ptr<void>> pins_;
  std::shared_ptr<Block> fixed_;
  std::shared_ptr<Block> registered_;
  LocalPeers* locals_ = nullptr;
  const Tiers* shared_tiers_ = nullptr;
  const MachineModel* machine_ = nullptr;
  Tiers tiers_;
};

/// A device's window must outlive its peers' mappings of it, and no destructor waits for a peer. So it stays here until
/// they have all left, which is checked whenever another communicator ends.
KOHORT_LAZY
void retire_windows(std::vector<std::shared_ptr<Block>> own, std::vector<std::shared_ptr<Block>> rank_statuses) {
  struct Retired {
    std::vector<std::shared_ptr<Block>> own;
    std::vector<std::shared_ptr<Block>> rank_statuses;
  };
  static std::mutex mutex;
  static auto* const retired = new std::vector<Retired>;
  const std::lock_guard lock(mutex);
  retired->push_back({std::move(own), std::move(rank_statuses)});
  std::erase_if(*retired, [](const Retired& entry) {
    return std::all_of(entry.rank_statuses.begin(), entry.rank_statuses.end(), [](const auto& window) {
      return load_acquire(reinterpret_cast<const RankStatus*>(window->data())->unmapped) != 0;
    });
  });
}

}  // namespace kohort::detail
