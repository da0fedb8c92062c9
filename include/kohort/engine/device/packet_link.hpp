#pragma once

// The link between GPUs that reach each other's memory. A sender pushes into slots in the receiver's memory, and the
// receiver pushes its count of slots taken back, so each polls only its own. tests/model/packets.pml checks this.
//
// An envelope always travels as packets. So does the data of a short piece, which then needs no fence. A long piece is
// plain bytes, with a fence on each side of its envelope.

#include <kohort/engine/device/packets.hpp>
#include <kohort/engine/endpoint.hpp>

namespace kohort::detail {

/// Threads may call the verbs for different peers at the same time, and may repeat `wait`, and `acquire` until the slot
/// is filled.
class PacketLink {
 public:
  /// The bytes of one slot's packets: those of the envelope, and then those of a short piece.
  KOHORT_INLINE static constexpr std::uint32_t pitch(std::size_t slot_bytes) {
    return envelope_bytes + 2 * static_cast<std::uint32_t>(lesser(slot_bytes, std::size_t{short_message_bytes}));
  }

  /// A slot's packets are all rewritten this often, so that none is old enough for its flag to come round again.
  static constexpr std::uint32_t wipe_period = 1U << 30;

  KOHORT_INLINE PacketLink(const Endpoint& endpoint, int lane) : endpoint_(&endpoint), lane_(lane) {}

  [[nodiscard]] KOHORT_INLINE static constexpr bool is_concurrent() { return true; }
  [[nodiscard]] KOHORT_INLINE std::size_t capacity() const { return endpoint_->slot_bytes; }

  [[nodiscard]] KOHORT_INLINE Slot acquire(int peer, const Piece& piece) const {
    Connection& to = connection(peer);
    const std::uint64_t next = to.sent + 1;
    if (next > to.acknowledged + ring_depth && !to.has_taken(next - ring_depth)) return {};
    std::byte* const packets = packets_of(to.packets_out, next);
    if ((static_cast<std::uint32_t>(next) + ring_depth) % wipe_period < ring_depth) [[unlikely]]
      wipe(packets, endpoint_->packet_pitch, flag_of(next - ring_depth));
    if (is_short(piece)) return {packets + envelope_bytes, flag_of(next)};
    return to.out.buffer(next);
  }

  KOHORT_INLINE void post(int peer, const Piece& piece) const {
    Connection& to = connection(peer);
    const std::uint64_t next = ++to.sent;
    auto* const pairs = reinterpret_cast<PacketPair*>(packets_of(to.packets_out, next));
    if (!is_short(piece)) store_fence();
    pairs[0].send(piece.envelope.head, flag_of(next));
    pairs[1].send(piece.envelope.signature.words[0], flag_of(next));
    pairs[2].send(piece.envelope.signature.words[1], flag_of(next));
  }

  [[nodiscard]] KOHORT_INLINE Arrival wait(int peer, const Piece& piece) const {
    const Connection& from = connection(peer);
    const std::uint64_t next = from.received + 1;
    std::byte* const packets = packets_of(from.packets_in, next);
    const auto* const pairs = reinterpret_cast<const PacketPair*>(packets);
    Envelope found;
    std::uint32_t missing = pairs[0].missing(found.head, flag_of(next));
    missing |= pairs[1].missing(found.signature.words[0], flag_of(next));
    missing |= pairs[2].missing(found.signature.words[1], flag_of(next));
    if (missing != 0) return {};
    if (is_short(piece)) return {packets + envelope_bytes, found, flag_of(next)};
    load_fence();
    return {from.in.buffer(next), found};
  }

  /// Packets have been read for good once their flags were seen. Plain bytes may have been read or written.
  KOHORT_INLINE void release(int peer, const Piece& piece) const {
    Connection& from = connection(peer);
    const auto taken = static_cast<std::uint32_t>(++from.received);
    if (is_short(piece) && piece.traffic.blocking) store_relaxed(from.in.taken(), taken);
    else store_release(from.in.taken(), taken);
  }

  /// Room for the plain bytes of the piece that has arrived, for an executor that cannot read packets.
  [[nodiscard]] KOHORT_INLINE std::byte* spare_buffer(int peer) const {
    return connection(peer).in.buffer(connection(peer).received + 1);
  }

 private:
  static constexpr std::uint32_t envelope_bytes = 128;

  KOHORT_INLINE static bool is_short(const Piece& piece) {
    return !piece.traffic.unpacketed && (piece.traffic.is_short || piece.bytes <= short_message_bytes);
  }
  /// Never 0, which is what memory starts as.
  KOHORT_INLINE static std::uint32_t flag_of(std::uint64_t piece) {
    return static_cast<std::uint32_t>(piece) | 1U << 31;
  }

  [[nodiscard]] KOHORT_INLINE std::byte* packets_of(std::byte* ring, std::uint64_t piece) const {
    return ring + static_cast<std::uint32_t>(piece) % ring_depth * endpoint_->packet_pitch;
  }

  KOHORT_OUTLINE static void wipe(std::byte* packets, std::uint32_t bytes, std::uint32_t old_flag) {
    KOHORT_ROLLED_ON_DEVICE
    for (std::uint32_t i = envelope_bytes; i < bytes; i += sizeof(PacketPair))
      reinterpret_cast<PacketPair*>(packets + i)->send(0, 0, old_flag);
    store_fence();
  }

  [[nodiscard]] KOHORT_INLINE Connection& connection(int peer) const { return endpoint_->connection(lane_, peer); }

  const Endpoint* endpoint_;
  int lane_;
};

}  // namespace kohort::detail
