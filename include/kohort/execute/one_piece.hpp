#pragma once

// The inline executor's case of one piece: steps whose messages are each one chunk of a flat buffer, and fit a slot. It
// has no rounds, and keeps no reference to a step, so a compiler folds it into about what one would write by hand.

#include <kohort/engine/step_shape.hpp>
#include <kohort/execute/blocking_verbs.hpp>

namespace kohort::detail {

/// Whether a step on flat buffers is such a one, if a slot holds `units`.
KOHORT_PATH_INLINE bool is_one_piece(const Step& step, std::size_t units) {
  const auto fits = [units](const Chunks& chunks) {
    return chunks.count <= 1 && chunks.width() <= units && !(chunks.per_peer && chunks.first != 0);
  };
  return fits(step.send) && fits(step.with) && fits(step.into) && !step.to.group.mapping.sorted &&
         !step.from.group.mapping.sorted;
}

/// A team barrier must come before each step. `Moves` copies and folds flat bytes, with all the threads. If `OneWay`,
/// no call of its kind sends in the other direction.
template <class Threads, Link L, class Moves, bool OneWay = false>
class OnePieceExecutor {
 public:
  KOHORT_PATH_INLINE OnePieceExecutor(const VerbsFor<L>& verbs, const Moves& moves, std::byte* in, std::byte* out)
      : verbs_(verbs), moves_(moves), in_(in), out_(out) {}

  [[nodiscard]] KOHORT_PATH_INLINE bool failed() const { return failed_; }

  KOHORT_PATH_INLINE void operator()(const Step& step) {
    if (failed_) return;
    const Others to(step.to);
    const Others from(step.from);
    failed_ = !(send(step, to) && (step.into.per_peer ? place(step, from) : fold(step, from)) && settle(to));
  }

 private:
  struct Chunk {
    std::byte* data;
    std::size_t length;
    std::size_t bytes;
  };

  [[nodiscard]] KOHORT_PATH_INLINE Chunk chunk(const Chunks& chunks, int peer = 0) const {
    if (chunks.count == 0) return {out_, 0, 0};
    const Extent extent = chunks.cut[chunks.parts == 1 ? 0 : chunks.per_peer ? peer : chunks.first];
    std::byte* const base = chunks.store == Store::in    ? in_
                            : chunks.store == Store::out ? out_
                                                         : verbs_.channel.memory.scratch;
    return {base + extent.begin * moves_.unit_bytes, extent.length, extent.length * moves_.unit_bytes};
  }

  [[nodiscard]] KOHORT_PATH_INLINE Piece piece_of(const Chunk& message) const {
    return {Envelope::of(verbs_.call_id, message.length),
            message.bytes,
            0,
            message.bytes,
            {.is_short = KOHORT_DEVICE_PASS || message.bytes <= short_message_bytes,
             .blocking = true,
             .plain_copy = true,
             .one_way = OneWay}};
  }

  [[nodiscard]] KOHORT_PATH_INLINE int width() const { return peers_at_once(Threads{}, verbs_.link); }

  [[nodiscard]] KOHORT_PATH_INLINE bool send(const Step& step, const Others& to) const {
    Slot* const slots = verbs_.channel.endpoint.slots;
    KOHORT_ROLLED_ON_DEVICE
    for (int turn = 0; turn < to.count; turn += width()) {
      const int batch = lesser(width(), to.count - turn);
      const int mine = Threads::link_rank();
      const int peer = mine < batch ? to.in_turn(turn + mine) : 0;
      Piece piece = piece_of(chunk(step.send, peer));
      piece.traffic.to_many = !piece.traffic.is_short && to.count > 1 && !step.send.per_peer;
      piece.traffic.first = turn == 0;
      Slot slot;
      if (mine < batch) slot = verbs_.acquire(peer, piece);
      if (!Threads::is_alone && mine < batch) slots[mine] = slot;
      if (!Threads::vote(mine >= batch || slot)) return false;
      if constexpr (Threads::is_alone) {
        moves_.fill(verbs_.link, peer, piece, slot, chunk(step.send, peer).data);
      } else {
        KOHORT_ROLLED_ON_DEVICE
        for (int j = 0; j < batch; ++j) {
          const Chunk message = chunk(step.send, to.in_turn(turn + j));
          if (moves_.has_share(message.bytes)) moves_.copy(slots[j], message.data, message.bytes);
        }
      }
      Threads::sync();
      if (mine < batch) verbs_.post(peer, piece);
    }
    return true;
  }

  /// The first of `count` peers that this thread looks after. The others follow `width()` apart.
  [[nodiscard]] KOHORT_PATH_INLINE int my_first(int count) const {
    return Threads::link_rank() < width() ? Threads::link_rank() : count;
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool wait_for_all(const Step& step, const Others& from) const {
    int k = my_first(from.count);
    KOHORT_ROLLED_ON_DEVICE
    for (; k < from.count; k += width()) {
      const Chunk to = chunk(step.into, from[k]);
      const Slot slot = verbs_.wait(from[k], piece_of(to));
      if (!slot) break;
      // Its lines then travel while other peers are awaited and the fold is set up.
      if (!KOHORT_DEVICE_PASS && Moves::folds && to.bytes > Header::inline_bytes)
        fetch_lines(slot.data, lesser(to.bytes, +fetch_distance));
      moves_.hold(k, slot);
    }
    return Threads::vote(k >= from.count);
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool release_all(const Step& step, const Others& from) const {
    Threads::sync();
    KOHORT_ROLLED_ON_DEVICE
    for (int k = my_first(from.count); k < from.count; k += width())
      if (!verbs_.release(from[k], piece_of(chunk(step.into, from[k])))) return false;
    return true;
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool place(const Step& step, const Others& from) const {
    if (step.with) {
      const Chunk own = chunk(step.with);
      std::byte* const to = chunk(step.into, step.from.group.rank).data;
      if (to != own.data && moves_.has_share(own.bytes)) moves_.copy(to, own.data, own.bytes);
    }
    if constexpr (Threads::is_alone) {
      // Each piece is placed as it comes.
      for (int k = 0; k < from.count; ++k) {
        const int peer = from.against_turn(k);
        const Chunk to = chunk(step.into, peer);
        const Slot slot = verbs_.wait(peer, piece_of(to));
        if (slot) moves_.copy(to.data, slot, to.bytes);
        if (!slot || !verbs_.release(peer, piece_of(to))) return false;
      }
      return true;
    }
    if (!wait_for_all(step, from)) return false;
    KOHORT_ROLLED_ON_DEVICE
    for (int k = 0; k < from.count; ++k)
      if (const Chunk to = chunk(step.into, from[k]); moves_.has_share(to.bytes))
        moves_.copy(to.data, moves_.held(k), to.bytes);
    return release_all(step, from);
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool fold(const Step& step, const Others& from) const {
    if constexpr (requires { Moves::few_bytes; })
      if (Moves::folds && from.count == 1 && step.with && chunk(step.into).bytes <= Moves::few_bytes) {
        // Two operands need no list, which saves a trip through memory where it would be felt most.
        const Chunk to = chunk(step.into);
        const auto mode = Moves::float_mode();
        const Slot slot = verbs_.wait(from[0], piece_of(to));
        if (!slot) return false;
        const std::byte* const own = chunk(step.with).data;
        moves_.fold_few(mode, to.data, to.length, from.below == 0 ? own : slot.data, from.below == 0 ? slot.data : own,
                        nullptr, 2, 0);
        return verbs_.release(from[0], piece_of(to));
      }
    if (!wait_for_all(step, from)) return false;
    const Chunk to = chunk(step.into);
    const bool has_own = static_cast<bool>(step.with);
    std::byte* const own = has_own ? chunk(step.with).data : nullptr;
    const int count = from.count + (has_own ? 1 : 0);
    if (Moves::folds && count > 1) moves_.fold(to.data, to.length, own, count, has_own ? from.below : count);
    else if (count == 1 && own != to.data && moves_.has_share(to.bytes))
      moves_.copy(to.data, has_own ? Slot(own) : moves_.held(0), to.bytes);
    return release_all(step, from);
  }

  [[nodiscard]] KOHORT_PATH_INLINE bool settle([[maybe_unused]] const Others& to) const {
    if constexpr (std::same_as<L, NativeLink>)
      if (verbs_.link.relays()) {
        int k = my_first(to.count);
        while (k < to.count && verbs_.settle(to[k])) k += width();
        return Threads::vote(k >= to.count);
      }
    return true;
  }

  VerbsFor<L> verbs_;
  Moves moves_;
  std::byte* in_;
  std::byte* out_;
  bool failed_ = false;
};

}  // namespace kohort::detail
