#pragma once

// A link's verbs, for a thread that can wait.

#include <kohort/call/channel.hpp>
#include <kohort/engine/native_link.hpp>

namespace kohort::detail {

/// A prompt peer needs fewer. Until then a wait touches nothing but its flag.
inline constexpr unsigned eager_polls = 256;

// Functions that are out of line take values, so that their callers keep nothing in memory for them.

/// Call after each later poll. False once the communicator has failed. Of a GPU's threads that wait at once, one at a
/// time bounds its wait, and so those of the others.
KOHORT_COLD bool linger(Channel& channel, CallId call_id, int peer) {
#if KOHORT_DEVICE_PASS
  const auto me = static_cast<std::uint32_t>(thread_in_block() + 1);
  const std::uint32_t owner = load_relaxed(channel.team.waiter_owner);
  const Nanoseconds time = now();
  // An owner whose wait has ended may be held at the end of its loop until the rest of its warp gets there.
  const bool vacant = owner == 0 || time > load_relaxed(channel.team.waiter_polled) + 10 * millisecond;
  if (owner != me && !(vacant && compare_and_set(channel.team.waiter_owner, owner, me))) {
    stand_aside(0);
    return load_relaxed(channel.failed) == 0;
  }
  store_relaxed(channel.team.waiter_polled, time);
  if (channel.team.waiter.pause(channel.endpoint, call_id, peer)) return true;
  store_relaxed(channel.failed, 1U);
  return false;
#else
  return channel.team.waiter.pause(channel.endpoint, call_id, peer);
#endif
}

KOHORT_COLD void stop_lingering(Channel& channel) {
#if KOHORT_DEVICE_PASS
  if (load_relaxed(channel.team.waiter_owner) != static_cast<std::uint32_t>(thread_in_block() + 1)) return;
#endif
  channel.team.waiter.reset(channel.endpoint);
  if (KOHORT_DEVICE_PASS) store_release(channel.team.waiter_owner, 0U);
}

/// Each wait is bounded. An empty slot or a false result means that the communicator has failed.
template <Link L>
struct BlockingVerbs {
  static constexpr bool is_native = std::same_as<L, NativeLink>;

  Channel& channel;
  L link;
  CallId call_id;  ///< With the signature of what it receives.

  [[nodiscard]] KOHORT_PATH_INLINE Slot acquire(int peer, const Piece& piece) const {
    return await<Event::room>(peer, piece);
  }
  KOHORT_PATH_INLINE void post(int peer, const Piece& piece) const { link.post(peer, piece); }

  [[nodiscard]] KOHORT_PATH_INLINE Slot wait(int peer, const Piece& piece) const {
    return await<Event::arrival>(peer, piece);
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool release(int peer, const Piece& piece) const {
    if constexpr (OneOf<L, NativeLink, SharedLink>) return link.release(peer, piece);
    else return link.release(peer, piece), true;
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool settle(int peer) const { return await<Event::settled>(peer, {}); }

  /// Call after each fruitless poll, with their count.
  [[nodiscard]] KOHORT_PATH_INLINE bool pause(unsigned polls, int peer) const {
    if constexpr (is_native)
      if (link.pump()) return true;
    return is_eager(polls) || linger(channel, call_id, peer);
  }

  KOHORT_PATH_INLINE void end_wait(unsigned polls) const {
    if (polls != 0 && !is_eager(polls)) [[unlikely]]
      stop_lingering(channel);
  }

 private:
  enum class Event : std::uint8_t { room, arrival, settled };

  template <Event E>
  [[nodiscard]] KOHORT_PATH_INLINE auto poll(int peer, [[maybe_unused]] const Piece& piece) const {
    if constexpr (E == Event::room) return Slot(link.acquire(peer, piece));
    else if constexpr (E == Event::arrival) return receive_checked(link, channel.endpoint, call_id.call, peer, piece);
    else return link.settled(peer);
  }

  template <Event E, class Result = std::conditional_t<E == Event::settled, bool, Slot>>
  [[nodiscard]] KOHORT_PATH_INLINE Result await(int peer, const Piece& piece) const {
    unsigned polls = 0;
    Result result{};
    KOHORT_ROLLED_ON_DEVICE
    while (!(result = poll<E>(peer, piece)))
      if (!pause(polls = lesser(polls, eager_polls) + 1, peer)) return result;
    end_wait(polls);
    return result;
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool is_eager(unsigned polls) const {
    return polls <= eager_polls && (KOHORT_DEVICE_PASS || channel.endpoint.spins != 0);
  }
};

/// The same for the native link, out of line: a GPU's kernel holds one copy however many steps it has.
struct OutlinedVerbs {
  Channel& channel;
  NativeLink link;
  CallId call_id;

  [[nodiscard]] KOHORT_PATH_INLINE Slot acquire(int peer, const Piece& piece) const {
    return acquire(channel, link.lane(), call_id, peer, static_cast<unsigned>(piece.bytes));
  }
  KOHORT_PATH_INLINE void post(int peer, const Piece& piece) const {
    post(channel, link.lane(), peer, piece.envelope, static_cast<unsigned>(piece.bytes));
  }
  [[nodiscard]] KOHORT_PATH_INLINE Slot wait(int peer, const Piece& piece) const {
    return wait(channel, link.lane(), call_id, peer, piece.envelope.head, static_cast<unsigned>(piece.bytes),
                piece.message_bytes - piece.offset);
  }
  [[nodiscard]] KOHORT_PATH_INLINE bool release(int peer, const Piece& piece) const {
    return release(channel, link.lane(), peer, static_cast<unsigned>(piece.bytes)), true;
  }
  [[nodiscard]] KOHORT_PATH_INLINE bool settle(int peer) const { return settle(channel, link.lane(), call_id, peer); }

 private:
  using Verbs = BlockingVerbs<NativeLink>;

  KOHORT_OUTLINE static Slot acquire(Channel& on, int lane, CallId call, int peer, unsigned bytes) {
    return Verbs{on, {on.endpoint, lane}, call}.acquire(peer, {.bytes = bytes});
  }
  KOHORT_OUTLINE static void post(Channel& on, int lane, int peer, Envelope envelope, unsigned bytes) {
    NativeLink(on.endpoint, lane).post(peer, {envelope, bytes});
  }
  KOHORT_OUTLINE static Slot wait(Channel& on, int lane, CallId call, int peer, std::uint64_t head, unsigned bytes,
                                  std::size_t bytes_left) {
    return Verbs{on, {on.endpoint, lane}, call}.wait(peer, {{head, call.signature}, bytes, 0, bytes_left});
  }
  KOHORT_OUTLINE static void release(Channel& on, int lane, int peer, unsigned bytes) {
    NativeLink(on.endpoint, lane).release(peer, {.bytes = bytes, .traffic = {.blocking = true}});
  }
  KOHORT_OUTLINE static bool settle(Channel& on, int lane, CallId call, int peer) {
    return Verbs{on, {on.endpoint, lane}, call}.settle(peer);
  }
};

template <Link L>
using VerbsFor = std::conditional_t<KOHORT_DEVICE_PASS && std::same_as<L, NativeLink>, OutlinedVerbs, BlockingVerbs<L>>;

/// How many peers are looked after at once, each by a thread of its own.
template <class Threads, Link L>
KOHORT_PATH_INLINE int peers_at_once([[maybe_unused]] const Threads& threads, [[maybe_unused]] const L& link) {
  if constexpr (KOHORT_DEVICE_PASS && OneOf<L, NativeLink, PacketLink>)
    return link.is_concurrent() ? threads.size() : 1;
  else return 1;
}

}  // namespace kohort::detail
