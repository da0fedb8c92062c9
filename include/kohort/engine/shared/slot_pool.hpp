#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/engine/connection.hpp>
#include <kohort/platform/segment.hpp>

namespace kohort::detail {

/// The buffers of all a channel's connections, on a host with too many ranks for each to have its own. They lie in the
/// sender's window. The one that was freed last is used first, so only as many are ever touched as were once in use.
///
/// A connection that holds none is sure to get one, so no peer can starve another. Further ones are spares.
class SlotPool {
 public:
  /// A collective's peers are in the same call, so running further ahead of them would gain nothing.
  static constexpr std::uint32_t spares_for_schedules = 3 * ring_depth;
  /// Enough to fill the ring of messages to every peer, unless that would take too much address space.
  static constexpr std::uint32_t spares_among(int ranks) { return ranks <= 128 ? (ring_depth - 1) * ranks : 128; }

  /// Which piece is in a buffer. Each is in one of two lists, the free and the held.
  struct Entry {
    Connection* link;
    std::uint64_t piece;
    Entry* next;
  };

  /// The buffers lie in groups of `ring_depth`, which start `group_pitch` bytes apart.
  SlotPool(std::byte* buffers, std::size_t slot_bytes, std::size_t group_pitch, std::uint32_t spares, Entry* entries)
      : buffers_(buffers),
        pitch_(SlotRing::buffer_pitch(slot_bytes)),
        group_pitch_(group_pitch),
        spares_(spares),
        entries_(entries),
        unused_(entries) {}

  /// Room for a connection's next piece. Null if there is no spare for it.
  [[nodiscard]] std::byte* take(Connection& link, bool for_schedule) {
    reclaim();
    if (link.pooled != 0 && spares_held_ >= (for_schedule ? spares_for_schedules : spares_)) return nullptr;
    if (link.pooled++ != 0) ++spares_held_;
    Entry* const entry = free_ != nullptr ? std::exchange(free_, free_->next) : unused_++;
    *entry = {&link, link.sent + 1, nullptr};
    hold(*entry);
    return buffer(*entry);
  }

  [[nodiscard]] bool has_spares(std::size_t count) const { return spares_held_ + count <= spares_; }

  /// Returns to the system the buffers that no peer has still to read.
  void discard() {
    for (const Entry* entry = entries_; entry != unused_; ++entry) reclaim();
    for (const Entry* entry = free_; entry != nullptr; entry = entry->next) Segment::discard(buffer(*entry), pitch_);
  }

 private:
  [[nodiscard]] std::byte* buffer(const Entry& entry) const {
    const auto index = static_cast<std::size_t>(&entry - entries_);
    return buffers_ + index / ring_depth * group_pitch_ + index % ring_depth * pitch_;
  }

  void hold(Entry& entry) {
    entry.next = nullptr;
    (oldest_ != nullptr ? newest_->next : oldest_) = &entry;
    newest_ = &entry;
  }

  /// Frees the oldest buffers, up to one that is unread. That goes to the back, so it holds up no other.
  void reclaim() {
    while (oldest_ != nullptr) {
      Entry& entry = *std::exchange(oldest_, oldest_->next);
      if (!entry.link->has_taken(entry.piece)) return hold(entry);
      if (--entry.link->pooled != 0) --spares_held_;
      entry.next = std::exchange(free_, &entry);
    }
  }

  std::byte* buffers_;
  std::size_t pitch_;
  std::size_t group_pitch_;
  std::uint32_t spares_;
  Entry* entries_;
  Entry* unused_;
  Entry* free_ = nullptr;
  Entry* oldest_ = nullptr;
  Entry* newest_ = nullptr;
  std::uint32_t spares_held_ = 0;
};

}  // namespace kohort::detail
