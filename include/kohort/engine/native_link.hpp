#pragma once

#include <kohort/engine/device/packet_link.hpp>
#include <kohort/engine/diagnosis.hpp>
#include <kohort/engine/relay/relay_link.hpp>
#include <kohort/engine/shared/shared_link.hpp>

namespace kohort::detail {

/// One link for the peers that share memory with this rank, and the relay for the others.
template <Link Near>
class RoutedLink {
 public:
  KOHORT_PATH_INLINE RoutedLink(const Endpoint& endpoint, int lane)
      : near(endpoint, lane), endpoint_(&endpoint), lane_(lane), relays_(endpoint.proxy_queue != nullptr) {}

  KOHORT_PATH_INLINE void use_lane(int lane) { near = Near(*endpoint_, lane_ = lane); }
  [[nodiscard]] KOHORT_PATH_INLINE std::size_t capacity() const { return near.capacity(); }
  /// Whether threads may call the verbs for different peers at the same time.
  [[nodiscard]] KOHORT_PATH_INLINE bool is_concurrent() const { return std::same_as<Near, PacketLink> && !relays_; }
  [[nodiscard]] KOHORT_PATH_INLINE int lane() const { return lane_; }
  [[nodiscard]] KOHORT_PATH_INLINE bool relays() const { return relays_; }
  [[nodiscard]] KOHORT_PATH_INLINE bool is_far(int peer) const {
    return __builtin_expect(relays_, 0) && endpoint_->near_index[peer] < 0;
  }

  [[nodiscard]] KOHORT_PATH_INLINE Slot acquire(int peer, const Piece& piece) const {
    if constexpr (std::same_as<Near, SharedLink>)
      if (piece.traffic.to_many && piece.traffic.first && is_far(peer)) near.begin_multicast();
    return is_far(peer) ? far().acquire(peer, piece) : near.acquire(peer, piece);
  }

  template <std::invocable<bool> Store>
  KOHORT_PATH_INLINE void fill([[maybe_unused]] int peer, [[maybe_unused]] const Piece& piece,
                               const Store& store) const {
    if constexpr (std::same_as<Near, SharedLink>)
      if (!is_far(peer)) return near.fill(peer, piece, store);
    if (!far().is_lent(peer, piece)) store(false);
  }

  KOHORT_PATH_INLINE void fill([[maybe_unused]] int peer, const Piece& piece, std::byte* slot,
                               const std::byte* from) const {
    if constexpr (std::same_as<Near, SharedLink>)
      if (!is_far(peer)) return near.fill(peer, piece, slot, from);
    copy_few_bytes(slot, from, piece.bytes);
  }

  KOHORT_PATH_INLINE void post(int peer, const Piece& piece) const {
    is_far(peer) ? far().post(peer, piece) : near.post(peer, piece);
  }

  [[nodiscard]] KOHORT_PATH_INLINE Arrival wait(int peer, const Piece& piece) const {
    return is_far(peer) ? far().wait(peer, piece) : near.wait(peer, piece);
  }

  /// False if what was read is void, and the communicator has failed.
  KOHORT_PATH_INLINE bool release(int peer, const Piece& piece) const {
    if (is_far(peer)) return far().release(peer, piece), true;
    if constexpr (std::same_as<Near, SharedLink>) return near.release(peer, piece);
    else return near.release(peer, piece), true;
  }

  /// False if the relay has no room to be asked now.
  KOHORT_PATH_INLINE bool expect(int peer, const Piece& piece) const {
    return !is_far(peer) || far().expect(peer, piece);
  }

  /// Whether a step that has sent all to this peer may end.
  [[nodiscard]] KOHORT_PATH_INLINE bool settled(int peer) const {
    if (is_far(peer)) return far().settled(peer);
    if constexpr (std::same_as<Near, SharedLink>) return near.settled(peer);
    else return true;
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool pump() const { return relays_ && far().pump(); }

  [[nodiscard]] KOHORT_PATH_INLINE RelayLink far() const { return {*endpoint_, lane_}; }
  Near near;

 private:
  const Endpoint* endpoint_;
  int lane_;
  bool relays_;
};

/// The link between ranks that share memory, for the processor that this code is being compiled for.
using NearLink = std::conditional_t<KOHORT_DEVICE_PASS, PacketLink, SharedLink>;
/// A communicator's own link.
using NativeLink = RoutedLink<NearLink>;

/// Waits for a piece and checks its envelope. One that does not match fails the communicator, and never arrives.
template <Link L>
KOHORT_PATH_INLINE Slot receive_checked(const L& link, const Endpoint& endpoint, std::uint64_t call, int peer,
                                        const Piece& piece) {
  const Arrival arrival = link.wait(peer, piece);
  if (arrival.data == nullptr) return {};
  if (arrival.envelope == piece.envelope) [[likely]]
    return {const_cast<std::byte*>(arrival.data), arrival.packet_flag};
  reject(endpoint, call, peer, piece.envelope, arrival.envelope);
  return {};
}

}  // namespace kohort::detail
