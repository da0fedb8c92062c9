#pragma once

// The inline executor's movers on the host.

#include <kohort/engine/mover.hpp>
#include <kohort/engine/step_shape.hpp>

namespace kohort::detail {

/// One thread's copies of flat pieces.
struct HostCopies {
  const Endpoint& endpoint;

  KOHORT_PATH_INLINE void hold(int index, const Slot& slot) const { endpoint.sources[index] = slot.data; }
  [[nodiscard]] KOHORT_PATH_INLINE Slot held(int index) const {
    return const_cast<std::byte*>(endpoint.sources[index]);
  }

  KOHORT_PATH_INLINE static bool has_share(std::size_t /*bytes*/) { return true; }
  KOHORT_PATH_INLINE static void copy(Slot to, Slot from, std::size_t bytes) {
    copy_few_bytes(to.data, from.data, bytes);
  }

  template <Link L>
  KOHORT_PATH_INLINE static void fill([[maybe_unused]] const L& link, [[maybe_unused]] int peer, const Piece& piece,
                                      Slot slot, const std::byte* from) {
    if constexpr (requires { link.fill(peer, piece, slot.data, from); }) link.fill(peer, piece, slot.data, from);
    else copy_few_bytes(slot.data, from, piece.bytes);
  }
};

/// With folds through a pointer.
struct ErasedMoves : HostCopies {
  static constexpr bool folds = true;

  std::size_t unit_bytes;
  const void* reducer;
  FoldFunction function;

  /// The operands are two or more: those that are held, with `own` among them.
  KOHORT_PATH_INLINE void fold(std::byte* to, std::size_t length, const std::byte* own, int count,
                               int own_position) const {
    if (function != nullptr)
      function(reducer, to, {endpoint.sources, count - (own != nullptr ? 1 : 0), 0, own, own_position}, 0, length);
  }
};

/// With typed folds, so that a call on a few values folds them where it stands.
template <class R>
struct HostMoves : HostCopies {
  using T = typename R::Element;
  static constexpr std::size_t unit_bytes = sizeof(T);
  static constexpr bool folds = R::kind != ReductionKind::none;

  static constexpr std::size_t few_bytes = Header::inline_bytes;

  const R& reducer;

  KOHORT_PATH_INLINE HostMoves(const Endpoint& on, const R& typed) : HostCopies{on}, reducer(typed) {}

  KOHORT_ANY_CALLEE
  KOHORT_PATH_INLINE void fold([[maybe_unused]] std::byte* to, [[maybe_unused]] std::size_t length,
                               [[maybe_unused]] const std::byte* own, [[maybe_unused]] int count,
                               [[maybe_unused]] int own_position) const {
    if constexpr (folds) {
      const std::byte* const* const messages = endpoint.sources;
      if (length * sizeof(T) > few_bytes) {
        const R copy = reducer;  // so that a call on a few values keeps nothing in memory
        return fold_range<R>(&copy, to, {messages, count - (own != nullptr ? 1 : 0), 0, own, own_position}, 0, length);
      }
      fold_few(float_mode(), to, length, operand(0, own, own_position), operand(1, own, own_position), own, count,
               own_position);
    }
  }

  /// Reading it takes a few nanoseconds, which a caller can spend before it waits.
  KOHORT_PATH_INLINE static FloatMode float_mode() { return FloatMode::current_if<R::rounds>(); }

  /// For at most `few_bytes`, given the first two operands.
  KOHORT_ANY_CALLEE
  KOHORT_PATH_INLINE void fold_few([[maybe_unused]] FloatMode mode, [[maybe_unused]] std::byte* to,
                                   [[maybe_unused]] std::size_t length, [[maybe_unused]] const std::byte* first,
                                   [[maybe_unused]] const std::byte* next, [[maybe_unused]] const std::byte* own,
                                   [[maybe_unused]] int count, [[maybe_unused]] int own_position) const {
    if constexpr (folds) {
      const StandardFloats standard(mode);
      KOHORT_KEEP_ROLLED
      for (std::size_t i = 0; i != length; ++i) {
        auto total = reducer(element(first, i), element(next, i));
        for (int k = 2; k < count; ++k) total = reducer(total, element(operand(k, own, own_position), i));
        R::store(reinterpret_cast<T*>(to)[i], total);
      }
    }
  }

 private:
  KOHORT_PATH_INLINE static auto element(const std::byte* data, std::size_t i) {
    return R::widen(reinterpret_cast<const T*>(data)[i]);
  }
  [[nodiscard]] KOHORT_PATH_INLINE const std::byte* operand(int k, const std::byte* own, int own_position) const {
    return k == own_position ? own : endpoint.sources[k > own_position ? k - 1 : k];
  }
};

/// For any step of any thread group. It has no types, so one copy serves all calls.
class ErasedMover {
 public:
  KOKKOS_FUNCTION ErasedMover(ThreadGroup& threads, const ErasedHooks& hooks, const Endpoint& endpoint)
      : buffers(hooks),
        mover_{threads, hooks, endpoint.temporary},
        arrived_(endpoint.sources),
        streams_(streams_output(hooks, endpoint.locals->registered)) {}

  const ErasedHooks& buffers;

  KOHORT_PATH_INLINE void hold(int index, const Slot& slot) const { arrived_[index] = slot.data; }

  [[nodiscard]] KOHORT_PATH_INLINE auto packing(const Payload& message, Extent piece, const Slot& slot) const {
    return [this, message, piece, to = slot.data](bool streaming) { mover_.pack(message, piece, to, streaming); };
  }

  KOHORT_PATH_INLINE void combine(const Payload& into, const Payload& with, Extent piece,
                                  const Sources& sources) const {
    mover_.combine(into, with, piece, operands_of(sources), streams_ && into.store() == Store::out);
  }

  /// The same for one peer's piece, whose buffer this rank may overwrite. Where that is quicker, it leaves `next_piece`
  /// of `next` there, and returns true. Both pieces have one length.
  bool combine_and_refill(const Payload& into, const Payload& with, Extent piece, const Sources& sources,
                          const Payload& next, Extent next_piece) const {
    const bool has_own = with.store() != Store::none;
    std::byte* const to = flat_piece(into, piece);
    const std::byte* const own = has_own ? flat_piece(with, piece) : nullptr;
    Refill refill{flat_piece(next, next_piece)};
    if (to == nullptr || refill.from == nullptr || (has_own ? own == nullptr : sources.finish_for_ranks != 0))
      return combine(into, with, piece, sources), false;
    if (!has_own) {
      copy_and_refill(to, const_cast<std::byte*>(arrived_[sources.first]), refill.from,
                      piece.length * buffers.unit_bytes, streams_ && into.store() == Store::out);
      return true;
    }
    Operands operands = operands_of(sources);
    operands.own = own;
    operands.refill = &refill;
    buffers.fold(mover_.threads, to, operands, piece.length);
    return refill.done;
  }

 private:
  [[nodiscard]] KOHORT_PATH_INLINE Operands operands_of(const Sources& sources) const {
    return {.messages = arrived_ + sources.first,
            .message_count = sources.count,
            .own_position = sources.own_position,
            .finish_for_ranks = sources.finish_for_ranks,
            .streaming = is_past_the_cache(sources.length * buffers.unit_bytes)};
  }

  /// Null unless the piece is one stretch of memory.
  [[nodiscard]] std::byte* flat_piece(const Payload& message, Extent piece) const {
    const Extent stretch = Walk(message, piece.begin).stretch();
    return stretch.length >= piece.length ? buffers.address(message.store(), stretch.begin) : nullptr;
  }

  Mover<ErasedHooks> mover_;
  const std::byte** arrived_;
  bool streams_;
};

}  // namespace kohort::detail
