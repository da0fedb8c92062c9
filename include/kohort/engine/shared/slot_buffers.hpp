#pragma once

#include <cstdint>
#include <kohort/engine/slot_ring.hpp>
#include <utility>

namespace kohort::detail {

/// Which buffer each outgoing slot of a link uses. A line that a rank has just read is cheap for it to write, while one
/// that its peer read must first be taken back. So the receiver of a piece keeps its buffer for a piece of its own, and
/// leaves an idle one in exchange. When data flows both ways, that halves the traffic between the caches.
///
/// A rank numbers the buffers of its own ring from 0, and its peer's from `ring_depth`. A header holds the sender's
/// number. The receiver may change it before it releases the slot, and the sender reads it after acquiring that.
class SlotBuffers {
 public:
  /// Smaller pieces gain more from lying next to their header.
  static constexpr std::size_t least_offered = 1024;

  /// The peer's number for a buffer, or the reverse.
  KOHORT_INLINE static unsigned opposite(unsigned buffer) { return (buffer ^ ring_depth) % (2 * ring_depth); }

  [[nodiscard]] KOHORT_INLINE unsigned of(std::uint64_t piece) const { return of_slot_[piece % ring_depth]; }
  [[nodiscard]] KOHORT_INLINE bool is_warm(std::uint64_t piece) const { return (warm_ & bit(piece)) != 0; }

  /// Whether this rank has offered a whole ring of buffers since the peer last offered one.
  [[nodiscard]] KOHORT_INLINE bool is_unanswered() const { return unanswered_ == ring_depth; }
  void note_answer() { unanswered_ = 0; }

  /// Call once a slot is free, before its header is written again.
  KOHORT_INLINE void collect(std::uint64_t piece, const Header& header) {
    if ((offered_ & bit(piece)) == 0) return;
    offered_ &= ~bit(piece);
    of_slot_[piece % ring_depth] = header.buffer();
  }

  /// Moves a kept buffer, if there is one, to a slot that has been collected.
  void warm_up(std::uint64_t piece) {
    if (warm_ == 0 || is_warm(piece)) return;
    const unsigned other = __builtin_ctz(warm_);
    std::swap(of_slot_[piece % ring_depth], of_slot_[other]);
    warm_ ^= bit(piece) | bit(other);
  }

  KOHORT_INLINE void send(std::uint64_t piece, Header& header, bool offering) {
    header.set_buffer(of(piece));
    warm_ &= ~bit(piece);
    if (!offering) return;
    offered_ |= bit(piece);
    if (!is_unanswered()) ++unanswered_;
  }

  /// Exchanges the buffer of a piece that was offered for that of a slot that has been collected. It then goes to the
  /// `next` slot, which is that one or is warm, so the buffer that was read last is written first.
  void keep(Header& arrived, std::uint64_t piece, std::uint64_t next) {
    const unsigned kept = opposite(arrived.buffer());
    arrived.set_buffer(opposite(of(piece)));
    of_slot_[piece % ring_depth] = of(next);
    of_slot_[next % ring_depth] = kept;
    warm_ |= bit(piece);
  }

 private:
  static_assert(ring_depth == 8);
  KOHORT_INLINE static std::uint8_t bit(std::uint64_t piece) { return 1U << piece % ring_depth; }

  std::uint8_t of_slot_[ring_depth] = {0, 1, 2, 3, 4, 5, 6, 7};
  std::uint8_t offered_ = 0;  ///< By slot: its header may name another buffer by now.
  std::uint8_t warm_ = 0;     ///< By slot: its buffer was kept, and no piece refers to it.
  std::uint8_t unanswered_ = 0;
};

}  // namespace kohort::detail
