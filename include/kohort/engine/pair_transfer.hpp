#pragma once

#include <kohort/core/fold.hpp>
#include <kohort/engine/courier.hpp>
#include <kohort/engine/waiter.hpp>

namespace kohort::detail {

/// A step on flat buffers that has at most one peer each way, both in shared memory. It runs on one thread of the
/// host, and speaks Transfer's protocol at about half a microsecond less a step.
struct PairTransfer {
  /// One direction. It takes no part if it has no peer.
  struct Flow {
    int peer = -1;
    Signature signature{};
    std::byte* data = nullptr;
    std::size_t length = 0;  ///< In units.
  };

  const Endpoint& endpoint;
  int lane;
  std::uint64_t call = 0;
  std::size_t unit_bytes = 1;
  Flow out{};
  Flow in{};

  /// If there is a `with`, it is folded with what arrives.
  const std::byte* with = nullptr;
  FoldFunction fold = nullptr;
  const void* reducer = nullptr;

  /// A local copy, made while the messages travel.
  const std::byte* copy_from = nullptr;
  std::byte* copy_to = nullptr;
  std::size_t copy_left = 0;

  bool streaming = false;  ///< The output is too large to stay in the cache.

  // As an aggregate it would be cleared with a `rep stos`, which is slow to start.
  PairTransfer(const Endpoint& on, int lane_used) : endpoint(on), lane(lane_used) {}

  /// Whether a Transfer might do better, by letting the peer read in place.
  [[nodiscard]] bool could_lend() const {
    const std::size_t bytes = out.length * unit_bytes;
    RegisteredRef loan;
    return out.peer >= 0 && worth_lending(bytes, in.peer == out.peer || endpoint.spillway != nullptr) &&
           endpoint.locals->registered.find(Footprint::of(out.data, bytes), loan);
  }

  /// False if the communicator failed.
  __attribute__((noinline)) bool run() {
    const std::size_t piece = static_cast<std::uint32_t>(endpoint.slot_bytes) / static_cast<std::uint32_t>(unit_bytes);
    const Courier courier(endpoint, lane, {call, in.signature});
    const bool in_place = in.data == out.data && in.length > 0 && out.length > 0;
    // Sending ahead of the peer would use buffers that it has read last. That is for when it does not keep pace.
    const bool mutual = in.peer == out.peer && endpoint.spins != 0;
    bool in_step = mutual;
    bool sending = out.peer >= 0;
    bool receiving = in.peer >= 0;
    std::size_t sent = 0;
    std::size_t received = 0;
    if (copy_to == copy_from) copy_left = 0;
    for (Waiter waiter; sending || receiving || copy_left > 0;) {
      bool moved = copy_left > 0;
      if (sending && !(in_step && receiving && sent > received) && endpoint.connection(lane, out.peer).can_send()) {
        send(sent, lesser(piece, out.length - sent));
        sending = (sent += piece) < out.length;
        moved = true;
      }
      if (copy_left > 0) copy_some();
      if (receiving && (!in_place || !sending || received < sent)) {
        const Outcome outcome = receive(courier, received, lesser(piece, in.length - received));
        if (outcome == Outcome::failed) return false;
        if (outcome == Outcome::done) {
          receiving = (received += piece) < in.length;
          in_step = mutual;
          moved = true;
        }
      }
      if (moved) {
        waiter.reset(endpoint);
        continue;
      }
      const Flow& awaited = sending ? out : in;
      if (!waiter.pause(endpoint, {call, awaited.signature}, awaited.peer)) return false;
      in_step = in_step && waiter.is_spinning(endpoint) && !(lane == message_lane && sending && only_receives(in.peer));
    }
    return true;
  }

 private:
  void send(std::size_t first, std::size_t count) const {
    Connection& link = endpoint.connection(lane, out.peer);
    const std::size_t bytes = count * unit_bytes;
    std::byte* const room = endpoint.room(link, bytes);
    const auto fill = [&](bool streams) { copy_bytes(room, out.data + first * unit_bytes, bytes, streams); };
    if (link.is_warm() || bytes < short_message_bytes) fill(false);
    else link.stores(bytes, fill);
    link.publish({call, out.signature}, out.length, link.stage(bytes));
  }

  /// A peer that exchanges sends each piece before it takes ours.
  [[nodiscard]] bool only_receives(int peer) const {
    Connection& link = endpoint.connection(lane, peer);
    return link.has_taken(link.sent) && !link.has_arrived();
  }

  void copy_some() {
    const std::size_t bytes = lesser(copy_left, endpoint.slot_bytes);
    copy_bytes(copy_to, copy_from, bytes, streaming);
    copy_to += bytes;
    copy_from += bytes;
    copy_left -= bytes;
  }

  [[nodiscard]] Outcome receive(const Courier& courier, std::size_t first, std::size_t count) const {
    const std::size_t offset = first * unit_bytes;
    const Signal found = courier.peek(in.peer, in.length, offset, count * unit_bytes);
    if (found.outcome != Outcome::done) return found.outcome;
    claim_line(&courier.link(in.peer).next_out());
    const std::byte* const message = found.data;
    if (with == nullptr) copy_bytes(in.data + offset, message, count * unit_bytes, streaming);
    else
      fold(reducer, in.data + offset,
           {.messages = &message,
            .message_count = 1,
            .own = with + offset,
            .own_position = in.peer < endpoint.rank ? 1 : 0,
            .streaming = streaming},
           0, count);
    return courier.release(in.peer, first + count == in.length) ? Outcome::done : Outcome::failed;
  }
};

}  // namespace kohort::detail
