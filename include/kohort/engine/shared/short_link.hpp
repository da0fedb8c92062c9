#pragma once

#include <kohort/engine/waiter.hpp>

namespace kohort::detail {

/// Sends and receives messages of one piece over a shared link, at once, on one thread. It speaks Transfer's
/// protocol, so ranks need not agree on which to use.
class ShortLink {
 public:
  KOHORT_INLINE ShortLink(const Channel& channel, int lane, int peer) : channel_(channel), link_(channel.link(lane, peer)), peer_(peer) {}

  /// False if the communicator failed. `length` is `bytes` in the call's units.
  [[nodiscard]] KOHORT_INLINE bool send(const Stamp& stamp, const std::byte* data, std::size_t length, std::size_t bytes) const {
    if (!link_.can_send() && !await<true>(channel_, link_, peer_, stamp.call, stamp.signature)) [[unlikely]] return false;
    copy_few_bytes(link_.next_out().data(bytes), data, bytes);
    link_.publish(stamp, length, Carriage::staged);
    // Calls tend to repeat. The wait that follows is the time to take back the lines that the next will write.
    if (bytes > Header::inline_bytes) claim_lines(link_.next_out().data(bytes), bytes);
    return true;
  }

  /// Null if the communicator failed. The data stays until release().
  [[nodiscard]] KOHORT_INLINE const std::byte* receive(const Stamp& stamp, std::size_t length, std::size_t bytes) const {
    Header& header = link_.next_in();
    const auto expected = static_cast<std::uint32_t>(link_.received + 1);
    for (unsigned spins = lesser(channel_.spins, 256U); load_acquire(header.sequence) != expected; --spins) {
      if (spins != 0) continue;
      if (!await<false>(channel_, link_, peer_, stamp.call, stamp.signature)) return nullptr;
      break;
    }
    claim_line(&link_.next_out());  // any earlier, and the peer's polling would take it back
    if (header.matches(stamp, length)) [[likely]] return header.data(bytes);
    reject(channel_, stamp, peer_, header, length);
    return nullptr;
  }

  KOHORT_INLINE void release() const {
    if (link_.sent - link_.acknowledged >= ring_depth / 2) link_.acknowledge(link_.next_in().taken);
    link_.release();
  }

 private:
  template <bool ForRoom>
  KOHORT_OUTLINE static bool await(const Channel& channel, Link& link, int peer, std::uint64_t call, Signature signature) {
    const Stamp stamp{call, signature};
    Waiter waiter;
    while (!(ForRoom ? link.can_send() : link.has_arrived()))
      if (!waiter.pause(channel, stamp, peer)) return false;
    waiter.reset(channel);
    return true;
  }

  const Channel& channel_;
  Link& link_;
  int peer_;
};

}  // namespace kohort::detail
