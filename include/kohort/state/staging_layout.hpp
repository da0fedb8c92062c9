#pragma once

// How much memory a set of channels gets, and where each part of it lies.

#include <fmt/format.h>

#include <kohort/call/channel.hpp>
#include <kohort/core/error.hpp>
#include <kohort/engine/device/packet_link.hpp>
#include <kohort/platform/platform.hpp>
#include <optional>

namespace kohort::detail {

/// How staging memory is divided. All ranks work it out alike.
struct StagingSizes {
  std::size_t slot_bytes = 0;
  std::size_t scratch_bytes = 0;
  std::size_t spillway_bytes = 0;

  /// A quarter is scratch, and the rest rings, or a spillway if they leave enough. `crowd` is the most ranks on any
  /// host.
  KOHORT_LAZY
  static StagingSizes divide(std::optional<std::size_t> given, int channels, int crowd) {
    // Larger slots gain nothing, and these fit a core's cache and MPI's eager limits.
    constexpr std::size_t largest_slot = std::size_t{32} << 10;
    static_assert(largest_slot <= Spillway::segment_bytes);
    constexpr std::size_t usual_smallest_slot = 512;
    const std::size_t total = given.value_or(greater(std::size_t{4} << 20, (std::size_t{512} << 10) * crowd));
    const std::size_t each = lesser(total, std::size_t{1} << 40) / channels;
    const std::size_t ring = each / 4 * 3 / (std::size_t{lanes} * crowd);
    std::size_t slot = (ring - lesser(ring, SlotRing::footprint(0))) / ring_depth / cache_line * cache_line;
    // Longer slots are beside the room for short pieces, and not in place of it.
    if (constexpr std::size_t adjacent = SlotRing::adjacent_bytes; slot > adjacent)
      slot = greater(slot - adjacent, adjacent + cache_line) - cache_line;
    if (slot == 0 && given)
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("staging_bytes (KOHORT_STAGING_BYTES) is {}, and must be at least {} here", total,
                              (SlotRing::footprint(cache_line) * lanes * crowd / 3 + 1) * 4 * channels));
    if (!given) slot = greater(slot, usual_smallest_slot);
    slot = lesser(slot, largest_slot);
    return {slot, greater(each / 4 / cache_line * cache_line, given ? 0 : std::size_t{16} << 10),
            Spillway::size_within(
                (ring - lesser(ring, SlotRing::headers_footprint(slot) + SlotRing::buffers_footprint(slot))) * lanes *
                crowd)};
  }
};

/// Hands out zeroed memory from a segment. With no segment it only measures.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  template <class T>
  T* take(std::size_t count) {
    const std::size_t begin = used_;
    used_ += round_up(count * sizeof(T), 2 * cache_line);
    return base_ != nullptr ? reinterpret_cast<T*>(base_ + begin) : nullptr;
  }
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::byte* base_;
  std::size_t used_ = 0;
};

/// What a channel set is made from. A rank's window starts with a rank status. Then each channel has its history, the
/// headers of a ring for each lane and local peer, the buffers of those rings, and its spillway. On a device that
/// shares data, the channels are in a window of the device's, each ring is whole, and packets take the place of a
/// spillway.
struct StagingLayout {
  Channel model;
  StagingSizes sizes;
  Platform* platform;
  const LocalPeers* locals;  ///< Where the host can read them.
  int channels = 1;
  bool in_kernel = false;
  bool as_device = false;
  bool shares_data = true;          ///< If not, even local peers' messages go through the relay.
  bool relays_from_device = false;  ///< If not, a relay's rings are in pinned memory.
  const Channel* host = nullptr;    ///< For a pinned engine, whose calls take their turns among the host's.

  [[nodiscard]] bool has_device_window() const { return as_device && shares_data; }
  [[nodiscard]] std::size_t rings() const { return shares_data ? std::size_t{lanes} * locals->local_peer_count : 0; }
  [[nodiscard]] std::size_t ring_bytes() const {
    const std::size_t slot = sizes.slot_bytes;
    const std::size_t each =
        as_device ? SlotRing::footprint(slot) : SlotRing::headers_footprint(slot) + SlotRing::buffers_footprint(slot);
    return round_up(rings() * each, alignof(History));
  }
  [[nodiscard]] std::size_t packet_ring_bytes() const {
    return std::size_t{ring_depth} * PacketLink::pitch(sizes.slot_bytes);
  }
  [[nodiscard]] std::size_t spillway_bytes() const { return shares_data && !as_device ? sizes.spillway_bytes : 0; }
  [[nodiscard]] std::size_t channel_bytes() const {
    return sizeof(History) + (as_device ? 0 : ring_bytes()) + spillway_bytes();
  }
  [[nodiscard]] std::size_t window_bytes() const { return sizeof(RankStatus) + channels * channel_bytes(); }
  [[nodiscard]] std::size_t device_channel_bytes() const {
    return sizeof(History) + ring_bytes() + rings() * packet_ring_bytes();
  }
};

}  // namespace kohort::detail
