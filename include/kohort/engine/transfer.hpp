#pragma once

#include <kohort/engine/courier.hpp>
#include <kohort/engine/mover.hpp>
#include <kohort/engine/step_shape.hpp>

namespace kohort::detail {

/// Runs one step without blocking. Messages go in rounds: round k moves the k-th piece of each. A round is
/// received only after it has been sent, which makes in-place steps safe; sends may run a ring ahead.
/// Every thread of a group has a copy, and they stay in step.
class Transfer {
 public:
  /// `piece` is in units, and the same on all ranks. `step` must outlive the transfer.
  template <Hooks H>
  KOHORT_OUTLINE void start(const Courier& courier, const Step& step, const H& hooks, std::size_t piece) {
    courier_ = courier;
    step_ = &step;
    shape_ = StepShape(step, hooks);
    piece_ = piece;
    finish_for_ranks_ = 0;
    sent_ = received_ = 0;
    send_turn_ = receive_turn_ = gathered_ = 0;
    multicast_ = false;
    sending_ = shape_.receivers > 0;
    receiving_ = shape_.senders > 0 || step.with;
    spoiled_ = false;
    spills_ = true;
    // A longer message runs so far ahead that few of its pieces would find a kept buffer.
    offers_ = shape_.longest_sent <= ring_depth / 2 * piece;
  }

  [[nodiscard]] KOKKOS_FUNCTION int operands() const { return shape_.senders + (step_->with ? 1 : 0); }

  /// The step's result is a complete total; with no operands, the identity.
  KOKKOS_FUNCTION void finish_for(int ranks) {
    finish_for_ranks_ = ranks;
    receiving_ = true;
  }

  /// Does at most a round each way.
  template <Hooks H>
  KOHORT_OUTLINE Signal advance(ThreadGroup& threads, const H& hooks) {
    if (!shape_.valid)
      return threads.agree([&] {
        courier_.endpoint().fail(courier_.endpoint().fault(Cause::bad_step, courier_.call_id(), 0));
        return Signal{Outcome::failed};
      });
    const Mover<H> mover{threads, hooks, courier_.endpoint().temporary};
    moved_ = false;
    Signal wait;
    if (sending_) wait = send_round(mover);
    if (receiving_ && (received_ < sent_ || !sending_)) {
      const Signal signal = step_->into.per_peer ? place_round(mover) : fold_round(mover);
      if (signal.outcome != Outcome::done) wait = signal;
    }
    if (wait.outcome == Outcome::failed) return wait;
    if (!sending_ && !receiving_) {
      wait = settle(threads);
      if (wait.outcome != Outcome::blocked) return wait;
    }
    if (threads.leads() && courier_.pump()) moved_ = true;  // only a lone host thread drives a relay
    return {moved_ ? Outcome::moved : Outcome::blocked, wait.peer};
  }

 private:
  [[nodiscard]] KOHORT_INLINE Extent piece_at(std::size_t position, std::size_t length) const {
    return {position, lesser(piece_, length - position)};
  }

  /// Ranks start at different peers, so that they do not all send to the same one first.
  KOHORT_INLINE static int in_turn(const Peers& peers, int turn, int direction) {
    if (peers.count != peers.group.size) return peers[turn];
    return peers.group.wrap(peers.group.rank + direction * turn);
  }

  template <class H>
  KOKKOS_FUNCTION Signal send_round(const Mover<H>& mover) {
    const Peers& to = step_->to;
    for (; send_turn_ < to.count; ++send_turn_) {
      const int member = in_turn(to, send_turn_, 1);
      if (member == to.group.rank) continue;
      const Payload message(step_->send, member);
      const std::size_t length = step_->send.per_peer ? message.length() : shape_.longest_sent;
      if (sent_ != 0 && sent_ >= length) continue;  // an empty message still has a first piece
      const int peer = to.group.global(member);
      const Extent piece = piece_at(sent_, length);
      const Signal slot = mover.threads.agree([&] { return reserve(peer, message, length, piece, mover); });
      if (slot.outcome == Outcome::blocked) return slot;
      if (slot.data != nullptr) fill(slot.data, peer, mover, message, piece);
      if (mover.threads.leads()) announce(peer, length, piece.length * mover.hooks.unit_bytes);
      moved_ = true;
    }
    send_turn_ = 0;
    multicast_ = false;
    sent_ += piece_;
    sending_ = sent_ < shape_.longest_sent;
    moved_ = true;
    return {};
  }

  [[nodiscard]] bool times_stores(int peer, const ThreadGroup& threads) const {
    return threads.size() == 1 && !courier_.link(peer).indirect;
  }

  template <class H>
  KOHORT_INLINE void fill(std::byte* slot, [[maybe_unused]] int peer, const Mover<H>& mover, const Payload& message,
                          Extent piece) const {
#if !KOHORT_DEVICE_PASS
    const std::size_t bytes = piece.length * mover.hooks.unit_bytes;
    const bool warm = carriage_ == Carriage::staged && offers_ && courier_.link(peer).is_warm();
    if (bytes >= short_message_bytes && !warm && times_stores(peer, mover.threads) &&
        mover.hooks.address(message.store(), 0) != nullptr)
      return courier_.link(peer).stores(bytes, [&](bool streaming) { mover.pack(message, piece, slot, streaming); });
#endif
    mover.pack(message, piece, slot);
  }

  /// Chooses a piece's carriage, and returns the memory to pack it into, if any.
  template <class H>
  KOKKOS_FUNCTION Signal reserve(int peer, const Payload& message, std::size_t length, Extent piece,
                                 const Mover<H>& mover) {
    const H& hooks = mover.hooks;
    Connection& link = courier_.link(peer);
    carriage_ = Carriage::lent;
    if (link.lending) return {};
    if (!courier_.can_send(peer)) return {Outcome::blocked, peer};
    if (!link.relayed && length * hooks.unit_bytes > short_message_bytes) {
      if (piece.begin == 0 && try_lend(peer, message, length, mover)) return {};
      if (shape_.receivers > 1 && !step_->send.per_peer) {
        carriage_ = Carriage::apart;
        if (multicast_) return {};
        const Signal slot = courier_.claim_multicast();
        multicast_ = slot.outcome != Outcome::blocked;
        return slot;
      }
    }
    carriage_ = Carriage::staged;
    const std::size_t bytes = piece.length * hooks.unit_bytes;
    return {.data = spills_ ? courier_.endpoint().room(link, bytes, offers_) : link.room(bytes, offers_)};
  }

  template <class H>
  KOKKOS_FUNCTION bool try_lend(int peer, const Payload& message, std::size_t length, const Mover<H>& mover) {
    const H& hooks = mover.hooks;
    const RegisteredBuffers& registered = courier_.endpoint().locals->registered;
    if (registered.count == 0) return false;
    const Extent whole = Walk(message, 0).stretch();
    if (whole.length != length || hooks.address(message.store(), whole.begin) == nullptr) return false;
    const Footprint range = hooks.footprint(message.store(), whole);
    RegisteredRef loan;
    if (!registered.find(range, loan) || overwrites(*step_, range, hooks)) return false;
#if !KOHORT_DEVICE_PASS
    const std::size_t bytes = hooks.size(message.store()) * hooks.unit_bytes;
    if (bytes < streaming_bytes / 2 && times_stores(peer, mover.threads)) {
      const Step& step = *step_;
      const bool mutual = step.from.count == step.to.count && step.from.first == step.to.first;
      const bool one_reader = shape_.receivers == 1 || step.send.per_peer;
      if (!worth_lending(bytes, one_reader && (mutual || courier_.endpoint().spillway != nullptr))) return false;
      // The slots are then timed for whether to lend again, which tells nothing unless the peer has just read them.
      offers_ = spills_ = false;
      if (!courier_.link(peer).stores.allows_loan(length * hooks.unit_bytes)) return false;
    }
#endif
    courier_.lend(peer, length, loan);
    return true;
  }

  KOKKOS_FUNCTION void announce(int peer, std::size_t length, std::size_t bytes) const {
    if (carriage_ == Carriage::staged) courier_.send_staged(peer, length, bytes, offers_);
    else if (carriage_ == Carriage::apart) courier_.send_multicast(peer, length);
  }

  /// Asks the relay for all that this step still has to receive, so that no sender waits for its turn.
  KOKKOS_FUNCTION void expect_all(int first_turn) const {
    const Peers& from = step_->from;
    for (int turn = first_turn; courier_.endpoint().proxy_queue != nullptr && turn < from.count; ++turn) {
      const int member = step_->into.per_peer ? in_turn(from, turn, -1) : from[turn];
      if (member == from.group.rank) continue;
      const std::size_t length = step_->into.per_peer ? Payload(step_->into, member).length() : shape_.longest_received;
      if (received_ == 0 || received_ < length)
        courier_.expect(from.group.global(member), greater<std::size_t>(divide_up(length - received_, piece_), 1));
    }
  }

  template <class H>
  KOKKOS_FUNCTION Signal fold_round(const Mover<H>& mover) {
    const Peers& from = step_->from;
    const std::size_t length = shape_.longest_received;
    const std::size_t unit = mover.hooks.unit_bytes;
    const Extent piece = piece_at(received_, length);
    const Signal arrival = mover.threads.agree([&]() -> Signal {
      expect_all(receive_turn_);
      for (; receive_turn_ < from.count; ++receive_turn_) {
        if (from[receive_turn_] == from.group.rank) continue;
        const Signal found =
            courier_.peek(from.group.global(from[receive_turn_]), length, piece.begin * unit, piece.length * unit);
        if (found.outcome != Outcome::done) return found;
        courier_.sources()[gathered_++] = found.data;
      }
      return {};
    });
    if (arrival.outcome != Outcome::done) return arrival;
    const Operands operands{.messages = courier_.sources(),
                            .message_count = shape_.senders,
                            .own_position = shape_.own_position,
                            .finish_for_ranks = finish_for_ranks_,
                            .streaming = is_past_the_cache(length * unit)};
    mover.combine(Payload(step_->into, 0), Payload(step_->with, 0), piece, operands, streams(mover.hooks));
    for (int i = 0; mover.threads.leads() && i < from.count; ++i)
      if (from[i] != from.group.rank) release(from.group.global(from[i]), length);
    return next_round();
  }

  /// A round of a step whose operands each have a chunk of their own.
  template <class H>
  KOKKOS_FUNCTION Signal place_round(const Mover<H>& mover) {
    const Peers& from = step_->from;
    const std::size_t unit = mover.hooks.unit_bytes;
    if (step_->with && gathered_ == 0) {
      const Payload own(step_->with, 0);
      if (received_ < own.length())
        mover.combine(Payload(step_->into, from.group.rank), own, piece_at(received_, own.length()), {},
                      streams(mover.hooks));
      gathered_ = 1;
    }
    const Chunks nothing;
    for (; receive_turn_ < from.count; ++receive_turn_) {
      const int member = in_turn(from, receive_turn_, -1);
      if (member == from.group.rank) continue;
      const Payload into(step_->into, member);
      const std::size_t length = into.length();
      if (received_ != 0 && received_ >= length) continue;
      const int peer = from.group.global(member);
      const Extent piece = piece_at(received_, length);
      const Signal found = mover.threads.agree([&] {
        expect_all(receive_turn_);
        return courier_.peek(peer, length, piece.begin * unit, piece.length * unit);
      });
      if (found.outcome != Outcome::done) return found;
      const std::byte* source = found.data;
      mover.combine(into, Payload(nothing, 0), piece, {.messages = &source, .message_count = 1}, streams(mover.hooks));
      if (mover.threads.leads()) release(peer, length);
      moved_ = true;
    }
    return next_round();
  }

  template <class H>
  [[nodiscard]] KOHORT_INLINE bool streams(const H& hooks) const {
    // The copies of a staged reduction alternate with ordinary stores to the same output, and lose by it.
    const bool helps = hooks.unit_bytes == 1 || courier_.endpoint().locals->registered.count > 0;
    return step_->into.store == Store::out && helps && is_past_the_cache(hooks.size(Store::out) * hooks.unit_bytes);
  }

  KOKKOS_FUNCTION void release(int peer, std::size_t length) {
    if (!courier_.release(peer, received_ + piece_ >= length)) spoiled_ = true;
  }

  KOKKOS_FUNCTION Signal next_round() {
    receive_turn_ = gathered_ = 0;
    received_ += piece_;
    receiving_ = received_ < shape_.longest_received;
    moved_ = true;
    return {};
  }

  KOKKOS_FUNCTION Signal settle(ThreadGroup& threads) {
    return threads.agree([&]() -> Signal {
      if (spoiled_) return {Outcome::failed};
      const Peers& to = step_->to;
      for (; send_turn_ < to.count; ++send_turn_)
        if (to[send_turn_] != to.group.rank && !courier_.settled(to.group.global(to[send_turn_])))
          return {Outcome::blocked, to.group.global(to[send_turn_])};
      return {};
    });
  }

  Courier courier_;
  const Step* step_ = nullptr;
  StepShape shape_;
  std::size_t piece_ = 0;
  std::size_t sent_ = 0;  ///< Where the round being sent begins.
  std::size_t received_ = 0;
  int finish_for_ranks_ = 0;
  int send_turn_ = 0;
  int receive_turn_ = 0;
  int gathered_ = 0;
  Carriage carriage_ = Carriage::staged;
  bool multicast_ = false;  ///< This round's piece is already in a multicast slot.
  bool offers_ = true;      ///< Receivers may keep the buffers of its pieces.
  bool spills_ = true;      ///< They may go to the spillway.
  bool sending_ = false;
  bool receiving_ = false;
  bool spoiled_ = false;  ///< A loan was read after its lender failed.
  bool moved_ = false;
};

}  // namespace kohort::detail
