#pragma once

// The blocking executor. A schedule calls it for each step, so in a kernel the steps fold into the caller and never
// reach memory. Messages go in rounds: round k moves the k-th piece of each.

#include <kohort/engine/lending.hpp>
#include <kohort/execute/blocking_verbs.hpp>

namespace kohort::detail {

/// What an executor puts on its messages and does with its results. Only point-to-point messages have two signatures.
struct ExecutorCall {
  std::uint64_t number = 0;
  Signature sent{};
  Signature received{};
  int finish_for_ranks = 0;  ///< Not 0 if a fold of that many operands also finishes the reduction.
  bool checks = false;       ///< The algorithm may leave its group or its buffers.
  bool skips_empty = false;  ///< An empty message does not travel.
  bool independent = false;  ///< What is received never overwrites what is sent.
};

/// Every thread of the group has a copy, and they stay in step. `Mover` moves and folds a piece with all of them.
template <class Threads, Link L, class Mover>
class InlineExecutor {
 public:
  KOHORT_PATH_INLINE InlineExecutor(Channel& channel, Threads& threads, const L& link, const Mover& mover,
                                    const ExecutorCall& call)
      : channel_(channel), threads_(threads), link_(link), mover_(mover), call_(call) {
    const std::size_t capacity =
        is_native ? link.capacity() : lesser<std::size_t>(link.capacity(), endpoint().slot_bytes);
    piece_ = static_cast<std::uint32_t>(capacity) / static_cast<std::uint32_t>(unit());
  }

  /// Whether the communicator has failed. Later steps then do nothing.
  [[nodiscard]] KOHORT_PATH_INLINE bool failed() const { return failed_; }

  KOHORT_PATH_INLINE void operator()(const Step& step) { run(step, false); }

  /// The executor's own last pass over the output.
  KOHORT_PATH_INLINE void finish(const Step& step) { run(step, true); }

  KOHORT_PATH_INLINE void run_on_lane(const Step& step, int lane, bool finishing) {
    use_lane(lane);
    run(step, finishing);
  }

  /// One function runs after the other, and the second on the lane where a resumable peer has it.
  template <std::invocable First, std::invocable Second>
  KOHORT_PATH_INLINE void together(First first, Second next) {
    const bool forks = !forked_;
    forked_ = true;
    first();
    if (forks) use_lane(1);
    next();
    if (forks) use_lane(0);
    forked_ = !forks;
  }

 private:
  static constexpr bool is_native = std::same_as<L, NativeLink>;
  /// Whether a round waits for its peers. If not, it gives up and the other direction gets a turn, which a long send
  /// and receive need because they must progress independently.
  static constexpr bool rounds_block = KOHORT_DEVICE_PASS;
  /// How many rounds the sends then stay ahead, which hides the link's latency. A relay is sure to have a slot for just
  /// one piece to each peer, and its peers ask for nothing before they receive.
  [[nodiscard]] KOHORT_PATH_INLINE unsigned lead() const {
    if constexpr (is_native) return link_.relays() ? 0 : 2;
    else return 0;
  }

  /// One direction of a step.
  struct Flow {
    Others peers;
    std::size_t end;  ///< A bound on the length of its messages, in units.
    bool active;
    std::size_t position = 0;  ///< Where the present round begins.
    int turn = 0;              ///< How many peers are done in that round.
    bool own_placed = false;
    const std::byte* filled = nullptr;  ///< A buffer that holds this round's piece already.

    KOHORT_PATH_INLINE void next_round(std::size_t piece) {
      turn = 0;
      own_placed = false;
      filled = nullptr;
      position += piece;
      active = position < end;
    }
  };

  KOHORT_PATH_INLINE void run(const Step& step, bool finishing) {
    if (failed_ || !is_valid(step)) return;
    // Another thread may have looked after a peer in the last step.
    if (KOHORT_DEVICE_PASS) threads_.sync();
    const Others to(step.to);
    const Others from(step.from);
    Flow out{to, step.send.bound(), to.count > 0};
    Flow in{from, step.into.bound(), from.count > 0 || step.with || finishing};
    const int operands = from.count + (step.with ? 1 : 0);
    const int finish = finishing                                                   ? endpoint().size
                       : operands == call_.finish_for_ranks && !step.into.per_peer ? call_.finish_for_ranks
                                                                                   : 0;
    if constexpr (rounds_block) {
      KOHORT_ROLLED_ON_DEVICE
      do {
        if (out.active && !send_round(step, out)) return;
        const bool due = !out.active || out.position > in.position + lead() * piece_;
        if (in.active && due && !receive_round(step, in, out, false, finish)) return;
      } while (out.active || in.active);
    } else if (!alternate(step, out, in, finish)) {
      return;
    }
    settle(to, step.to.group);
  }

  /// False if the communicator failed.
  KOHORT_PATH_INLINE bool alternate(const Step& step, Flow& out, Flow& in, int finish) {
    unsigned polls = 0;
    for (bool paced = keeps_pace(out.peers, in.peers); out.active || in.active;) {
      bool moved = out.active && !(paced && in.active && out.position > in.position) && send_round(step, out);
      // A round is received only after it has been sent, which makes in-place steps safe.
      if (in.active && (!out.active || in.position < out.position || call_.independent) &&
          receive_round(step, in, out, paced, finish))
        moved = true, paced = keeps_pace(out.peers, in.peers);
      if (failed_) return false;
      if (moved) {
        if (threads_.leads()) verbs().end_wait(polls);
        polls = 0;
      } else {
        if (!all_agree(!threads_.leads() || verbs().pause(++polls, awaited_))) return false;
        paced = paced && is_peer_keeping_pace(step.from.group.global(in.peers[0]), polls);
      }
    }
    return true;
  }

  /// A user's algorithm that leaves its group or its buffers is stopped before it touches anything.
  [[nodiscard]] KOHORT_PATH_INLINE bool is_valid(const Step& step) {
    if (call_.checks && !StepShape(step, mover_.buffers).valid) [[unlikely]] {
      if (threads_.leads()) fail_step(endpoint(), {call_.number, call_.sent});
      threads_.sync();
      failed_ = true;
    }
    return !failed_;
  }

  /// False if some peer has no free slot, or the communicator failed.
  KOHORT_PATH_INLINE bool send_round(const Step& step, Flow& out) {
    while (out.turn < out.peers.count) {
      const int batch = lesser(width(), out.peers.count - out.turn);
      const int mine = threads_.link_rank();
      Piece piece;
      int peer = -1;
      Slot slot;
      if (mine < batch) {
        const int member = out.peers.in_turn(out.turn + mine);
        const Payload message(step.send, member);
        if (describe(piece, message, out.position, call_.sent)) {
          peer = step.to.group.global(member);
          note_traffic(piece.traffic, step, message, out);
          if constexpr (is_native && !KOHORT_DEVICE_PASS)
            try_to_lend(link_, peer, piece, step, message, mover_.buffers);
          if constexpr (rounds_block) slot = verbs().acquire(peer, piece);
          else slot = link_.acquire(awaited_ = peer, piece);
          if constexpr (!Threads::is_alone) endpoint().slots[mine] = slot;
        }
      }
      if (!all_have(peer < 0 || slot)) return false;
      KOHORT_ROLLED_ON_DEVICE
      for (int j = 0; j < batch; ++j) {
        const int member = out.peers.in_turn(out.turn + j);
        const Payload message(step.send, member);
        const Extent part = part_of(message.length(), out.position);
        if (part.length == 0) continue;
        if constexpr (!Threads::is_alone) slot = endpoint().slots[j];
        fill(step, message, member, part, out, slot);
      }
      threads_.sync();
      if (peer >= 0) verbs().post(peer, piece);
      out.turn += batch;
    }
    out.next_round(piece_);
    return true;
  }

  KOHORT_PATH_INLINE void fill([[maybe_unused]] const Step& step, const Payload& message, [[maybe_unused]] int member,
                               Extent part, [[maybe_unused]] const Flow& out, const Slot& slot) const {
    if constexpr (requires { mover_.packing(message, part, slot); }) {
      if constexpr (is_native) {
        Piece piece;
        static_cast<void>(describe(piece, message, out.position, call_.sent));
        note_traffic(piece.traffic, step, message, out);
        const int peer = step.to.group.global(member);
        if (slot.data == out.filled) link_.fill(peer, piece, [](bool) {});
        else link_.fill(peer, piece, mover_.packing(message, part, slot));
      } else {
        mover_.packing(message, part, slot)(false);
      }
    } else {
      mover_.pack(message, part, slot);
    }
  }

  /// False if some peer's piece has not arrived, or the communicator failed.
  KOHORT_PATH_INLINE bool receive_round(const Step& step, Flow& in, Flow& out, bool paced, int finish) {
    const bool places = step.into.per_peer;
    if (places && step.with && !in.own_placed) {
      const Payload own(step.with, 0);
      mover_.combine(Payload(step.into, step.from.group.rank), own, part_of(own.length(), in.position), {});
      if (!KOHORT_DEVICE_PASS) threads_.sync();  // the mover's temporary is free again
      in.own_placed = true;
    }
    bool intact = true;
    while (in.turn < in.peers.count) {
      const int batch = lesser(width(), in.peers.count - in.turn);
      const int mine = threads_.link_rank();
      Piece piece;
      int peer = -1;
      Slot slot;
      if (mine < batch && incoming(step, in, in.turn + mine, piece, peer)) {
        if constexpr (rounds_block) slot = verbs().wait(peer, piece);
        else slot = receive_checked(link_, endpoint(), call_.number, awaited_ = peer, piece);
        mover_.hold(in.turn + mine, slot);
      }
      if (!all_have(peer < 0 || slot)) return false;
      if (places) {
        const Chunks nothing;
        KOHORT_ROLLED_ON_DEVICE
        for (int j = in.turn; j < in.turn + batch; ++j) {
          const Payload into(step.into, in.peers.against_turn(j));
          const Extent part = part_of(into.length(), in.position);
          if (part.length > 0) combine(step, out, paced, into, Payload(nothing, 0), part, {.first = j, .count = 1});
        }
        threads_.sync();
        if (peer >= 0) intact = verbs().release(peer, piece);
        if (!is_intact(intact)) return false;
      }
      in.turn += batch;
    }
    if (!places) {
      const Payload into(step.into, 0);
      const std::size_t length = into.length();
      if (const Extent part = part_of(length, in.position); part.length > 0)
        combine(step, out, paced, into, Payload(step.with, 0), part,
                {0, in.peers.count, in.peers.below, finish, length});
      threads_.sync();
      KOHORT_ROLLED_ON_DEVICE
      for (int k = threads_.link_rank() < width() ? threads_.link_rank() : in.peers.count; k < in.peers.count;
           k += width()) {
        Piece piece;
        if (int peer = 0; incoming(step, in, k, piece, peer)) intact = verbs().release(peer, piece) && intact;
      }
      if (!is_intact(intact)) return false;
    }
    in.next_round(piece_);
    return true;
  }

  /// Ranks that keep pace send each piece in the buffer of the last that arrived, so one pass can read that and refill
  /// it. If the link then gives another buffer, that is filled as usual.
  KOHORT_PATH_INLINE void combine([[maybe_unused]] const Step& step, [[maybe_unused]] Flow& out,
                                  [[maybe_unused]] bool paced, const Payload& into, const Payload& with, Extent part,
                                  const Sources& sources) const {
    if constexpr (is_native && !KOHORT_DEVICE_PASS && requires { &Mover::combine_and_refill; }) {
      out.filled = nullptr;
      if (paced && out.active) {
        const int peer = step.to.group.global(out.peers[0]);
        const Payload next(step.send, out.peers[0]);
        const Extent next_part = part_of(next.length(), out.position);
        if (next_part.length == part.length && peer == awaited_ && !link_.is_far(peer) && link_.near.may_refill(peer)) {
          if (mover_.combine_and_refill(into, with, part, sources, next, next_part)) out.filled = endpoint().sources[0];
          return;
        }
      }
    }
    mover_.combine(into, with, part, sources);
  }

  /// The piece that the k-th peer has for this round. False if its message has ended.
  [[nodiscard]] KOHORT_PATH_INLINE bool incoming(const Step& step, const Flow& in, int k, Piece& piece,
                                                 int& peer) const {
    const int member = step.into.per_peer ? in.peers.against_turn(k) : in.peers[k];
    if (!describe(piece, Payload(step.into, member), in.position, call_.received)) return false;
    peer = step.from.group.global(member);
    return true;
  }

  /// False if the message has no piece in this round.
  [[nodiscard]] KOHORT_PATH_INLINE bool describe(Piece& piece, const Payload& message, std::size_t position,
                                                 const Signature& signature) const {
    const std::size_t length = message.length();
    const Extent part = part_of(length, position);
    piece = {Envelope::of({call_.number, signature}, length),
             part.length * unit(),
             part.begin * unit(),
             length * unit(),
             {.blocking = true}};
    return (position == 0 && !call_.skips_empty) || position < length;
  }

  KOHORT_PATH_INLINE void note_traffic([[maybe_unused]] Traffic& traffic, [[maybe_unused]] const Step& step,
                                       [[maybe_unused]] const Payload& message,
                                       [[maybe_unused]] const Flow& out) const {
    if constexpr (requires { mover_.buffers.address(message.store(), 0); }) {
      traffic.plain_copy = threads_.size() == 1 && mover_.buffers.address(message.store(), 0) != nullptr;
      traffic.to_many = out.peers.count > 1 && !step.send.per_peer;
      traffic.first = out.turn == 0;
    }
  }

  /// Only a loan can turn out void after it has been read.
  [[nodiscard]] KOHORT_PATH_INLINE bool is_intact([[maybe_unused]] bool intact) {
    if constexpr (is_native && !KOHORT_DEVICE_PASS) return all_agree(intact);
    else return true;
  }

  KOHORT_PATH_INLINE void settle([[maybe_unused]] const Others& to, [[maybe_unused]] const Group& group) {
    if constexpr (is_native) {
      if (KOHORT_DEVICE_PASS && !link_.relays()) [[likely]]
        return;
      bool settled = true;
      KOHORT_ROLLED_ON_DEVICE
      for (int k = 0; threads_.link_rank() == 0 && settled && k < to.count; ++k)
        settled = verbs().settle(group.global(to[k]));
      static_cast<void>(all_agree(settled));
    }
  }

  /// Where a rank and one peer exchange, sending ahead would use buffers that the peer has read last.
  [[nodiscard]] KOHORT_PATH_INLINE bool keeps_pace(const Others& to, const Others& from) const {
    return is_native && !KOHORT_DEVICE_PASS && threads_.size() == 1 && to.count == 1 && from.count == 1 &&
           to[0] == from[0] && endpoint().spins != 0;
  }

  /// If it is not, it may need all of this rank's message before it sends its own.
  [[nodiscard]] KOHORT_PATH_INLINE bool is_peer_keeping_pace([[maybe_unused]] int peer,
                                                             [[maybe_unused]] unsigned polls) const {
    if constexpr (is_native && !KOHORT_DEVICE_PASS)
      return (polls <= eager_polls || channel_.team.waiter.is_spinning(endpoint())) &&
             !(call_.number == 0 && link_.near.only_receives(peer));
    else return false;
  }

  [[nodiscard]] KOHORT_PATH_INLINE VerbsFor<L> verbs() const {
    return {channel_, link_, {call_.number, call_.received}};
  }

  /// A barrier. If a thread that looks after peers says no, the communicator has failed.
  [[nodiscard]] KOHORT_PATH_INLINE bool all_agree(bool yes) { return !(failed_ = !threads_.vote(yes)); }
  /// A barrier. Whether each of those threads has its slot.
  [[nodiscard]] KOHORT_PATH_INLINE bool all_have(bool slot) {
    return rounds_block ? all_agree(slot) : threads_.vote(slot);
  }

  [[nodiscard]] KOHORT_PATH_INLINE int width() const { return peers_at_once(threads_, link_); }

  KOHORT_PATH_INLINE void use_lane([[maybe_unused]] int lane) {
    if constexpr (is_native) link_.use_lane(lane);
  }

  [[nodiscard]] KOHORT_PATH_INLINE Extent part_of(std::size_t length, std::size_t position) const {
    return {position, lesser<std::size_t>(piece_, length - lesser(length, position))};
  }

  [[nodiscard]] KOHORT_PATH_INLINE std::size_t unit() const { return mover_.buffers.unit_bytes; }
  [[nodiscard]] KOHORT_PATH_INLINE Endpoint& endpoint() const { return channel_.endpoint; }

  Channel& channel_;
  Threads& threads_;
  L link_;
  const Mover& mover_;
  ExecutorCall call_;
  std::uint32_t piece_ = 0;  ///< In units.
  int awaited_ = 0;
  bool failed_ = false;
  bool forked_ = false;
};

}  // namespace kohort::detail
