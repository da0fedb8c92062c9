#pragma once

#include <kohort/engine/lending.hpp>
#include <kohort/engine/mover.hpp>

namespace kohort::detail {

/// Runs one step without blocking. Messages go in rounds: round k moves the k-th piece of each. A round is
/// received only after it has been sent, which makes in-place steps safe; sends may run a ring ahead.
/// Every thread of a group has a copy, and they stay in step. Only the leader calls the link's verbs.
class Transfer {
 public:
  /// `step` must outlive the transfer.
  template <Hooks H>
  KOHORT_OUTLINE void start(const Endpoint& endpoint, int lane, const CallId& call_id, const Step& step,
                            const H& hooks) {
    endpoint_ = &endpoint;
    lane_ = lane;
    call_id_ = call_id;
    step_ = &step;
    shape_ = StepShape(step, hooks);
    piece_ = static_cast<std::uint32_t>(endpoint.slot_bytes) / static_cast<std::uint32_t>(hooks.unit_bytes);
    finish_for_ranks_ = 0;
    sent_ = received_ = 0;
    send_turn_ = receive_turn_ = expect_turn_ = borrow_turn_ = 0;
    landing_ = Landing::unknown;
    sending_ = shape_.valid && Others(step.to).count > 0;
    receiving_ = shape_.valid && operands() > 0;
    own_placed_ = spoiled_ = skips_empty_ = false;
  }

  [[nodiscard]] KOKKOS_FUNCTION int operands() const {
    return (shape_.valid ? Others(step_->from).count : 0) + (step_->with ? 1 : 0);
  }

  /// The step's result is a complete total; with no operands, the identity.
  KOKKOS_FUNCTION void finish_for(int ranks) {
    finish_for_ranks_ = ranks;
    receiving_ = true;
  }

  /// The step's empty messages do not travel.
  KOKKOS_FUNCTION void skip_empty_messages() { skips_empty_ = true; }

  /// Does at most a round each way.
  template <Hooks H>
  KOHORT_OUTLINE Signal advance(ThreadGroup& threads, const H& hooks) {
    if (!shape_.valid)
      return threads.agree([&] {
        fail_step(*endpoint_, call_id_);
        return Signal{Outcome::failed};
      });
    const Mover<H> mover{threads, hooks, endpoint_->temporary};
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
    if (threads.leads() && link().pump()) moved_ = true;  // only a lone host thread drives a relay
    return {moved_ ? Outcome::moved : Outcome::blocked, wait.peer};
  }

 private:
  [[nodiscard]] KOHORT_INLINE NativeLink link() const { return {*endpoint_, lane_}; }

  [[nodiscard]] KOHORT_INLINE Extent part_at(std::size_t position, std::size_t length) const {
    return {position, lesser(piece_, length - position)};
  }

  /// An empty message still has a first piece, unless the call skips those.
  [[nodiscard]] KOHORT_INLINE bool has_piece(std::size_t position, std::size_t length) const {
    return position < length || (position == 0 && (KOHORT_DEVICE_PASS || !skips_empty_));
  }

  [[nodiscard]] KOHORT_INLINE Piece piece_of(Extent part, std::size_t length, std::size_t unit) const {
    return {Envelope::of(call_id_, length), part.length * unit, part.begin * unit, length * unit};
  }

  template <class H>
  KOKKOS_FUNCTION Signal send_round(const Mover<H>& mover) {
    const Others to(step_->to);
    const NativeLink link = this->link();
    for (; send_turn_ < to.count; ++send_turn_) {
      const int member = to.in_turn(send_turn_);
      const Payload message(step_->send, member);
      const std::size_t length = step_->send.per_peer ? message.length() : shape_.longest_sent;
      if (!has_piece(sent_, length)) continue;
      const int peer = step_->to.group.global(member);
      const Extent part = part_at(sent_, length);
      Piece piece = piece_of(part, length, mover.hooks.unit_bytes);
      piece.traffic = {.plain_copy = mover.threads.size() == 1 && mover.hooks.address(message.store(), 0) != nullptr,
                       .to_many = to.count > 1 && !step_->send.per_peer,
                       .first = send_turn_ == 0};
      const Signal room = mover.threads.agree([&]() -> Signal {
        try_to_lend(link, peer, piece, *step_, message, mover.hooks);
        const Slot slot = link.acquire(peer, piece);
        return {slot ? Outcome::done : Outcome::blocked, peer, slot};
      });
      if (room.outcome == Outcome::blocked) return room;
      link.fill(peer, piece, [&](bool streaming) { mover.pack(message, part, room.slot, streaming); });
      mover.threads.sync();
      if (mover.threads.leads()) link.post(peer, piece);
      moved_ = true;
    }
    send_turn_ = 0;
    sent_ += piece_;
    sending_ = sent_ < shape_.longest_sent;
    moved_ = true;
    return {};
  }

  /// The piece of this round from the peer whose turn that is.
  struct Incoming {
    int member;
    int peer;
    Piece piece;
    bool exists;
  };
  [[nodiscard]] KOHORT_INLINE Incoming incoming(const Others& from, int turn, std::size_t unit) const {
    const int member = step_->into.per_peer ? from.against_turn(turn) : from[turn];
    const std::size_t length = step_->into.per_peer ? Payload(step_->into, member).length() : shape_.longest_received;
    return {member, step_->from.group.global(member), piece_of(part_at(received_, length), length, unit),
            has_piece(received_, length)};
  }

  /// Asks the relay for all that this step still has to receive, so that no sender waits for its turn. Each round goes
  /// through the peers once, as fast as the relay has room.
  template <class H>
  KOKKOS_FUNCTION void expect_all(const Others& from, const H& hooks) {
    if (endpoint_->proxy_queue == nullptr) return;
    for (expect_turn_ = greater(expect_turn_, receive_turn_); expect_turn_ < from.count; ++expect_turn_)
      if (const Incoming in = incoming(from, expect_turn_, hooks.unit_bytes);
          in.exists && !link().expect(in.peer, in.piece))
        break;
#if !KOHORT_DEVICE_PASS
    if (received_ == 0 && shape_.longest_received * hooks.unit_bytes >= LongMessages::least_bytes)
      borrow_all(from, hooks);
#endif
  }

  /// Starts the lent messages as their envelopes come. Those that are only copied go straight to their places.
  template <class H>
  void borrow_all(const Others& from, const H& hooks) {
    const RelayLink far = link().far();
    for (borrow_turn_ = greater(borrow_turn_, receive_turn_); borrow_turn_ < from.count; ++borrow_turn_) {
      const Incoming in = incoming(from, borrow_turn_, hooks.unit_bytes);
      if (!link().is_far(in.peer) || !far.may_be_lent(in.piece)) continue;
      if (landing_ == Landing::unknown) {
        const bool copies = step_->into.per_peer || (operands() == 1 && finish_for_ranks_ == 0);
        landing_ = copies && receives_apart(*step_, hooks) ? Landing::direct : Landing::staged;
      }
      std::byte* const destination = landing_ == Landing::direct
                                         ? flat_address(Payload(step_->into, in.member), in.piece.message_bytes, hooks)
                                         : nullptr;
      if (!far.borrow(in.peer, in.piece, destination)) return;
    }
  }

  /// Finds a peer's piece, as plain bytes.
  template <class H>
  KOHORT_OUTLINE Signal arrival(const Mover<H>& mover, const Others& from, int member, const Piece& piece) {
    const int peer = step_->from.group.global(member);
    Signal found = mover.threads.agree([&]() -> Signal {
      expect_all(from, mover.hooks);
      const Slot slot = receive_checked(link(), *endpoint_, call_id_.call, peer, piece);
      return {slot ? Outcome::done : Outcome::blocked, peer, slot};
    });
#if KOHORT_DEVICE_PASS
    if (found.slot.packet_flag != 0) found.slot = mover.unpack(found.slot, piece.bytes, link().near.spare_buffer(peer));
#endif
    return found;
  }

  template <class H>
  KOKKOS_FUNCTION Signal fold_round(const Mover<H>& mover) {
    const Others from(step_->from);
    const std::size_t length = shape_.longest_received;
    if (!has_piece(received_, length)) return next_round();
    const Extent part = part_at(received_, length);
    const Piece piece = piece_of(part, length, mover.hooks.unit_bytes);
    const std::byte** const sources = endpoint_->sources + static_cast<std::size_t>(lane_) * endpoint_->size;
    for (; receive_turn_ < from.count; ++receive_turn_) {
      const Signal found = arrival(mover, from, from[receive_turn_], piece);
      if (found.outcome != Outcome::done) return found;
      if (mover.threads.leads()) sources[receive_turn_] = found.slot.data;
    }
    mover.threads.sync();
    const Operands operands{.messages = sources,
                            .message_count = from.count,
                            .own_position = from.below,
                            .finish_for_ranks = finish_for_ranks_,
                            .streaming = is_past_the_cache(piece.message_bytes)};
    mover.combine(Payload(step_->into, 0), Payload(step_->with, 0), part, operands, streams(mover.hooks));
    mover.threads.sync();
    for (int i = 0; mover.threads.leads() && i < from.count; ++i) release(from[i], piece);
    return next_round();
  }

  /// A round of a step whose operands each have a chunk of their own.
  template <class H>
  KOKKOS_FUNCTION Signal place_round(const Mover<H>& mover) {
    const Others from(step_->from);
    if (step_->with && !own_placed_) {
      const Payload own(step_->with, 0);
      if (received_ < own.length())
        mover.combine(Payload(step_->into, step_->from.group.rank), own, part_at(received_, own.length()), {},
                      streams(mover.hooks));
      mover.threads.sync();
      own_placed_ = true;
    }
    const Chunks nothing;
    for (; receive_turn_ < from.count; ++receive_turn_) {
      const int member = from.against_turn(receive_turn_);
      const Payload into(step_->into, member);
      const std::size_t length = into.length();
      if (!has_piece(received_, length)) continue;
      const Extent part = part_at(received_, length);
      const Piece piece = piece_of(part, length, mover.hooks.unit_bytes);
      const Signal found = arrival(mover, from, member, piece);
      if (found.outcome != Outcome::done) return found;
      const std::byte* source = found.slot.data;
      mover.combine(into, Payload(nothing, 0), part, {.messages = &source, .message_count = 1}, streams(mover.hooks));
      mover.threads.sync();
      if (mover.threads.leads()) release(member, piece);
      moved_ = true;
    }
    return next_round();
  }

  template <class H>
  [[nodiscard]] KOHORT_INLINE bool streams(const H& hooks) const {
    return step_->into.store == Store::out && streams_output(hooks, endpoint_->locals->registered);
  }

  KOKKOS_FUNCTION void release(int member, const Piece& piece) {
    if (!link().release(step_->from.group.global(member), piece)) spoiled_ = true;
  }

  KOKKOS_FUNCTION Signal next_round() {
    receive_turn_ = expect_turn_ = 0;
    own_placed_ = false;
    received_ += piece_;
    receiving_ = received_ < shape_.longest_received;
    moved_ = true;
    return {};
  }

  KOKKOS_FUNCTION Signal settle(ThreadGroup& threads) {
    return threads.agree([&]() -> Signal {
      if (spoiled_) return {Outcome::failed};
      for (const Others to(step_->to); send_turn_ < to.count; ++send_turn_)
        if (const int peer = step_->to.group.global(to[send_turn_]); !link().settled(peer))
          return {Outcome::blocked, peer};
      return {};
    });
  }

  enum class Landing : std::uint8_t { unknown, direct, staged };

  const Endpoint* endpoint_ = nullptr;
  CallId call_id_;
  const Step* step_ = nullptr;
  StepShape shape_;
  std::size_t piece_ = 0;  ///< In units.
  std::size_t sent_ = 0;   ///< Where the round being sent begins.
  std::size_t received_ = 0;
  int lane_ = 0;
  int finish_for_ranks_ = 0;
  int send_turn_ = 0;
  int receive_turn_ = 0;
  int expect_turn_ = 0;  ///< Only in the leader's copy.
  int borrow_turn_ = 0;  ///< Likewise.
  Landing landing_ = Landing::unknown;
  bool skips_empty_ = false;
  bool own_placed_ = false;
  bool sending_ = false;
  bool receiving_ = false;
  bool spoiled_ = false;  ///< A loan was read after its lender failed.
  bool moved_ = false;
};

}  // namespace kohort::detail
