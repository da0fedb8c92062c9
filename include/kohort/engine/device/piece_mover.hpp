#pragma once

#include <kohort/engine/device/flat_moves.hpp>
#include <kohort/engine/device/strided_moves.hpp>
#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/step_shape.hpp>

namespace kohort::detail {

/// A call's input or output, as the inline executor sees it in a kernel.
struct KernelBuffer {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  const Memory* strided = nullptr;  ///< Null if it is flat. All threads can read it.
};

/// A GPU's copies and folds of flat pieces.
template <class Threads, class R>
struct DeviceMoves {
  static constexpr std::size_t unit_bytes = sizeof(typename R::Element);
  static constexpr bool folds = R::kind != ReductionKind::none;

  const Endpoint& endpoint;
  const R& reducer;

  KOHORT_INLINE void hold(int index, const Slot& slot) const { arrived()[index] = slot; }
  [[nodiscard]] KOHORT_INLINE Slot held(int index) const { return arrived()[index]; }

  /// Whether this thread has any part in a copy.
  KOHORT_INLINE static bool has_share(std::size_t bytes) {
    return Threads::rank() * unsigned{sizeof(Quad)} < static_cast<unsigned>(bytes);
  }
  KOHORT_INLINE static void copy(Slot to, Slot from, std::size_t bytes) {
    copy_flat<Threads>(to, from, static_cast<unsigned>(bytes));
  }

  template <Link L>
  KOHORT_INLINE static void fill(const L& /*link*/, int /*peer*/, const Piece& piece, Slot slot, std::byte* from) {
    copy(slot, from, piece.bytes);
  }

  /// The `count` operands are those that are held, with `own` among them.
  KOHORT_INLINE void fold([[maybe_unused]] std::byte* to, [[maybe_unused]] std::size_t length,
                          [[maybe_unused]] const std::byte* own, [[maybe_unused]] int count,
                          [[maybe_unused]] int own_position, [[maybe_unused]] int finish_for_ranks = 0) const {
    if constexpr (folds)
      if (Threads::rank() < static_cast<int>(length))
        fold_flat<Threads>(reducer, to, {arrived(), own, count, own_position},
                           static_cast<unsigned>(length * unit_bytes), finish_for_ranks);
  }

 private:
  [[nodiscard]] KOHORT_INLINE Slot* arrived() const { return endpoint.slots + endpoint.size; }
};

/// The inline executor's mover in a GPU's kernel. A piece that is not contiguous passes through the endpoint's
/// temporary slot, and where the compiler sees that none is, that code is gone.
template <class Threads, class R>
class PieceMover {
 public:
  struct Buffers {
    static constexpr std::size_t unit_bytes = sizeof(typename R::Element);

    KernelBuffer in;
    KernelBuffer out;
    KernelBuffer scratch;

    /// Field by field, because a choice between two references would keep both in memory.
    [[nodiscard]] KOHORT_INLINE KernelBuffer operator[](Store which) const {
      const auto pick = [which](auto a, auto b, auto c) {
        return which == Store::in ? a : which == Store::scratch ? c : b;
      };
      return {pick(in.data, out.data, scratch.data), pick(in.bytes, out.bytes, scratch.bytes),
              pick(in.strided, out.strided, scratch.strided)};
    }
    [[nodiscard]] KOHORT_INLINE std::size_t size(Store which) const { return (*this)[which].bytes / unit_bytes; }
  };

  KOHORT_INLINE PieceMover(const Buffers& call, const R& reducer, const Endpoint& endpoint)
      : buffers(call), moves_{endpoint, reducer} {}

  Buffers buffers;

  KOHORT_INLINE void hold(int index, const Slot& slot) const { moves_.hold(index, slot); }

  KOHORT_INLINE void pack(const Payload& message, Extent piece, const Slot& slot) const {
    const bool flat = is_flat(message, piece);
    if (!flat) move_scattered(message, piece, true);
    if (moves_.has_share(bytes_in(piece)))
      copy_flat<Threads>(slot, flat ? address(message, piece) : temporary(), bytes_in(piece));
    if (!flat) Threads::sync();
  }

  KOHORT_INLINE void combine(const Payload& into, const Payload& with, Extent piece, const Sources& sources) const {
    const bool has_own = with.store() != Store::none;
    const bool own_is_flat = !has_own || is_flat(with, piece);
    const bool flat = is_flat(into, piece);
    if (!own_is_flat) move_scattered(with, piece, true);
    std::byte* const own = !has_own ? nullptr : own_is_flat ? address(with, piece) : temporary();
    std::byte* const to = flat ? address(into, piece) : temporary();
    const int count = sources.count + (has_own ? 1 : 0);
    if (R::kind == ReductionKind::none || (count == 1 && sources.finish_for_ranks == 0)) {
      if (moves_.has_share(bytes_in(piece)) && count > 0 && !(has_own && own == to))
        copy_flat<Threads>(to, has_own ? Slot(own) : moves_.held(sources.first), bytes_in(piece));
    } else {
      moves_.fold(to, piece.length, own, count, has_own ? sources.own_position : count, sources.finish_for_ranks);
    }
    if (!flat) move_scattered(into, piece, false);
    else if (!own_is_flat) Threads::sync();
  }

 private:
  static constexpr std::size_t unit = Buffers::unit_bytes;

  [[nodiscard]] KOHORT_INLINE std::byte* temporary() const { return moves_.endpoint.temporary; }
  KOHORT_INLINE static unsigned bytes_in(Extent piece) { return static_cast<unsigned>(piece.length * unit); }

  [[nodiscard]] KOHORT_INLINE bool is_flat(const Payload& message, Extent piece) const {
    return buffers[message.store()].strided == nullptr &&
           (message.count() <= 1 || message.stretch_at(piece.begin).length >= piece.length);
  }
  [[nodiscard]] KOHORT_INLINE std::byte* address(const Payload& message, Extent piece) const {
    return buffers[message.store()].data + message.stretch_at(piece.begin).begin * unit;
  }

  /// Between a piece's places in its buffer and the temporary slot. It ends with a team barrier.
  KOHORT_INLINE void move_scattered(const Payload& message, Extent piece, bool packs) const {
    const KernelBuffer buffer = buffers[message.store()];
    if (!packs) Threads::sync();
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t done = 0; done < piece.length;) {
      Extent stretch = message.stretch_at(piece.begin + done);
      stretch.length = lesser(stretch.length, piece.length - done);
      std::byte* const packed = temporary() + done * unit;
      std::byte* const place = buffer.data + stretch.begin * unit;
      if (buffer.strided != nullptr)
        move_strided(*buffer.strided, stretch.begin * unit, bytes_in(stretch), packed, packs, Threads::rank(),
                     Threads::size());
      else copy_flat<Threads>(packs ? packed : place, packs ? place : packed, bytes_in(stretch));
      if (message.count() == 1) break;
      done += stretch.length;
    }
    Threads::sync();
  }

  DeviceMoves<Threads, R> moves_;
};

}  // namespace kohort::detail
