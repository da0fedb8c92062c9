#pragma once

// The protocol between two ranks. Each direction is a ring of slots in the sender's memory. The sender fills a
// slot and releases its sequence number; the receiver acquires that, reads the slot, and releases its count of
// slots taken, which the sender acquires before it fills that slot again. tests/model/ checks this.

#include <cstddef>
#include <cstdint>
#include <kohort/engine/shared/slot_buffers.hpp>
#include <kohort/engine/shared/slot_stores.hpp>
#include <kohort/engine/slot_ring.hpp>
#include <kohort/platform/atomic.hpp>

namespace kohort::detail {

/// One rank's end of the two rings. Only 32 bits of each count are shared, and they may wrap.
struct Connection {
  SlotRing out;
  SlotRing in;
  Header* outgoing = &out.slot(1);  ///< The slots that follow `sent` and `received`, worked out ahead of need.
  Header* incoming = &in.slot(1);
  std::uint64_t sent = 0;
  std::uint64_t acknowledged = 0;  ///< The last that we saw of the peer's count.
  std::uint64_t received = 0;
  std::uint64_t requested = 0;  ///< Pieces that the relay has been asked to receive.
  bool relayed = false;         ///< The rings are private, and a relay carries their slots.
  bool indirect = false;        ///< It is relayed or sends packets, so a header's own flag is not used.
  bool lending = false;         ///< The message in progress is lent.
  bool diverted = false;        ///< The next piece lies apart.
  SlotBuffers buffers{};
  /// Orders the point-to-point messages that are in progress, for sends and for receives.
  std::uint32_t tickets_issued[2] = {};
  std::uint32_t tickets_served[2] = {};
  Packets* packets_out = nullptr;  ///< For each slot, in the receiver's memory.
  const Packets* packets_in = nullptr;
  Header* unpacked = nullptr;
  SlotStores stores{};

  KOHORT_INLINE void acknowledge(std::uint32_t taken) {
    const std::uint32_t outstanding = static_cast<std::uint32_t>(sent) - taken;
    if (outstanding < sent - acknowledged) acknowledged = sent - outstanding;
  }

  /// Whether the peer is done with the first `count` pieces.
  KOHORT_INLINE bool has_taken(std::uint64_t count) {
    if (acknowledged >= count) [[likely]]
      return true;
    acknowledge(load_acquire(out.taken()));
    return acknowledged >= count;
  }

  /// It must have said yes before anything of the next piece is written.
  KOHORT_INLINE bool can_send() {
    if (sent >= ring_depth && !has_taken(sent + 1 - ring_depth)) return false;
    buffers.collect(sent + 1, next_out());
    return true;
  }
  [[nodiscard]] KOHORT_INLINE Header& next_out() const { return *outgoing; }
  [[nodiscard]] KOHORT_INLINE std::byte* next_buffer() const { return buffer(buffers.of(sent + 1)); }
  /// Whether the next piece goes into a buffer that this rank has read last.
  [[nodiscard]] KOHORT_INLINE bool is_warm() const { return buffers.is_warm(sent + 1); }

  /// Where to put the next piece, which is staged.
  KOHORT_INLINE std::byte* room(std::size_t bytes, [[maybe_unused]] bool may_offer = true) {
    if (bytes <= Header::inline_bytes) return next_out().payload;
#if !KOHORT_DEVICE_PASS
    if (may_offer && offers(bytes)) buffers.warm_up(sent + 1);
#endif
    return next_buffer();
  }

  /// Whether no kept buffer is to be expected for it.
  [[nodiscard]] KOHORT_INLINE bool flows_one_way(std::size_t bytes, bool may_offer = true) const {
    return bytes >= SlotStores::least_timed && offers(bytes) && !is_warm() && (!may_offer || buffers.is_unanswered());
  }

  /// Puts it at another place in this rank's window instead.
  std::byte* divert(std::byte* place) {
    diverted = true;
    next_out().point_to(place);
    return place;
  }

  /// Call once that piece is there. Returns its carriage.
  KOHORT_INLINE Carriage stage(std::size_t bytes, bool may_offer = true) {
    if (!KOHORT_DEVICE_PASS && offers(bytes) && diverted) {
      diverted = false;
      return Carriage::apart;
    }
    const bool offering = may_offer && offers(bytes);
    if (bytes > Header::inline_bytes) buffers.send(sent + 1, next_out(), offering);
    return offering ? Carriage::offered : Carriage::staged;
  }

  /// Only for a link that sends no packets.
  KOHORT_INLINE void publish(const CallId& call_id, std::size_t length, Carriage carriage) {
    Header& header = next_out();
    header.taken = static_cast<std::uint32_t>(received);
    header.describe(call_id, length, carriage);
    store_release(header.sequence, static_cast<std::uint32_t>(++sent));
    outgoing = &out.slot(sent + 1);
  }

  /// The same on any link. `beside_flag`: the receiver needs nothing but the header.
  KOHORT_INLINE void announce(const CallId& call_id, std::size_t length, Carriage carriage, bool beside_flag) {
    if (packets_out == nullptr) return publish(call_id, length, carriage);
    next_out().describe(call_id, length, carriage);
    if (!beside_flag) store_fence();  // pairs with the one in Courier::peek
    ++sent;
    packets_out[sent % ring_depth].send(next_out().contents(), static_cast<std::uint32_t>(sent));
    outgoing = &out.slot(sent + 1);
  }

  [[nodiscard]] KOHORT_INLINE Header& next_in() const { return *incoming; }

  [[nodiscard]] KOHORT_INLINE bool has_arrived() const {
    const auto expected = static_cast<std::uint32_t>(received + 1);
    if (!indirect) [[likely]]
      return load_acquire(next_in().sequence) == expected;
    if (relayed) return load_acquire(in.taken()) != expected - 1;
    return packets_in[(received + 1) % ring_depth].receive(unpacked->contents(), expected);
  }

  /// The header of the piece that has arrived.
  [[nodiscard]] KOHORT_INLINE Header& arrived() const { return unpacked != nullptr ? *unpacked : next_in(); }

  /// Where a piece is that was neither lent nor multicast.
  [[nodiscard]] KOHORT_INLINE std::byte* staged(Header& header, std::size_t bytes) const {
    if (bytes <= Header::inline_bytes) return header.payload;
    if (header.carriage() == Carriage::apart) return header.payload + header.distance();
    return buffer(SlotBuffers::opposite(header.buffer()));
  }

  /// Call once the piece that has arrived has been read.
  KOHORT_INLINE void release() {
    // The peer's count is in a line that is here already.
    if (sent - acknowledged >= ring_depth / 2 && !indirect) acknowledge(next_in().taken);
#if !KOHORT_DEVICE_PASS
    if (!indirect && next_in().carriage() == Carriage::offered) keep_buffer();
#endif
    incoming = &in.slot(++received + 1);
    if (!relayed) store_release(in.taken(), static_cast<std::uint32_t>(received));
  }

 private:
  [[nodiscard]] KOHORT_INLINE bool offers(std::size_t bytes) const {
    return !KOHORT_DEVICE_PASS && bytes >= SlotBuffers::least_offered && !indirect;
  }
  [[nodiscard]] KOHORT_INLINE std::byte* buffer(unsigned number) const {
    return (number < ring_depth ? out : in).buffer(number);
  }

  __attribute__((noinline)) void keep_buffer() {
    buffers.note_answer();
    for (std::uint64_t piece = sent + 1; piece <= acknowledged + ring_depth; ++piece) {
      if (buffers.is_warm(piece)) continue;
      buffers.collect(piece, out.slot(piece));
      return buffers.keep(next_in(), piece);
    }
  }
};

}  // namespace kohort::detail
