#pragma once

// The link between ranks that share the host's memory. Each direction is a ring of slots in the sender's window. The
// sender fills a slot and releases its sequence number; the receiver acquires that, reads the slot, and releases its
// count of slots taken, which the sender acquires before it fills that slot again. tests/model/ring.pml checks this.

#include <algorithm>
#include <kohort/engine/endpoint.hpp>

namespace kohort::detail {

/// Connections share the spillway or the pool, and the multicast slots, so one thread at a time may call the verbs, and
/// a slot that was acquired is posted before the next is.
class SharedLink {
 public:
  KOHORT_HOST_INLINE SharedLink(const Endpoint& endpoint, int lane) : endpoint_(&endpoint), lane_(lane) {}

  [[nodiscard]] KOHORT_HOST_INLINE std::size_t capacity() const { return endpoint_->slot_bytes; }

  [[nodiscard]] KOHORT_HOST_INLINE Slot acquire(int peer, const Piece& piece) const {
    Connection& to = connection(peer);
    if (has_few_lines(piece.message_bytes)) return to.can_send() ? to.room(piece.bytes) : nullptr;
    if (piece.traffic.to_many && piece.traffic.first) begin_multicast();
    return acquire_many_lines(*this, to, piece.bytes, piece.message_bytes, piece.traffic);
  }

  /// The first peer of a round is about to get a piece that others get too. If it has another link, say so here.
  void begin_multicast() const {
    if (endpoint_->near_peers != 0) own().placed = Placed::slot;
  }

  /// Has `store(streaming)` fill the slot that was acquired, unless the peer will find the piece elsewhere.
  template <std::invocable<bool> Store>
  KOHORT_HOST_INLINE void fill(int peer, const Piece& piece, const Store& store) const {
    if (has_few_lines(piece.message_bytes)) return store(false);
    fill_lines(connection(peer), piece.bytes, piece.message_bytes, piece.traffic, store);
  }

  /// The same for a piece that is a whole message, and lies at `from`.
  KOHORT_HOST_INLINE void fill(int peer, const Piece& piece, std::byte* slot, const std::byte* from) const {
    if (has_few_lines(piece.bytes)) return copy_few_bytes(slot, from, piece.bytes);
    copy_many_lines(*this, connection(peer), slot, from, piece.bytes);
  }

  KOHORT_HOST_INLINE void post(int peer, const Piece& piece) const {
    Connection& to = connection(peer);
    if (!has_few_lines(piece.message_bytes))
      return post_many_lines(*this, peer, piece.envelope.head, piece.envelope.signature, piece.bytes,
                             piece.message_bytes - piece.offset, piece.traffic,
                             offers(to, piece.message_bytes, piece.traffic));
    to.publish(piece.envelope, to.stage(piece.bytes));
    // Calls tend to repeat. The wait that follows is the time to take back the lines that the next will write.
    if (piece.bytes > Header::inline_bytes) claim_lines(to.next_lines(piece.bytes), piece.bytes);
    // Where messages go one way only, the sender runs ahead, and can ask early for its next header.
    if (piece.traffic.one_way && to.sent < to.acknowledged + ring_depth) claim_line(&to.next_out());
  }

  [[nodiscard]] KOHORT_HOST_INLINE Arrival wait(int peer, const Piece& piece) const {
    Connection& from = connection(peer);
    if (!from.has_arrived()) return {};
    claim_line(&from.next_out());  // any earlier, and the peer's polling would take it back
    if (piece.traffic.one_way) fetch_lines(reinterpret_cast<std::byte*>(&from.in.slot(from.received + 2)), 1);
    Header& header = from.next_in();
    if (piece.traffic.is_short || header.carriage() != Carriage::lent) [[likely]]
      return {from.staged(header, piece.bytes, piece.traffic.is_short), header.envelope()};
    const LocalPeers& locals = *endpoint_->locals;
    return {locals.registered.resolve(header.loan(), locals.local_index_of_rank[peer]) + piece.offset,
            header.envelope()};
  }

  /// A loan is one slot for the whole message, so it is given back after the last piece. A lender that has failed is no
  /// longer waiting for that, and may have reused the memory. Then this rank fails too, and the result is false.
  KOHORT_HOST_INLINE bool release(int peer, const Piece& piece) const {
    Connection& from = connection(peer);
    if (!piece.traffic.is_short && from.next_in().carriage() == Carriage::lent) {
      if (piece.offset + piece.bytes < piece.message_bytes) return true;
      const LocalPeers& locals = *endpoint_->locals;
      const RankStatus& lender = *locals.local_peers[locals.local_index_of_rank[peer]].rank_status;
      load_fence();
      if (lender.failed()) return endpoint_->rank_status->fail(lender.fault()), false;
    }
    from.release();
    return true;
  }

  /// Whether to ask `lend` before `acquire`.
  [[nodiscard]] KOHORT_HOST_INLINE bool could_lend(int peer, const Piece& piece) const {
    return piece.offset == 0 && piece.message_bytes > short_message_bytes && endpoint_->locals->registered.count != 0 &&
           connection(peer).placed != Placed::lent && connection(peer).can_send();
  }

  /// Lets the peer read a whole message in place, if it lies in memory from `allocate` and that is quicker. It is part
  /// of a buffer of `buffer_bytes`. `mutual`: the peers that get messages also send some. `is_stable()` says whether it
  /// stays unchanged until it has been read.
  template <std::predicate IsStable>
  void lend(int peer, const Piece& piece, const Footprint& message, std::size_t buffer_bytes, bool mutual,
            const IsStable& is_stable) const {
    RegisteredRef loan;
    if (!endpoint_->locals->registered.find(message, loan)) return;
    Connection& to = connection(peer);
    const bool may_stage = buffer_bytes < streaming_bytes / 2 && piece.traffic.plain_copy;
    const bool slots_are_quick =
        !piece.traffic.to_many && endpoint_->pool == nullptr && (mutual || endpoint_->spillway != nullptr);
    if ((may_stage && !worth_lending(buffer_bytes, slots_are_quick)) || !is_stable()) return;
    // The slots are then timed for whether to lend again, which tells nothing unless the peer has just read them.
    to.timing_slots = may_stage && !to.stores.allows_loan(piece.message_bytes);
    if (to.timing_slots) return;
    to.next_out().set_loan(loan);
    to.publish(piece.envelope, Carriage::lent);
    to.placed = Placed::lent;
  }

  /// Whether the peer is done with this rank's own buffers.
  [[nodiscard]] KOHORT_HOST_INLINE bool settled(int peer) const {
    Connection& to = connection(peer);
    if (to.placed == Placed::lent && !to.has_taken(to.sent)) return false;
    to.placed = Placed::slot;
    return true;
  }

  /// Whether the piece that has arrived is in a buffer that this rank may overwrite, and is likely to send in next.
  [[nodiscard]] bool may_refill(int peer) const {
    Connection& link = connection(peer);
    return link.next_in().carriage() == Carriage::offered && link.placed == Placed::slot;
  }

  /// Whether a peer has taken all that it was sent, and has sent nothing. One that exchanges sends before it takes.
  [[nodiscard]] bool only_receives(int peer) const {
    return connection(peer).has_taken(connection(peer).sent) && !connection(peer).has_arrived();
  }

 private:
  [[nodiscard]] KOHORT_HOST_INLINE Connection& connection(int peer) const { return endpoint_->connection(lane_, peer); }
  /// Its ring holds the multicast slots.
  [[nodiscard]] Connection& own() const { return connection(endpoint_->rank); }

  /// Whether a message has a fixed place in its ring, and gains nothing by the ways of longer ones.
  [[nodiscard]] KOHORT_HOST_INLINE bool has_few_lines(std::size_t bytes) const {
    return bytes <= Header::inline_bytes || (bytes < SlotBuffers::least_offered && endpoint_->pool == nullptr);
  }

  /// Whether the receiver may keep the piece's buffer. A sender that runs far ahead would find few kept ones.
  [[nodiscard]] KOHORT_HOST_INLINE bool offers(const Connection& to, std::size_t message_bytes, Traffic traffic) const {
    return !to.timing_slots && endpoint_->pool == nullptr &&
           (traffic.blocking || message_bytes <= ring_depth / 2 * endpoint_->slot_bytes);
  }

  template <class Store>
  KOHORT_HOST_INLINE void fill_lines(Connection& to, std::size_t bytes, std::size_t message_bytes, Traffic traffic,
                                     const Store& store) const {
    if (to.placed == Placed::lent || (to.placed == Placed::multicast && own().placed == Placed::multicast)) return;
    if (!traffic.plain_copy) return store(false);
    const bool warm = to.placed == Placed::slot && offers(to, message_bytes, traffic) && to.is_warm();
    to.leaves_lines = warm;
    if (warm || (bytes <= short_message_bytes && !to.flows_one_way(bytes))) return store(false);
    to.stores(bytes, [&](bool streaming) { store(to.leaves_lines = streaming); });
  }

  // These take values, so that their callers keep nothing in memory for them.

  __attribute__((noinline)) static std::byte* acquire_many_lines(SharedLink link, Connection& to, std::size_t bytes,
                                                                 std::size_t message_bytes, Traffic traffic) {
    if (to.placed == Placed::lent) return to.next_buffer();  // which is not filled
    if (!to.can_send()) return nullptr;
    if (traffic.to_many && message_bytes > short_message_bytes) return link.acquire_multicast(to);
    if (link.endpoint_->pool != nullptr) return link.acquire_pooled(to, bytes);
    const bool offering = link.offers(to, message_bytes, traffic);
    std::byte* const slot = to.room(bytes, offering);
    Spillway* const spillway = link.endpoint_->spillway;
    if (spillway == nullptr || to.timing_slots || !to.flows_one_way(bytes, offering)) return slot;
    std::byte* const place = spillway->take(to, bytes);
    return place != nullptr ? to.divert(place) : slot;
  }

  __attribute__((noinline)) static void copy_many_lines(SharedLink link, Connection& to, std::byte* slot,
                                                        const std::byte* from, std::size_t bytes) {
    link.fill_lines(to, bytes, bytes, {.blocking = true, .plain_copy = true},
                    [=](bool streaming) { copy_bytes(slot, from, bytes, streaming); });
  }

  __attribute__((noinline)) static void post_many_lines(SharedLink link, int peer, std::uint64_t head,
                                                        Signature signature, std::size_t bytes, std::size_t bytes_left,
                                                        Traffic traffic, bool offering) {
    Connection& to = link.connection(peer);
    if (to.placed == Placed::lent) return;
    if (bytes == bytes_left) to.timing_slots = false;
    const bool claims = bytes == bytes_left && traffic.blocking && bytes <= short_message_bytes &&
                        to.placed == Placed::slot && !to.leaves_lines;
    if (to.placed == Placed::multicast) {
      link.own().placed = Placed::multicast;
      link.hold(link.own().sent, link.endpoint_->locals->local_index_of_rank[peer]) = to.sent + 1;
    }
    to.publish({head, signature}, to.stage(bytes, offering));
    if (claims) claim_lines(to.next_lines(bytes), bytes);
  }

  std::byte* acquire_pooled(Connection& to, std::size_t bytes) const {
    if (bytes <= Header::inline_bytes) return to.next_out().payload;
    constexpr unsigned rooms = SlotRing::short_rooms;
    if (bytes <= SlotRing::adjacent_bytes && (to.sent < rooms || to.has_taken(to.sent + 1 - rooms)))
      return to.divert(to.out.buffer(to.sent % rooms));
    std::byte* const buffer = endpoint_->pool->take(to, lane_ != message_lane);
    return buffer != nullptr ? to.divert(buffer) : nullptr;
  }

  /// The first peer of a round takes the next multicast slot, once all who were told of its last contents have read
  /// them. The others are pointed to the same one.
  std::byte* acquire_multicast(Connection& to) const {
    Connection& slots = own();
    if (slots.placed != Placed::multicast) {
      const LocalPeers& locals = *endpoint_->locals;
      if (!std::exchange(slots.has_multicast, true)) std::fill_n(&hold(0, 0), ring_depth * locals.local_peer_count, 0);
      for (int n = 0; n < locals.local_peer_count; ++n)
        if (!connection(locals.local_peers[n].rank).has_taken(hold(slots.sent + 1, n))) return nullptr;
      ++slots.sent;
    }
    return to.divert(slots.out.buffer(slots.sent), Placed::multicast);
  }

  [[nodiscard]] std::uint64_t& hold(std::uint64_t slot, int local_peer) const {
    const std::size_t row = static_cast<std::size_t>(lane_) * ring_depth + slot % ring_depth;
    return endpoint_->holds[row * endpoint_->locals->local_peer_count + local_peer];
  }

  const Endpoint* endpoint_;
  int lane_;
};

}  // namespace kohort::detail
