#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/engine/shared/slot_buffers.hpp>
#include <kohort/engine/shared/slot_stores.hpp>
#include <kohort/engine/slot_ring.hpp>
#include <kohort/platform/atomic.hpp>

namespace kohort::detail {

/// Where a sender has put the piece that it will post next.
enum class Placed : std::uint8_t { slot, elsewhere, multicast, lent };

/// What a link keeps for one peer in shared memory, on one lane: two rings of slots, and their counts. Only 32 bits of
/// each count are shared, and they may wrap.
struct Connection {
  SlotRing out;
  SlotRing in;
  Header* outgoing = &out.slot(1);  ///< The slots that follow `sent` and `received`, worked out ahead of need.
  Header* incoming = &in.slot(1);
  std::uint64_t sent = 0;
  std::uint64_t acknowledged = 0;  ///< The last that we saw of the peer's count.
  std::uint64_t received = 0;
  Placed placed = Placed::slot;
  bool timing_slots = false;   ///< The message in progress could be lent, and is staged to time the slots.
  bool leaves_lines = false;   ///< The last piece was stored in a way that gains nothing by claiming lines early.
  bool has_multicast = false;  ///< Of a rank's connection to itself: the lane's holds have been cleared.
  std::uint8_t pooled = 0;     ///< How many buffers it holds of a SlotPool.
  SlotBuffers buffers{};
  std::byte* packets_out = nullptr;  ///< Between GPUs: each slot's packets, in the receiver's memory.
  std::byte* packets_in = nullptr;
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
  /// Where the next piece lies, if it is staged and too long for its header.
  [[nodiscard]] KOHORT_INLINE std::byte* next_lines(std::size_t bytes) const {
    return bytes <= SlotRing::adjacent_bytes ? next_out().adjacent() : next_buffer();
  }
  /// Whether the next piece goes into a buffer that this rank has read last.
  [[nodiscard]] KOHORT_INLINE bool is_warm() const { return buffers.is_warm(sent + 1); }

  /// Where to put the next piece, which is staged.
  KOHORT_INLINE std::byte* room(std::size_t bytes, [[maybe_unused]] bool may_offer = true) {
    if (bytes <= Header::inline_bytes) return next_out().payload;
#if !KOHORT_DEVICE_PASS
    if (may_offer && bytes >= SlotBuffers::least_offered) buffers.warm_up(sent + 1);
#endif
    return next_lines(bytes);
  }

  /// Whether the peer sends too little back for a piece of this size to find a kept buffer.
  [[nodiscard]] KOHORT_INLINE bool flows_one_way(std::size_t bytes, bool may_offer = true) const {
    return bytes >= SlotStores::least_timed && !is_warm() && (!may_offer || buffers.is_unanswered());
  }

  /// Puts the next piece at another place in this rank's window.
  std::byte* divert(std::byte* place, Placed kind = Placed::elsewhere) {
    placed = kind;
    next_out().point_to(place);
    return place;
  }

  /// Call once that piece is there. Returns its carriage.
  KOHORT_INLINE Carriage stage(std::size_t bytes, bool may_offer = true) {
    if (placed != Placed::slot) [[unlikely]] {
      placed = Placed::slot;
      return Carriage::apart;
    }
    const bool offering = may_offer && bytes >= SlotBuffers::least_offered;
    if (bytes > SlotRing::adjacent_bytes) buffers.send(sent + 1, next_out(), offering);
    return offering ? Carriage::offered : Carriage::staged;
  }

  KOHORT_INLINE void publish(const Envelope& envelope, Carriage carriage) {
    Header& header = next_out();
    header.taken = static_cast<std::uint32_t>(received);
    header.describe(envelope, carriage);
    store_release(header.sequence, static_cast<std::uint32_t>(++sent));
    outgoing = &out.slot(sent + 1);
  }

  [[nodiscard]] KOHORT_INLINE Header& next_in() const { return *incoming; }

  [[nodiscard]] KOHORT_INLINE bool has_arrived() const {
    return load_acquire(next_in().sequence) == static_cast<std::uint32_t>(received + 1);
  }

  /// Where a piece is that was not lent. A message's short last piece may be in a multicast slot.
  [[nodiscard]] KOHORT_INLINE std::byte* staged(Header& header, std::size_t bytes, bool is_whole = true) const {
    if (bytes <= Header::inline_bytes && is_whole) return header.payload;
    if (header.carriage() == Carriage::apart) return header.payload + header.distance();
    if (bytes <= Header::inline_bytes) return header.payload;
    return bytes <= SlotRing::adjacent_bytes ? header.adjacent() : buffer(SlotBuffers::opposite(header.buffer()));
  }

  /// Call once the piece that has arrived has been read.
  KOHORT_HOST_INLINE void release() {
    // The peer's count is in a line that is here already.
    if (sent - acknowledged >= SlotRing::short_rooms) acknowledge(next_in().taken);
    if (next_in().carriage() == Carriage::offered) keep_buffer();
    incoming = &in.slot(++received + 1);
    store_release(in.taken(), static_cast<std::uint32_t>(received));
  }

 private:
  [[nodiscard]] KOHORT_INLINE std::byte* buffer(unsigned number) const {
    return (number < ring_depth ? out : in).buffer(number);
  }

  __attribute__((noinline)) void keep_buffer() {
    buffers.note_answer();
    for (std::uint64_t piece = sent + 1; piece <= acknowledged + ring_depth; ++piece) {
      if (buffers.is_warm(piece)) continue;
      buffers.collect(piece, out.slot(piece));
      return buffers.keep(next_in(), piece, sent + 1);
    }
  }
};

}  // namespace kohort::detail
