#pragma once

// The link to a peer that shares no memory. Its slots are private, and a relay plays the peer: it is asked through a
// queue to carry each slot, and counts the slots that it has carried. tests/model/proxy.pml checks this.

#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/relay/long_messages.hpp>

namespace kohort::detail {

/// The queue has one producer, so one thread at a time may call the verbs. `acquire` finds a slot and room in the queue
/// and reserves neither, so no other verb may come between that and its `post`.
class RelayLink {
 public:
  KOHORT_INLINE RelayLink(const Endpoint& endpoint, int lane) : endpoint_(&endpoint), lane_(lane) {}

  [[nodiscard]] KOHORT_INLINE std::size_t capacity() const { return endpoint_->slot_bytes; }

  [[nodiscard]] KOHORT_INLINE Slot acquire(int peer, const Piece& piece) const {
    if (is_lent(peer, piece)) return endpoint_->temporary;  // which is not filled
    return room(*this, peer, piece.bytes);
  }

  KOHORT_INLINE void post(int peer, const Piece& piece) const {
    if (!is_lent(peer, piece)) push(*this, peer, piece.envelope.head, piece.envelope.signature, piece.bytes);
  }

  [[nodiscard]] KOHORT_INLINE Arrival wait(int peer, const Piece& piece) const {
#if !KOHORT_DEVICE_PASS
    if (may_be_lent(piece)) return arrival_of_long(*this, peer, Piece(piece));
#endif
    return arrival(peer, piece);
  }

  /// A loan is one slot for the whole message, so it is given back after the last piece.
  KOHORT_INLINE void release(int peer, [[maybe_unused]] const Piece& piece) const {
#if !KOHORT_DEVICE_PASS
    if (may_be_lent(piece) && has_loan(peer)) {
      endpoint_->long_messages->release(lane_, peer, Piece(piece));
      if (piece.offset + piece.bytes < piece.message_bytes) return;
    }
#endif
    free_arrival(*this, peer);
  }

  /// Asks the relay for a piece and those after it, as far as there is room, so that its sender need not wait for its
  /// turn. False if there is none even for that piece.
  KOHORT_INLINE bool expect(int peer, const Piece& piece) const {
    // What follows an envelope that may be a loan's is not known yet.
    const bool alone = may_be_lent(piece) && (piece.offset == 0 || has_loan(peer));
    return request(*this, peer, alone ? 0 : piece.message_bytes - piece.offset, RelaySlots::Urgency::soon);
  }

  /// Whether the relay has sent all that it was given. Nothing may drive it after the call.
  [[nodiscard]] KOHORT_INLINE bool settled(int peer) const {
    if (!free_sent(*this, peer)) return false;
#if !KOHORT_DEVICE_PASS
    if (endpoint_->long_messages != nullptr) return endpoint_->long_messages->finish_sending(lane_, peer);
#endif
    return true;
  }

  /// Drives the relay, if that is this thread's job. True if an operation ended.
  [[nodiscard]] KOHORT_INLINE bool pump() const {
#if !KOHORT_DEVICE_PASS
    if (Relay* const relay = endpoint_->relay)
      return endpoint_->proxy_queue->wants_batch() ? relay->accept(*endpoint_->proxy_queue) : relay->advance();
#endif
    return false;
  }

  [[nodiscard]] KOHORT_INLINE bool may_be_lent(const Piece& piece) const {
    return !KOHORT_DEVICE_PASS && !piece.traffic.is_short && piece.message_bytes >= LongMessages::least_bytes &&
           !piece.traffic.never_lent && endpoint_->long_messages != nullptr;
  }

  /// Whether the message is on its way from the sender's own memory, so that its pieces need no slots.
  [[nodiscard]] KOHORT_INLINE bool is_lent([[maybe_unused]] int peer, [[maybe_unused]] const Piece& piece) const {
#if !KOHORT_DEVICE_PASS
    if (may_be_lent(piece)) return endpoint_->long_messages->is_sending(lane_, peer);
#endif
    return false;
  }

  [[nodiscard]] bool gains_by_lending() const { return endpoint_->long_messages->is_worthwhile(); }

  /// Before the first piece's slot is acquired: sends the whole message from where it lies, if there is room for its
  /// envelope. It must stay unchanged until the link has settled.
  void lend(int peer, const Piece& piece, const std::byte* message, std::size_t part_bytes) const {
    std::byte* const payload = room(*this, peer, sizeof part_bytes);
    if (payload == nullptr) return;
    __builtin_memcpy(payload, &part_bytes, sizeof part_bytes);
    push(*this, peer, piece.envelope.head, piece.envelope.signature, sizeof part_bytes, Carriage::lent);
    endpoint_->long_messages->send(lane_, peer, {message, piece.message_bytes}, part_bytes);
  }

  /// False until the first slot of a message that may be lent has arrived. If it is lent, and is the one that was
  /// expected, it then starts on its way to `destination`, or if that is null to staging memory.
  bool borrow(int peer, const Piece& first, std::byte* destination) const {
    if (!has_arrived(peer)) return false;
    const Header& header = connection(peer).in.front();
    if (header.carriage() != Carriage::lent || !(header.envelope() == first.envelope)) return true;
    std::size_t part_bytes = 0;
    __builtin_memcpy(&part_bytes, header.payload, sizeof part_bytes);
    endpoint_->long_messages->receive(lane_, peer, first.message_bytes, part_bytes, destination);
    return true;
  }

 private:
  using Urgency = RelaySlots::Urgency;

  // These take values, so that their callers keep nothing in memory for them.

  KOHORT_OUTLINE static std::byte* room(RelayLink link, int peer, std::size_t bytes) {
    const RemoteConnection& to = link.connection(peer);
    const bool idle = free_sent(link, peer);
    if (to.sent - to.freed == ring_depth) return nullptr;
    Header* const slot = peek(link, idle ? Urgency::now : Urgency::spare);
    return slot != nullptr ? data_in(*slot, bytes) : nullptr;
  }

  KOHORT_OUTLINE static void push(RelayLink link, int peer, std::uint64_t head, Signature signature, std::size_t bytes,
                                  Carriage carriage = Carriage::staged) {
    RemoteConnection& to = link.connection(peer);
    Header& slot = link.endpoint_->relay_slots->take();
    slot.describe({head, signature}, carriage);
    to.out.push_back(slot);
    const auto end = static_cast<std::uint32_t>(data_in(slot, bytes) + bytes - reinterpret_cast<std::byte*>(&slot));
    link.submit({&slot, &link.carried(peer, true), ++to.sent, end, peer, link.tag(), true});
  }

  /// True if the relay has sent all.
  KOHORT_OUTLINE static bool free_sent(RelayLink link, int peer) {
    RemoteConnection& to = link.connection(peer);
    if (to.freed == to.sent) return true;
    KOHORT_ROLLED_ON_DEVICE
    for (const std::uint32_t carried = load_acquire(link.carried(peer, true)); to.freed != carried; ++to.freed)
      link.endpoint_->relay_slots->give_back(to.out.pop_front());
    return to.freed == to.sent;
  }

  KOHORT_OUTLINE static bool request(RelayLink link, int peer, std::size_t bytes_left, Urgency urgency) {
    RemoteConnection& from = link.connection(peer);
    const std::size_t slot_bytes = link.capacity();
    // A piece may be shorter than a slot, so this can be too few, and is never too many.
    KOHORT_ROLLED_ON_DEVICE
    for (std::uint32_t ahead = from.requested - from.received;
         ahead == 0 || (ahead < ring_depth && ahead * slot_bytes < bytes_left); ++ahead) {
      if (peek(link, ahead == 0 ? urgency : Urgency::spare) == nullptr) return ahead != 0;
      Header& slot = link.endpoint_->relay_slots->take();
      from.in.push_back(slot);
      link.submit({&slot, &link.carried(peer, false), ++from.requested,
                   static_cast<std::uint32_t>(RelaySlots::pitch(slot_bytes)), peer, link.tag(), false});
    }
    return true;
  }

  KOHORT_OUTLINE static Header* next_in(RelayLink link, int peer, std::size_t bytes_left) {
    const RemoteConnection& from = link.connection(peer);
    const bool asked = from.requested != from.received && bytes_left <= link.capacity();
    return (asked || request(link, peer, bytes_left, Urgency::now)) && link.has_arrived(peer) ? &from.in.front()
                                                                                              : nullptr;
  }

  __attribute__((noinline)) static Arrival arrival_of_long(RelayLink link, int peer, const Piece& piece) {
    if (piece.offset == 0 && !(request(link, peer, 0, Urgency::now) && link.borrow(peer, piece, nullptr))) return {};
    if (!link.has_loan(peer)) return link.arrival(peer, piece);
    const Header& slot = link.connection(peer).in.front();
    if (!(slot.envelope() == piece.envelope)) return {slot.payload, slot.envelope()};
    return {link.endpoint_->long_messages->find(link.lane_, peer, piece), piece.envelope};
  }

  KOHORT_OUTLINE static void free_arrival(RelayLink link, int peer) {
    RemoteConnection& from = link.connection(peer);
    link.endpoint_->relay_slots->give_back(from.in.pop_front());
    ++from.received;
  }

  [[nodiscard]] KOHORT_INLINE Arrival arrival(int peer, const Piece& piece) const {
    Header* const slot = next_in(*this, peer, piece.message_bytes - piece.offset);
    return slot != nullptr ? Arrival{data_in(*slot, piece.bytes), slot->envelope()} : Arrival{};
  }

  KOHORT_INLINE static std::byte* data_in(Header& slot, std::size_t bytes) {
    return bytes <= Header::inline_bytes ? slot.payload : slot.adjacent();
  }

  /// A slot for an operation that the queue has room for.
  KOHORT_OUTLINE static Header* peek(RelayLink link, Urgency urgency) {
    ProxyQueue& queue = *link.endpoint_->proxy_queue;
    return queue.has_room() ? link.endpoint_->relay_slots->peek(queue, link.capacity(), urgency) : nullptr;
  }

  [[nodiscard]] KOHORT_INLINE bool has_arrived(int peer) const {
    return load_acquire(carried(peer, false)) != connection(peer).received;
  }
  [[nodiscard]] KOHORT_INLINE bool has_loan(int peer) const {
    return has_arrived(peer) && connection(peer).in.front().carriage() == Carriage::lent;
  }

  KOHORT_INLINE void submit(const ProxyOp& op) const {
#if !KOHORT_DEVICE_PASS
    if (endpoint_->relay != nullptr) return op.start(*endpoint_->relay);
#endif
    endpoint_->proxy_queue->push(op);
  }

  [[nodiscard]] KOHORT_INLINE RemoteConnection& connection(int peer) const {
    return endpoint_->remote_connection(lane_, peer);
  }
  [[nodiscard]] KOHORT_INLINE std::uint32_t& carried(int peer, bool sending) const {
    return endpoint_->carried[2 * static_cast<unsigned>(lane_ * endpoint_->size + peer) + (sending ? 0 : 1)];
  }
  [[nodiscard]] KOHORT_INLINE int tag() const { return endpoint_->first_tag + lane_; }

  const Endpoint* endpoint_;
  int lane_;
};

}  // namespace kohort::detail
