#pragma once

// What a set of channels is made from, and how much memory each part of it gets.

#include <kohort/call/channel.hpp>
#include <kohort/engine/device/packet_link.hpp>
#include <kohort/platform/platform.hpp>
#include <kohort/state/staging_sizes.hpp>

namespace kohort::detail {

/// Hands out zeroed memory from a segment. With no segment it only measures.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  template <class T>
  T* take(std::size_t count) {
    const std::size_t begin = used_;
    used_ += round_up(count * sizeof(T), 2 * cache_line);  // NOLINT(bugprone-sizeof-expression)
    return base_ != nullptr ? reinterpret_cast<T*>(base_ + begin) : nullptr;
  }
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::byte* base_;
  std::size_t used_ = 0;
};

/// A host's ranks share one window, so a communicator costs each of them one mapping. Its regions each have a part for
/// every rank, so that what is touched together lies together, and needs few pages and page tables.
///
/// 1. The rank's status.
/// 2. Its channels' histories.
/// 3. For each lane: its channels' ring headers, a ring for each local peer. With a pool it has none to itself.
/// 4. Its channels' buffers for those rings, and their spillways. With a pool, there is a region for each eight buffers
///    of each channel: the multicast slots of each lane, and then the pool's.
///
/// On a device that shares data, each rank has a window of the device's too. That holds the channels' histories, whole
/// rings, and their packets.
struct StagingLayout {
  ChannelModel model;
  StagingSizes sizes;
  Platform* platform;
  const LocalPeers* locals;  ///< Where the host can read them.
  int channels = 1;
  bool in_kernel = false;
  bool as_device = false;
  bool shares_data = true;          ///< If not, even local peers' messages go through the relay.
  bool relays_from_device = false;  ///< If not, a relay's slots are in pinned memory.
  const Channel* host = nullptr;    ///< For a pinned engine, whose calls take their turns among the host's.

  [[nodiscard]] bool has_device_window() const { return as_device && shares_data; }
  [[nodiscard]] bool has_host_rings() const { return !as_device && shares_data; }
  [[nodiscard]] bool has_pool() const { return has_host_rings() && sizes.pooled; }
  [[nodiscard]] int near_peers() const { return shares_data ? locals->local_peer_count : 0; }
  [[nodiscard]] std::size_t rings() const { return std::size_t{lanes} * near_peers(); }

  [[nodiscard]] std::size_t ring_header_bytes() const {
    return has_pool() ? SlotRing::pooled_footprint() : SlotRing::headers_footprint(sizes.slot_bytes);
  }
  [[nodiscard]] std::size_t spillway_bytes() const { return has_host_rings() ? sizes.spillway_bytes : 0; }

  // One rank's parts of one channel.
  [[nodiscard]] std::size_t lane_bytes() const {
    return has_host_rings() ? (near_peers() - (has_pool() ? 1 : 0)) * ring_header_bytes() : 0;
  }
  [[nodiscard]] std::size_t buffer_bytes() const {
    if (has_pool()) return StagingSizes::pooled_buffers(near_peers()) * SlotRing::buffer_pitch(sizes.slot_bytes);
    return has_host_rings() ? rings() * SlotRing::buffers_footprint(sizes.slot_bytes) + spillway_bytes() : 0;
  }

  // Where a rank's parts begin.
  [[nodiscard]] std::size_t histories_of(int local_peer) const {
    return ranks() * sizeof(RankStatus) + local_peer * (channels * sizeof(History));
  }
  [[nodiscard]] std::size_t headers_of(int lane, int local_peer) const {
    return histories_of(locals->local_peer_count) + (lane * ranks() + local_peer) * channels * lane_bytes();
  }
  [[nodiscard]] std::size_t buffers_of(int local_peer) const {
    return whole_pages(headers_of(lanes, 0)) + local_peer * whole_pages(channels * buffer_bytes());
  }
  [[nodiscard]] std::size_t pool_group_pitch() const { return ranks() * SlotRing::buffers_footprint(sizes.slot_bytes); }
  [[nodiscard]] std::size_t window_bytes() const { return buffers_of(locals->local_peer_count); }

  [[nodiscard]] std::size_t device_ring_bytes() const {
    return round_up(rings() * SlotRing::footprint(sizes.slot_bytes), alignof(History));
  }
  [[nodiscard]] std::size_t packet_ring_bytes() const {
    return std::size_t{ring_depth} * PacketLink::pitch(sizes.slot_bytes);
  }
  [[nodiscard]] std::size_t device_channel_bytes() const {
    return sizeof(History) + device_ring_bytes() + rings() * packet_ring_bytes();
  }

 private:
  [[nodiscard]] std::size_t ranks() const { return locals->local_peer_count; }
  static std::size_t whole_pages(std::size_t bytes) { return round_up(bytes, Segment::page_bytes()); }
};

/// The statuses of a communicator's local peers, in the window of its host channel.
inline std::span<RankStatus> statuses_in(const Block& window, std::size_t local_peers) {
  return {reinterpret_cast<RankStatus*>(window.data()), local_peers};
}

}  // namespace kohort::detail
