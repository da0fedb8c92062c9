#pragma once

// The protocol between two ranks, as executors see it. A message is cut into pieces, and each piece goes through four
// verbs: the sender acquires a slot, fills it and posts it; the receiver waits for it, reads it and releases it.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <kohort/core/signature.hpp>

namespace kohort {
namespace detail {

/// What every piece of a call must carry.
struct CallId {
  std::uint64_t call = 0;  ///< Counted from 1; 0 for point-to-point messages.
  Signature signature{};
};

/// Messages up to this size always travel in a slot of their own.
inline constexpr std::size_t short_message_bytes = 4096;

/// What an executor knows of the traffic round a piece. It lets the built-in links go faster, and changes no result.
struct Traffic {
  bool is_short = false;    ///< The message has at most `short_message_bytes`.
  bool blocking = false;    ///< The inline executor moves it, which keeps pace with its peers.
  bool plain_copy = false;  ///< One thread fills the slot from contiguous memory.
  bool to_many = false;     ///< Other peers get the same bytes.
  bool first = false;       ///< No other peer has got them yet.
  bool unpacketed = false;  ///< A GPU writes it as plain bytes, however short it is.
  bool never_lent = false;  ///< Its sender packs it, whatever its buffers are.
  bool one_way = false;     ///< No call of this kind sends in the other direction.
};

}  // namespace detail

/// Says which call a piece belongs to. A link carries its bytes unchanged, and the receiver checks them.
struct Envelope {
  static constexpr int call_bits = 20;
  static constexpr int length_shift = call_bits + 2;  ///< The two bits between are a built-in link's.

  std::uint64_t head = 0;  ///< The message's length, and the low bits of the call's number.
  detail::Signature signature{};

  KOHORT_INLINE static constexpr Envelope of(const detail::CallId& call_id, std::size_t length) {
    return {length << length_shift | (call_id.call & ((1ULL << call_bits) - 1)), call_id.signature};
  }
  KOHORT_INLINE constexpr bool operator==(const Envelope& other) const {
    return ((head ^ other.head) | (signature.words[0] ^ other.signature.words[0]) |
            (signature.words[1] ^ other.signature.words[1])) == 0;
  }
};

/// A part of a message that fits one slot. An empty message has one empty piece.
struct Piece {
  Envelope envelope{};
  std::size_t bytes = 0;
  std::size_t offset = 0;  ///< In the message.
  std::size_t message_bytes = 0;

  detail::Traffic traffic{};
};

/// What `wait` finds. With no `data`, the piece is not there yet.
struct Arrival {
  const std::byte* data = nullptr;
  Envelope envelope{};

  std::uint32_t packet_flag = 0;  ///< For the built-in link between GPUs.
};

namespace detail {

/// Where a piece is written or read. With no `data`, it is not to be had yet.
struct alignas(16) Slot {
  std::byte* data = nullptr;
  std::uint32_t packet_flag = 0;  ///< If not 0, the slot holds packets with this flag, and not plain bytes.
  std::uint32_t unused = 0;       ///< With padding in its place, nvcc would copy a slot byte by byte.

  Slot() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a user's link returns the pointer alone
  KOHORT_INLINE Slot(std::byte* memory, std::uint32_t flag = 0) : data(memory), packet_flag(flag) {}
  KOHORT_INLINE explicit operator bool() const { return data != nullptr; }
};

}  // namespace detail

/// An engine for collectives in kernels. One thread of the team calls the verbs, and none of them may block. Pieces
/// between two ranks arrive in the order they were posted.
///
/// - `capacity()` is the bytes of a slot: a multiple of 64, and the same on all ranks. Slots are aligned likewise.
/// - `acquire` gives the slot for the next piece to a peer, or null while none is free. The team then fills it.
/// - `post` hands that slot and `piece.envelope` to the peer, after the team's stores: a release.
/// - `wait` gives the next piece from a peer with its envelope, or `{}` while there is none: an acquire.
/// - `release` gives that slot back, after the team's loads.
template <class L>
concept Link = std::copy_constructible<L> && requires(const L& link, int peer, const Piece& piece) {
  { link.capacity() } -> std::convertible_to<std::size_t>;
  { link.acquire(peer, piece) } -> std::convertible_to<detail::Slot>;
  link.post(peer, piece);
  { link.wait(peer, piece) } -> std::same_as<Arrival>;
  link.release(peer, piece);
};

}  // namespace kohort
