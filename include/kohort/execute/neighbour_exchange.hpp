#pragma once

// The executor of calls that have a pattern in place of a schedule: each rank has a message for some peers, which it
// packs straight into their slots, and unpacks straight from theirs. It never blocks, so it serves every caller.

#include <kohort/execute/blocking_verbs.hpp>
#include <kohort/execute/kernel_errors.hpp>

namespace kohort::detail {

/// Bytes [first, first + bytes) of the message for a peer, or from it. With no peer there is no message.
struct Route {
  int peer = -1;
  std::size_t first = 0;
  std::size_t bytes = 0;
};

/// Some bytes of the message of one route, and their place in a slot.
struct RoutePiece {
  int route;
  std::size_t first;
  std::size_t bytes;
  std::byte* slot;
  bool reversed;  ///< The sender walked its arrays with the first axis fastest.
};

/// A call is one phase or more. In each, a rank sends on its routes in rising order of (peer - rank) mod P, and
/// receives in rising order of (rank - peer) mod P, which cannot deadlock. Pieces are whole multiples of `unit` bytes.
/// Every thread of the group has a copy of the pattern, and calls all that takes `threads`.
template <class P>
concept Pattern = requires(P& pattern, const ThreadGroup& threads, bool sending, int route, const RoutePiece& piece) {
  { P::unit } -> std::convertible_to<std::size_t>;
  { pattern.signature() } -> std::same_as<Signature>;
  { pattern.reversed() } -> std::same_as<bool>;
  pattern.begin(threads);
  { pattern.routes(sending) } -> std::same_as<int>;
  { pattern.route(sending, route) } -> std::same_as<Route>;
  pattern.pack(threads, piece);
  pattern.move_locally(threads);
  pattern.unpack(threads, piece);
  { pattern.next_phase(threads) } -> std::same_as<bool>;
  { pattern.verdict() } -> std::same_as<ArgumentError>;  // a refusal that all ranks have agreed on
};

/// It writes nothing before each peer of the phase has sent a first piece that matches this call. Every thread of a
/// group has a copy, and they stay in step; only the leader calls the link's verbs.
template <Pattern P, Link L>
class NeighbourExchange {
 public:
  KOHORT_PATH_INLINE NeighbourExchange(Channel& channel, const L& link, const P& pattern, const ThreadGroup& threads)
      : channel_(channel), link_(link), pattern_(pattern), calling_roll_(channel.settings.check) {
    const auto capacity = static_cast<std::uint32_t>(lesser<std::size_t>(link.capacity(), endpoint().slot_bytes));
    piece_bytes_ = capacity - capacity % static_cast<std::uint32_t>(P::unit);
    call_id_.signature = pattern.signature();
    call_id_.signature.set(Signature::engine(), is_native ? channel.settings.engine : EngineKind::user);
    if (threads.leads()) call_id_.call = endpoint().history->begin(call_id_.signature);
#if !KOHORT_DEVICE_PASS
    if (channel.settings.observed) began_ = now();
#endif
    pattern_.begin(threads);
  }

  /// Only the leader's copy has the call's number.
  [[nodiscard]] KOHORT_INLINE const CallId& call_id() const { return call_id_; }
  [[nodiscard]] KOHORT_INLINE ArgumentError verdict() const { return pattern_.verdict(); }

  KOHORT_PATH_INLINE Signal advance(ThreadGroup& threads) {
    moved_ = false;
    send(threads);
    receive(threads);
    if (out_.pass == Pass::ended && in_.pass == Pass::ended) {
      out_ = in_ = {};
      expected_ = 0;
      if (calling_roll_ && phases_ended_) return {};
      if (calling_roll_) calling_roll_ = false;
      else if (!pattern_.next_phase(threads)) calling_roll_ = phases_ended_ = true;
      return {phases_ended_ && !channel_.settings.check ? Outcome::done : Outcome::moved};
    }
    if constexpr (is_native)
      if (threads.leads() && link_.pump()) moved_ = true;  // only a lone host thread drives a relay
    return {moved_ ? Outcome::moved : Outcome::blocked, awaited_};
  }

  /// For the leader, once `advance` has ended one way or the other.
  KOHORT_PATH_INLINE void conclude(bool succeeded) const {
    if (succeeded) endpoint().history->finish(call_id_.call);
#if !KOHORT_DEVICE_PASS
    if (channel_.settings.observed) endpoint().locals->services->observe(endpoint(), call_id_, "direct", began_);
#endif
  }

 private:
  static constexpr bool is_native = std::same_as<L, NativeLink>;

  /// Each direction goes through its routes for their first pieces, and then again for the rest.
  enum class Pass : std::uint8_t { first_pieces, rest, settling, ended };
  struct Cursor {
    Pass pass = Pass::first_pieces;
    int route = 0;
    std::size_t offset = 0;
  };

  [[nodiscard]] KOHORT_INLINE Endpoint& endpoint() const { return channel_.endpoint; }

  // Under the checking option each rank hears from all before the call, and again after it.
  [[nodiscard]] KOHORT_PATH_INLINE int routes(bool sending) const {
    return calling_roll_ ? endpoint().size - 1 : pattern_.routes(sending);
  }
  [[nodiscard]] KOHORT_PATH_INLINE Route route(bool sending, int index) const {
    if (!calling_roll_) return pattern_.route(sending, index);
    return {(endpoint().rank + (sending ? 1 + index : endpoint().size - 1 - index)) % endpoint().size};
  }

  [[nodiscard]] KOHORT_PATH_INLINE Piece piece_of(const Route& message, std::size_t offset) const {
    return {Envelope::of(call_id_, message.bytes),
            lesser<std::size_t>(piece_bytes_, message.bytes - offset),
            offset,
            message.bytes,
            {.blocking = true, .unpacketed = true, .never_lent = true}};
  }

  /// All first pieces, or one later piece: a sender that ran far ahead would write lines that its peer has read last.
  KOHORT_PATH_INLINE void send(ThreadGroup& threads) {
    KOHORT_ROLLED_ON_DEVICE
    while (out_.pass != Pass::ended) {
      if (out_.route == routes(true)) {
        const bool settles = out_.pass != Pass::settling && relays();
        const bool has_rest = out_.pass == Pass::first_pieces && out_.offset != 0;
        out_ = {has_rest ? Pass::rest : settles ? Pass::settling : Pass::ended, 0, piece_bytes_};
        if (has_rest) return;
        continue;
      }
      const Route message = route(true, out_.route);
      if (message.peer < 0 || (out_.pass == Pass::rest && out_.offset >= message.bytes)) {
        if (out_.pass == Pass::rest) out_.offset = piece_bytes_;
        ++out_.route;
      } else if (out_.pass == Pass::settling) {
        if (!has_settled(threads, message.peer)) return;
        ++out_.route;
      } else if (!send_piece(threads, message, out_.pass == Pass::rest ? out_.offset : 0)) {
        return;
      } else if (out_.pass == Pass::rest) {
        out_.offset += piece_bytes_;
        return;
      } else {
        if (message.bytes > piece_bytes_) out_.offset = piece_bytes_;  // so the second pass is needed
        ++out_.route;
      }
    }
  }

  KOHORT_PATH_INLINE bool send_piece(ThreadGroup& threads, const Route& message, std::size_t offset) {
    Piece piece = piece_of(message, offset);
    const bool reversed = pattern_.reversed();
    piece.envelope.signature.set(Signature::variant(), reversed);
    const Slot slot = threads.agree([&] { return Signal{.slot = link_.acquire(message.peer, piece)}; }).slot;
    if (!slot) return awaited_ = message.peer, false;
    if (piece.bytes != 0)
      pattern_.pack(threads, {out_.route, message.first + offset, piece.bytes, slot.data, reversed});
    threads.sync();
    if (threads.leads()) {
      link_.post(message.peer, piece);
      count_up(endpoint().bytes, piece.bytes);
    }
    return moved_ = true;
  }

  KOHORT_PATH_INLINE void receive(ThreadGroup& threads) {
    KOHORT_ROLLED_ON_DEVICE
    while (in_.pass != Pass::ended) {
      if (in_.route == routes(false)) {
        if (in_.pass == Pass::first_pieces && !calling_roll_) pattern_.move_locally(threads);
        in_ = {in_.pass == Pass::first_pieces ? Pass::rest : Pass::ended};
        continue;
      }
      const Route message = route(false, in_.route);
      if (message.peer < 0) {
        ++in_.route;
        continue;
      }
      const Piece piece = piece_of(message, in_.offset);
      const Signal found = threads.agree([&] { return arrival(message.peer, piece); });
      if (!found.slot) return static_cast<void>(awaited_ = message.peer);
      moved_ = true;
      if (in_.pass == Pass::rest) {
        if (piece.bytes != 0)
          pattern_.unpack(threads,
                          {in_.route, message.first + in_.offset, piece.bytes, found.slot.data, found.peer != 0});
        threads.sync();
        if (threads.leads()) link_.release(message.peer, piece);
        if ((in_.offset += piece_bytes_) < message.bytes) return;
      } else {
        fetch_lines(found.slot.data, lesser(piece.bytes, 2 * short_message_bytes));  // they come during the local moves
      }
      in_.offset = 0;
      ++in_.route;
    }
  }

  /// For the leader. The signal's `peer` is 1 if the piece is reversed.
  [[nodiscard]] KOHORT_PATH_INLINE Signal arrival(int peer, const Piece& piece) {
    if constexpr (is_native) {
      // A relay is asked for all messages at once, so that no sender waits for its turn.
      KOHORT_ROLLED_ON_DEVICE
      for (expected_ = greater(expected_, in_.route);
           relays() && in_.pass == Pass::first_pieces && expected_ < routes(false); ++expected_)
        if (const Route message = route(false, expected_);
            message.peer >= 0 && !link_.expect(message.peer, piece_of(message, 0)))
          break;
    }
    Arrival found = link_.wait(peer, piece);
    if (found.data == nullptr) return {};
    const bool reversed = found.envelope.signature.get(Signature::variant()) == 1;
    if (reversed) found.envelope.signature.clear(Signature::variant());
    if (found.envelope == piece.envelope) [[likely]]
      return {.peer = reversed ? 1 : 0, .slot = const_cast<std::byte*>(found.data)};
    reject(endpoint(), call_id_.call, peer, piece.envelope, found.envelope);
    return {};
  }

  [[nodiscard]] KOHORT_INLINE bool relays() const {
    if constexpr (is_native) return link_.relays();
    else return false;
  }

  KOHORT_PATH_INLINE bool has_settled([[maybe_unused]] ThreadGroup& threads, int peer) {
    awaited_ = peer;
    if constexpr (is_native) return threads.vote(threads.leads() && link_.settled(peer));
    else return true;
  }

  Channel& channel_;
  L link_;
  P pattern_;
  CallId call_id_{};
  Cursor out_{};
  Cursor in_{};
  Nanoseconds began_ = 0;
  std::uint32_t piece_bytes_ = 0;
  int awaited_ = 0;
  int expected_ = 0;  ///< How many routes the relay has been asked for.
  bool calling_roll_;
  bool phases_ended_ = false;
  bool moved_ = false;
};

/// How a call with a pattern ended.
struct ExchangeResult {
  bool succeeded;  ///< If not, the communicator has failed.
  ArgumentError verdict;
};

/// The blocking call. `work(progress)` runs once the call has gone as far as it can without waiting.
KOHORT_ANY_CALLEE
template <Pattern P, Link L, class W>
KOHORT_PATH_INLINE ExchangeResult exchange_blocking(Channel& channel, ThreadGroup& threads, const L& link,
                                                    const P& pattern, [[maybe_unused]] const W& work) {
  NeighbourExchange<P, L> exchange(channel, link, pattern, threads);
  const BlockingVerbs<L> verbs{channel, link, exchange.call_id()};
  [[maybe_unused]] bool work_is_due = has_work(work);
  Signal signal{Outcome::moved};
  KOHORT_ROLLED_ON_DEVICE
  for (unsigned polls = 0; signal.outcome != Outcome::done;) {
    signal = exchange.advance(threads);
    if (signal.outcome != Outcome::blocked) {
      if (threads.leads()) verbs.end_wait(polls);
      polls = 0;
    }
    if (signal.outcome == Outcome::moved) continue;
    if constexpr (!std::same_as<W, NoWork>) {
      if (work_is_due) {
        work_is_due = false;
        const auto poll = [&] {
          while (signal.outcome != Outcome::done && (signal = exchange.advance(threads)).outcome == Outcome::moved) {
          }
        };
        work(Progress::of(poll));
        continue;
      }
    }
    polls = lesser(polls, eager_polls) + 1;
    if (signal.outcome == Outcome::blocked && !threads.vote(threads.leads() && verbs.pause(polls, signal.peer))) break;
  }
  if (threads.leads()) exchange.conclude(signal.outcome == Outcome::done);
  return {signal.outcome == Outcome::done, exchange.verdict()};
}

}  // namespace kohort::detail
