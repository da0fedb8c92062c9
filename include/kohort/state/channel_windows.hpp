#pragma once

#include <kohort/bootstrap/windows.hpp>
#include <kohort/state/staging_layout.hpp>

namespace kohort::detail {

/// Where the parts of one channel lie in the windows, which `StagingLayout` describes.
class ChannelWindows {
 public:
  ChannelWindows(const StagingLayout& layout, const Windows& host, const Windows& device, int channel)
      : layout_(layout),
        host_(host),
        device_(device),
        channel_(channel),
        own_(layout.locals->local_index_of_rank[layout.model.endpoint.rank]) {}

  [[nodiscard]] int own() const { return own_; }
  [[nodiscard]] History* history(int local_peer) const { return reinterpret_cast<History*>(part_of(local_peer)); }
  [[nodiscard]] std::byte* spillway() const { return past_rings(own_); }

  [[nodiscard]] Connection connection(int lane, int local_peer) const {
    const std::size_t slot_bytes = layout_.sizes.slot_bytes;
    if (!layout_.as_device)
      return {.out = split_ring(lane, own_, local_peer), .in = split_ring(lane, local_peer, own_)};
    std::byte* const mine = ring(lane, own_, local_peer);
    std::byte* const theirs = ring(lane, local_peer, own_);

    // A GPU writes to its peer's memory and polls its own: slots lie with their receiver, and counts with the sender.
    return {.out = {theirs, slot_bytes, reinterpret_cast<std::uint32_t*>(mine)},
            .in = {mine, slot_bytes, reinterpret_cast<std::uint32_t*>(theirs)},
            .packets_out = packets(lane, local_peer, own_),
            .packets_in = packets(lane, own_, local_peer)};
  }

 private:
  [[nodiscard]] std::byte* part_of(int local_peer) const {
    if (layout_.has_device_window())
      return device_.of_local_peer[local_peer]->data() + channel_ * layout_.device_channel_bytes();
    return host_.of_local_peer[local_peer]->data() + sizeof(RankStatus) + channel_ * layout_.channel_bytes();
  }
  [[nodiscard]] std::size_t place(int lane, int other) const {
    return static_cast<std::size_t>(lane) * layout_.locals->local_peer_count + other;
  }
  [[nodiscard]] std::byte* ring(int lane, int owner, int other) const {
    return part_of(owner) + sizeof(History) + SlotRing::footprint(layout_.sizes.slot_bytes) * place(lane, other);
  }
  [[nodiscard]] SlotRing split_ring(int lane, int owner, int other) const {
    const std::size_t slot_bytes = layout_.sizes.slot_bytes;
    const std::size_t headers = SlotRing::headers_footprint(slot_bytes);
    std::byte* const first = part_of(owner) + sizeof(History);
    return SlotRing::split(
        first + headers * place(lane, other),
        first + headers * layout_.rings() + SlotRing::buffers_footprint(slot_bytes) * place(lane, other), slot_bytes);
  }

  [[nodiscard]] std::byte* past_rings(int owner) const {
    return part_of(owner) + sizeof(History) + layout_.ring_bytes();
  }
  [[nodiscard]] std::byte* packets(int lane, int owner, int other) const {
    return past_rings(owner) + layout_.packet_ring_bytes() * place(lane, other);
  }

  const StagingLayout& layout_;
  const Windows& host_;
  const Windows& device_;
  int channel_;
  int own_;
};

}  // namespace kohort::detail
