#pragma once

#include <kohort/engine/diagnosis.hpp>
#include <kohort/engine/thread_group.hpp>

namespace kohort::detail {

/// The leader's side of a step: flags, credits and the choice of carriage, for one lane of a channel.
/// Nothing here waits.
class Courier {
 public:
  Courier() = default;
  KOKKOS_FUNCTION Courier(const Endpoint& endpoint, int lane, const CallId& call_id)
      : endpoint_(&endpoint), call_id_(call_id), lane_(lane) {}

  [[nodiscard]] KOHORT_INLINE const Endpoint& endpoint() const { return *endpoint_; }
  [[nodiscard]] KOHORT_INLINE const CallId& call_id() const { return call_id_; }
  [[nodiscard]] KOHORT_INLINE Connection& link(int peer) const { return endpoint_->connection(lane_, peer); }
  [[nodiscard]] KOHORT_INLINE const std::byte** sources() const {
    return endpoint_->sources + static_cast<std::size_t>(lane_) * endpoint_->size;
  }

  [[nodiscard]] KOHORT_INLINE bool can_send(int peer) const {
    return link(peer).can_send() && (!link(peer).relayed || endpoint_->proxy_queue->has_room());
  }

  /// Announces the piece in the link's next slot.
  KOKKOS_FUNCTION void send_staged(int peer, std::size_t length, std::size_t bytes, bool may_offer = true) const {
    Connection& l = link(peer);
    const bool beside_flag = bytes <= Header::inline_bytes;
    l.announce(call_id_, length, l.stage(bytes, may_offer), beside_flag);
    if (!l.relayed) return;
    const auto end = static_cast<std::uint32_t>(sizeof(Header) + bytes - (beside_flag ? Header::inline_bytes : 0));
    endpoint_->proxy_queue->push(
        {l.out, static_cast<std::uint32_t>(l.sent), end, peer, endpoint_->first_tag + lane_, true});
    start_queued();
  }

  KOKKOS_FUNCTION void lend(int peer, std::size_t length, const RegisteredRef& loan) const {
    __builtin_memcpy(link(peer).next_out().payload, &loan, sizeof loan);
    link(peer).announce(call_id_, length, Carriage::lent, false);
    link(peer).lending = true;
  }

  /// Takes the next multicast slot, once all who were told of its last contents have read them.
  [[nodiscard]] KOKKOS_FUNCTION Signal claim_multicast() const {
    Connection& own = link(endpoint_->rank);
    const LocalPeers& locals = *endpoint_->locals;
    for (int n = 0; n < locals.local_peer_count; ++n)
      if (!link(locals.local_peers[n].rank).has_taken(hold(own.sent + 1, n)))
        return {Outcome::blocked, locals.local_peers[n].rank};
    return {.data = own.out.buffer(++own.sent)};
  }

  /// Points a peer to the multicast slot claimed last.
  KOKKOS_FUNCTION void send_multicast(int peer, std::size_t length) const {
    const Connection& own = link(endpoint_->rank);
    link(peer).next_out().point_to(own.out.buffer(own.sent));
    link(peer).announce(call_id_, length, Carriage::apart, false);
    hold(own.sent, endpoint_->locals->local_index_of_rank[peer]) = link(peer).sent;
  }

  /// Whether the peer is done with our memory, and the relay with our slots.
  [[nodiscard]] KOKKOS_FUNCTION bool settled(int peer) const {
    Connection& l = link(peer);
    if ((l.lending || l.relayed) && !l.has_taken(l.sent)) return false;
    l.lending = false;
    return true;
  }

  /// Has a relayed link receive its next `pieces`, as far as there is room.
  KOKKOS_FUNCTION void expect(int peer, std::size_t pieces) const {
    Connection& l = link(peer);
    const std::uint64_t end = l.received + lesser<std::size_t>(pieces, ring_depth);
    if (!l.relayed || l.requested >= end) return;
    const auto room = static_cast<std::uint32_t>(sizeof(Header) + endpoint_->slot_bytes);
    while (l.requested < end && endpoint_->proxy_queue->has_room())
      endpoint_->proxy_queue->push(
          {l.in, static_cast<std::uint32_t>(++l.requested), room, peer, endpoint_->first_tag + lane_, false});
  }

  /// Finds the next piece of a message, which begins `offset` bytes into it, and checks its signature.
  [[nodiscard]] KOKKOS_FUNCTION Signal peek(int peer, std::size_t length, std::size_t offset, std::size_t bytes) const {
    const Connection& l = link(peer);
    if (!l.has_arrived()) return {Outcome::blocked, peer};
    Header& header = l.arrived();
    if (!header.matches(call_id_, length)) {
      reject(*endpoint_, call_id_, peer, header, length);
      return {Outcome::failed};
    }
    const bool staged = header.carriage() <= Carriage::offered;
    if (l.unpacked != nullptr && !(staged && bytes <= Header::inline_bytes)) load_fence();
    if (staged) return {.data = l.staged(header, bytes)};
    if (header.carriage() == Carriage::apart) return {.data = l.next_in().payload + header.distance()};
    RegisteredRef loan;
    __builtin_memcpy(static_cast<void*>(&loan), header.payload, sizeof loan);
    const LocalPeers& locals = *endpoint_->locals;
    return {.data = const_cast<std::byte*>(locals.registered.resolve(loan, locals.local_index_of_rank[peer])) + offset};
  }

  /// A loan is one slot for the whole message, so it is given back after the last piece. A lender that has
  /// failed is no longer waiting for that, and may have reused the memory; then this fails too.
  [[nodiscard]] KOKKOS_FUNCTION bool release(int peer, bool last) const {
    if (link(peer).arrived().carriage() == Carriage::lent) {
      if (!last) return true;
      const LocalPeers& locals = *endpoint_->locals;
      const RankStatus& lender = *locals.local_peers[locals.local_index_of_rank[peer]].rank_status;
      load_fence();
      if (lender.failed()) {
        endpoint_->fail(lender.fault());
        return false;
      }
    }

    link(peer).release();
    return true;
  }

  /// Drives the relay, if that is this thread's job. True if an operation ended.
  KOKKOS_FUNCTION bool pump() const {
#if !KOHORT_DEVICE_PASS
    start_queued();
    if (endpoint_->relay != nullptr) return endpoint_->relay->advance();
#endif
    return false;
  }

 private:
  KOKKOS_FUNCTION void start_queued() const {
#if !KOHORT_DEVICE_PASS
    if (endpoint_->relay != nullptr) endpoint_->relay->accept(*endpoint_->proxy_queue);
#endif
  }

  [[nodiscard]] KOKKOS_FUNCTION std::uint64_t& hold(std::uint64_t slot, int local_peer) const {
    const std::size_t row = static_cast<std::size_t>(lane_) * ring_depth + slot % ring_depth;
    return endpoint_->holds[row * endpoint_->locals->local_peer_count + local_peer];
  }

  const Endpoint* endpoint_ = nullptr;
  CallId call_id_;
  int lane_ = 0;
};

}  // namespace kohort::detail
