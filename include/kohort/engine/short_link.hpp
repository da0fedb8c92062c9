#pragma once

#include <kohort/engine/courier.hpp>
#include <kohort/engine/waiter.hpp>

namespace kohort::detail {

/// Sends and receives messages of one piece at once, on one thread. It speaks Transfer's
/// protocol, so ranks need not agree on which to use.
class ShortLink {
 public:
  KOHORT_INLINE ShortLink(const Endpoint& endpoint, int lane, int peer)
      : endpoint_(endpoint), link_(endpoint.connection(lane, peer)), lane_(lane), peer_(peer) {}

  /// False if the communicator failed. `length` is `bytes` in the call's units.
  [[nodiscard]] KOHORT_INLINE bool send(const CallId& call_id, const std::byte* data, std::size_t length,
                                        std::size_t bytes) const {
    if (link_.indirect || !link_.can_send()) [[unlikely]]
      return send_slowly(endpoint_, lane_, peer_, call_id.call, call_id.signature, data, length, bytes);
#if !KOHORT_DEVICE_PASS
    if (bytes >= SlotBuffers::least_offered) [[unlikely]]
      return send_many_lines(endpoint_, link_, call_id.call, call_id.signature, data, length, bytes), true;
#endif
    copy_few_bytes(link_.room(bytes), data, bytes);
    link_.publish(call_id, length, link_.stage(bytes));
    // Calls tend to repeat. The wait that follows is the time to take back the lines that the next will write.
    if (bytes > Header::inline_bytes) claim_lines(link_.next_buffer(), bytes);
    return true;
  }

  /// Null if the communicator failed. The data stays until release().
  [[nodiscard]] KOHORT_INLINE const std::byte* receive(const CallId& call_id, std::size_t length,
                                                       std::size_t bytes) const {
    if (link_.indirect) [[unlikely]]
      return receive_slowly(endpoint_, lane_, peer_, call_id.call, call_id.signature, length, bytes);
    Header& header = link_.next_in();
    const auto expected = static_cast<std::uint32_t>(link_.received + 1);
    for (unsigned spins = lesser(endpoint_.spins, 256U); load_acquire(header.sequence) != expected; --spins) {
      if (spins != 0) continue;
      if (!await(Event::arrival, endpoint_, lane_, peer_, call_id.call, call_id.signature)) return nullptr;
      break;
    }
    claim_line(&link_.next_out());  // any earlier, and the peer's polling would take it back
    if (header.matches(call_id, length)) [[likely]]
      return link_.staged(header, bytes);
    reject(endpoint_, call_id, peer_, header, length);
    return nullptr;
  }

  /// Where messages go one way only, the sender runs ahead, and each side can ask early for its next header.
  KOHORT_INLINE void prepare_to_send() const {
    if (link_.sent < link_.acknowledged + ring_depth) claim_line(&link_.next_out());
  }
  KOHORT_INLINE void prepare_to_receive() const {
    fetch_lines(reinterpret_cast<std::byte*>(&link_.in.slot(link_.received + 2)), 1);
  }

  KOHORT_INLINE void release() const { link_.release(); }

  /// Waits until a relay has sent what it was given, since nothing may drive it after the call.
  [[nodiscard]] KOHORT_INLINE bool settle(const CallId& call_id) const {
    return !link_.relayed || await(Event::launch_ticket, endpoint_, lane_, peer_, call_id.call, call_id.signature);
  }

 private:
  enum class Event : std::uint8_t { room, arrival, launch_ticket };

  // These take scalars, so that the inline path keeps nothing in memory for them.

  KOHORT_OUTLINE static bool await(Event event, const Endpoint& endpoint, int lane, int peer, std::uint64_t call,
                                   Signature signature) {
    const Courier courier(endpoint, lane, {call, signature});
    const auto happened = [&] {
      if (event == Event::arrival) courier.expect(peer, 1);
      return event == Event::room      ? courier.can_send(peer)
             : event == Event::arrival ? courier.link(peer).has_arrived()
                                       : courier.settled(peer);
    };
    Waiter waiter;
    while (!happened())
      if (!courier.pump() && !waiter.pause(endpoint, courier.call_id(), peer)) return false;
    waiter.reset(endpoint);
    return true;
  }

  KOHORT_OUTLINE static bool send_slowly(const Endpoint& endpoint, int lane, int peer, std::uint64_t call,
                                         Signature signature, const std::byte* data, std::size_t length,
                                         std::size_t bytes) {
    const Courier courier(endpoint, lane, {call, signature});
    if (!await(Event::room, endpoint, lane, peer, call, signature)) return false;
    Connection& link = courier.link(peer);
#if !KOHORT_DEVICE_PASS
    if (bytes >= SlotBuffers::least_offered && !link.indirect)
      return send_many_lines(endpoint, link, call, signature, data, length, bytes), true;
#endif
    copy_bytes(link.room(bytes), data, bytes);
    courier.send_staged(peer, length, bytes);
    return true;
  }

  __attribute__((noinline)) static void send_many_lines(const Endpoint& endpoint, Connection& link, std::uint64_t call,
                                                        Signature signature, const std::byte* data, std::size_t length,
                                                        std::size_t bytes) {
    std::byte* const room = endpoint.room(link, bytes);
    bool claims = !link.is_warm() && !link.diverted;
    const auto fill = [&](bool streams) {
      copy_bytes(room, data, bytes, streams);
      claims = claims && !streams;
    };
    if (link.flows_one_way(bytes)) link.stores(bytes, fill);
    else fill(false);
    link.publish({call, signature}, length, link.stage(bytes));
    if (claims) claim_lines(link.next_buffer(), bytes);
  }

  KOHORT_OUTLINE static const std::byte* receive_slowly(const Endpoint& endpoint, int lane, int peer,
                                                        std::uint64_t call, Signature signature, std::size_t length,
                                                        std::size_t bytes) {
    if (!await(Event::arrival, endpoint, lane, peer, call, signature)) return nullptr;
    return Courier(endpoint, lane, {call, signature}).peek(peer, length, 0, bytes).data;
  }

  const Endpoint& endpoint_;
  Connection& link_;
  int lane_;
  int peer_;
};

}  // namespace kohort::detail
