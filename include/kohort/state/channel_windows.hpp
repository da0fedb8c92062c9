#pragma once

#include <kohort/bootstrap/windows.hpp>
#include <kohort/platform/whereabouts.hpp>
#include <kohort/state/staging_layout.hpp>

namespace kohort::detail {

/// Asks for the parts of a window that this rank writes to be on its NUMA node. Otherwise a page would be on that of
/// the first rank to touch it, which may be a peer that polls.
inline void place_own_parts(const StagingLayout& layout, const Block& window, const Whereabouts& where) {
  const int own = layout.locals->local_index_of_rank[layout.model.endpoint.rank];
  const std::size_t page = Segment::page_bytes();
  const auto place = [&](std::size_t begin, std::size_t end) {
    if (round_up(begin, page) + page <= end)
      place_near(where, window.data() + round_up(begin, page), end / page * page - round_up(begin, page));
  };
  for (int lane = 0; lane < lanes; ++lane) place(layout.headers_of(lane, own), layout.headers_of(lane, own + 1));
  // Nobody reads a pool's buffer before its owner has written it.
  if (!layout.has_pool()) place(layout.buffers_of(own), layout.buffers_of(own + 1));
}

/// Makes this rank's parts of a used window as good as new. What its buffers hold is never read again.
inline void clear_own_parts(const StagingLayout& layout, const Block& window) {
  const int own = layout.locals->local_index_of_rank[layout.model.endpoint.rank];
  std::memset(window.data() + own * sizeof(RankStatus), 0, sizeof(RankStatus));
  std::memset(window.data() + layout.histories_of(own), 0, layout.channels * sizeof(History));
  for (int lane = 0; lane < lanes; ++lane)
    std::memset(window.data() + layout.headers_of(lane, own), 0, layout.channels * layout.lane_bytes());
}

/// Where the parts of one channel lie in the windows, which `StagingLayout` describes.
class ChannelWindows {
 public:
  ChannelWindows(const StagingLayout& layout, const Block* host, const Windows& device, int channel)
      : layout_(layout),
        host_(host),
        device_(device),
        channel_(channel),
        own_(layout.locals->local_index_of_rank[layout.model.endpoint.rank]) {}

  [[nodiscard]] int own() const { return own_; }
  [[nodiscard]] History* history(int local_peer) const {
    if (layout_.has_device_window()) return reinterpret_cast<History*>(device_part(local_peer));
    return reinterpret_cast<History*>(host_->data() + layout_.histories_of(local_peer)) + channel_;
  }
  [[nodiscard]] std::byte* spillway() const { return buffers(own_, layout_.rings()); }
  [[nodiscard]] std::byte* pool() const { return pool_group(own_, schedule_lanes); }

  [[nodiscard]] Connection connection(int lane, int local_peer) const {
    if (!layout_.as_device) return {.out = host_ring(lane, own_, local_peer), .in = host_ring(lane, local_peer, own_)};
    const std::size_t slot_bytes = layout_.sizes.slot_bytes;
    std::byte* const mine = device_ring(lane, own_, local_peer);
    std::byte* const theirs = device_ring(lane, local_peer, own_);

    // A GPU writes to its peer's memory and polls its own: slots lie with their receiver, and counts with the sender.
    return {.out = {theirs, slot_bytes, reinterpret_cast<std::uint32_t*>(mine)},
            .in = {mine, slot_bytes, reinterpret_cast<std::uint32_t*>(theirs)},
            .packets_out = packets(lane, local_peer, own_),
            .packets_in = packets(lane, own_, local_peer)};
  }

 private:
  [[nodiscard]] std::byte* device_part(int owner) const {
    return device_.of_local_peer[owner]->data() + channel_ * layout_.device_channel_bytes();
  }
  [[nodiscard]] std::byte* pool_group(int owner, int group) const {
    return host_->data() + layout_.buffers_of(0) + channel_ * (layout_.near_peers() * layout_.buffer_bytes()) +
           group * layout_.pool_group_pitch() + owner * SlotRing::buffers_footprint(layout_.sizes.slot_bytes);
  }
  /// Those after the buffers of so many whole rings.
  [[nodiscard]] std::byte* buffers(int owner, std::size_t rings) const {
    return host_->data() + layout_.buffers_of(owner) + channel_ * layout_.buffer_bytes() +
           rings * SlotRing::buffers_footprint(layout_.sizes.slot_bytes);
  }
  [[nodiscard]] std::size_t place(int lane, int other) const {
    return static_cast<std::size_t>(lane) * layout_.locals->local_peer_count + other;
  }

  [[nodiscard]] SlotRing host_ring(int lane, int owner, int other) const {
    const std::size_t slot_bytes = layout_.sizes.slot_bytes;
    std::byte* const first = host_->data() + layout_.headers_of(lane, owner) + channel_ * layout_.lane_bytes();
    const std::size_t each = layout_.ring_header_bytes();
    if (!layout_.has_pool())
      return SlotRing::split(first + other * each, buffers(owner, place(lane, other)), slot_bytes);
    // Of a rank's ring to itself, only the buffers are used.
    if (owner == other) return SlotRing::split(first, pool_group(owner, lane), slot_bytes);
    return SlotRing::pooled(first + (other < owner ? other : other - 1) * each);
  }

  [[nodiscard]] std::byte* device_ring(int lane, int owner, int other) const {
    return device_part(owner) + sizeof(History) + SlotRing::footprint(layout_.sizes.slot_bytes) * place(lane, other);
  }
  [[nodiscard]] std::byte* packets(int lane, int owner, int other) const {
    return device_part(owner) + sizeof(History) + layout_.device_ring_bytes() +
           layout_.packet_ring_bytes() * place(lane, other);
  }

  const StagingLayout& layout_;
  const Block* host_;
  const Windows& device_;
  int channel_;
  int own_;
};

}  // namespace kohort::detail
