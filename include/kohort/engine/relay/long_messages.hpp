#pragma once

#include <cstddef>
#include <kohort/engine/link.hpp>
#include <kohort/platform/clock.hpp>
#include <span>

namespace kohort::detail {

/// Carries a long message from its sender's own memory, in parts of many pieces. Its envelope goes ahead in a slot, and
/// the receiver asks for no part before it has checked that. Only the thread that drives the relay may use it.
class LongMessages {
 public:
  /// A shorter message gains less by the copies that it saves than it loses by its envelope.
  static constexpr std::size_t least_bytes = std::size_t{32} << 10;

  static constexpr std::size_t longest_part = std::size_t{1} << 20;

  /// The bytes of a part, for a message to one of `peers`. It is whole pieces. A receiver that folds needs room for two
  /// parts from each of its peers, and those should stay in its cache.
  static constexpr std::size_t part_bytes(std::size_t piece_bytes, int peers, bool folded) {
    const std::size_t wanted = (folded ? std::size_t{256} << 10 : longest_part) / static_cast<unsigned>(peers);
    return greater(wanted, 2 * least_bytes + piece_bytes - 1) / piece_bytes * piece_bytes;
  }

  virtual ~LongMessages() = default;

  /// False for a while after long messages have come in slowly. Receivers take a message either way.
  [[nodiscard]] virtual bool is_worthwhile() const = 0;
  virtual void send(int lane, int peer, std::span<const std::byte> message, std::size_t part_bytes) = 0;
  [[nodiscard]] virtual bool is_sending(int lane, int peer) const = 0;
  /// True once the message has gone, and its memory is the sender's again.
  virtual bool finish_sending(int lane, int peer) = 0;

  /// Does nothing if it has been called for this message. With no `destination`, the parts are staged.
  virtual void receive(int lane, int peer, std::size_t bytes, std::size_t part_bytes, std::byte* destination) = 0;
  /// Null until the piece is there.
  [[nodiscard]] virtual const std::byte* find(int lane, int peer, const Piece& piece) = 0;
  virtual void release(int lane, int peer, const Piece& piece) = 0;

  /// After a failure, and before the caller has its buffers back: ends all use of them, as far as that can be done.
  /// It waits up to `timeout`, or with 0 for ever, for parts that have begun to arrive in them.
  virtual void recall(Nanoseconds timeout) noexcept = 0;
  /// Returns idle staging memory to the system.
  virtual void discard() = 0;
};

}  // namespace kohort::detail
