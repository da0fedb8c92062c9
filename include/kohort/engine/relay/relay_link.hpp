#pragma once

// The link to a peer that shares no memory. Its rings are private, and a relay plays the peer: it is asked through a
// queue to carry each slot, and counts the slots that it has carried. tests/model/proxy.pml checks this.

#include <kohort/engine/endpoint.hpp>

namespace kohort::detail {

/// The queue has one producer, so one thread at a time may call the verbs. `acquire` finds room in the queue and does
/// not reserve it, so no other verb may come between that and its `post`.
class RelayLink {
 public:
  KOHORT_INLINE RelayLink(const Endpoint& endpoint, int lane) : endpoint_(&endpoint), lane_(lane) {}

  [[nodiscard]] KOHORT_INLINE std::size_t capacity() const { return endpoint_->slot_bytes; }

  [[nodiscard]] KOHORT_INLINE Slot acquire(int peer, const Piece& piece) const {
    return room(*this, peer, piece.bytes);
  }

  KOHORT_INLINE void post(int peer, const Piece& piece) const { push(*this, peer, piece.envelope, piece.bytes); }

  [[nodiscard]] KOHORT_INLINE Arrival wait(int peer, const Piece& piece) const {
    return arrival(*this, peer, piece.bytes, piece.message_bytes - piece.offset);
  }

  KOHORT_INLINE void release(int peer, const Piece& /*piece*/) const {
    Connection& from = connection(peer);
    from.incoming = &from.in.slot(++from.received + 1);
  }

  /// Asks the relay for the rest of a message, as far as there is room, so that its sender need not wait for its turn.
  KOKKOS_FUNCTION void expect(int peer, std::size_t bytes_left) const {
    Connection& from = connection(peer);
    // A piece may be shorter than a slot, so this can be too few, and is never too many.
    const std::size_t pieces = greater<std::size_t>(divide_up(bytes_left, endpoint_->slot_bytes), 1);
    const std::uint64_t end = from.received + lesser<std::size_t>(pieces, ring_depth);
    const auto room = static_cast<std::uint32_t>(sizeof(Header) + endpoint_->slot_bytes);
    while (from.requested < end && endpoint_->proxy_queue->has_room())
      endpoint_->proxy_queue->push({from.in, static_cast<std::uint32_t>(++from.requested), room, peer, tag(), false});
  }

  /// Whether the relay has sent all that it was given. Nothing may drive it after the call.
  [[nodiscard]] KOHORT_INLINE bool settled(int peer) const { return has_sent_all(connection(peer)); }

  /// Drives the relay, if that is this thread's job. True if an operation ended.
  [[nodiscard]] KOHORT_INLINE bool pump() const {
#if !KOHORT_DEVICE_PASS
    start_queued();
    if (endpoint_->relay != nullptr) return endpoint_->relay->advance();
#endif
    return false;
  }

 private:
  // These take values, so that their callers keep nothing in memory for them.

  KOHORT_OUTLINE static std::byte* room(RelayLink link, int peer, std::size_t bytes) {
    Connection& to = link.connection(peer);
    return to.can_send() && link.endpoint_->proxy_queue->has_room() ? to.room(bytes, false) : nullptr;
  }

  KOHORT_OUTLINE static void push(RelayLink link, int peer, Envelope envelope, std::size_t bytes) {
    Connection& to = link.connection(peer);
    to.publish(envelope, to.stage(bytes, false));
    const std::size_t end = sizeof(Header) + bytes - (bytes <= Header::inline_bytes ? Header::inline_bytes : 0);
    link.endpoint_->proxy_queue->push(
        {to.out, static_cast<std::uint32_t>(to.sent), static_cast<std::uint32_t>(end), peer, link.tag(), true});
    link.start_queued();
  }

  KOHORT_OUTLINE static Arrival arrival(RelayLink link, int peer, std::size_t bytes, std::size_t bytes_left) {
    link.expect(peer, bytes_left);
    const Connection& from = link.connection(peer);
    if (load_acquire(from.in.taken()) == static_cast<std::uint32_t>(from.received)) return {};
    return {from.staged(from.next_in(), bytes), from.next_in().envelope()};
  }

  KOHORT_OUTLINE static bool has_sent_all(Connection& to) { return to.has_taken(to.sent); }

  KOHORT_INLINE void start_queued() const {
#if !KOHORT_DEVICE_PASS
    if (endpoint_->relay != nullptr) endpoint_->relay->accept(*endpoint_->proxy_queue);
#endif
  }

  [[nodiscard]] KOHORT_INLINE Connection& connection(int peer) const { return endpoint_->connection(lane_, peer); }
  [[nodiscard]] KOHORT_INLINE int tag() const { return endpoint_->first_tag + lane_; }

  const Endpoint* endpoint_;
  int lane_;
};

}  // namespace kohort::detail
