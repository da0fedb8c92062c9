#pragma once

// How a GPU's threads copy and fold a piece that is contiguous. Neighbouring threads take neighbouring quads of 16
// bytes. The loops are out of line and take only values: a kernel holds one copy of each however many steps it has, and
// needs no stack for them.

#include <kohort/core/reducer.hpp>
#include <kohort/engine/device/packets.hpp>
#include <kohort/engine/link.hpp>

namespace kohort::detail {

/// Bandwidth is the bytes in flight over the latency, so each thread loads this many quads before it stores one.
inline constexpr unsigned quads_in_flight = 4;

KOHORT_INLINE unsigned low_bits(const std::byte* address) {
  return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address));
}

/// Up to 16 of the `left` bytes at any address, padded with zeros.
KOHORT_INLINE Quad load_bytes(const std::byte* at, unsigned left) {
  if (low_bits(at) % sizeof(Quad) == 0 && left >= sizeof(Quad)) return *reinterpret_cast<const Quad*>(at);
  Quad quad{};
  if ((low_bits(at) | left) % sizeof(Word) == 0) {
    KOHORT_UNROLL_ON_DEVICE
    for (unsigned w = 0; w < 4; ++w)
      if (w == 0 || 4 * w < left) quad.words[w] = reinterpret_cast<const Word*>(at)[w].bits;
    return quad;
  }
  // Registers cannot be indexed, so bytes are shifted in.
  KOHORT_ROLLED_ON_DEVICE
  for (unsigned i = lesser<unsigned>(left, sizeof(Quad)); i-- > 0;) {
    KOHORT_UNROLL_ON_DEVICE
    for (unsigned w = 3; w > 0; --w) quad.words[w] = quad.words[w] << 8 | quad.words[w - 1] >> 24;
    quad.words[0] = quad.words[0] << 8 | static_cast<std::uint32_t>(at[i]);
  }
  return quad;
}

KOHORT_INLINE void store_bytes(std::byte* at, unsigned left, Quad quad) {
  if (low_bits(at) % sizeof(Quad) == 0 && left >= sizeof(Quad)) {
    *reinterpret_cast<Quad*>(at) = quad;
  } else if ((low_bits(at) | left) % sizeof(Word) == 0) {
    KOHORT_UNROLL_ON_DEVICE
    for (unsigned w = 0; w < 4; ++w)
      if (w == 0 || 4 * w < left) reinterpret_cast<Word*>(at)[w].bits = quad.words[w];
  } else {
    KOHORT_ROLLED_ON_DEVICE
    for (unsigned i = 0; i < lesser<unsigned>(left, sizeof(Quad)); ++i) {
      at[i] = static_cast<std::byte>(quad.words[0]);
      KOHORT_UNROLL_ON_DEVICE
      for (unsigned w = 0; w < 3; ++w) quad.words[w] = quad.words[w] >> 8 | quad.words[w + 1] << 24;
      quad.words[3] >>= 8;
    }
  }
}

/// Whether a thread that is at `offset` has `n` whole quads left.
template <class Threads>
KOHORT_INLINE bool has_quads(unsigned offset, unsigned n, unsigned bytes) {
  return offset + ((n - 1) * Threads::size() + 1) * static_cast<unsigned>(sizeof(Quad)) <= bytes;
}

/// Either side is a slot or any memory.
template <class Threads>
KOHORT_OUTLINE void copy_flat(Slot to, Slot from, unsigned bytes) {
  const unsigned stride = Threads::size() * sizeof(Quad);
  unsigned offset = Threads::rank() * sizeof(Quad);
  if ((to.packet_flag | from.packet_flag | (low_bits(to.data) | low_bits(from.data)) % sizeof(Quad)) == 0) {
    KOHORT_ROLLED_ON_DEVICE
    for (; has_quads<Threads>(offset, quads_in_flight, bytes); offset += quads_in_flight * stride) {
      Quad quads[quads_in_flight];
      KOHORT_UNROLL_ON_DEVICE
      for (unsigned u = 0; u < quads_in_flight; ++u)
        quads[u] = *reinterpret_cast<const Quad*>(from.data + (offset + u * stride));
      KOHORT_UNROLL_ON_DEVICE
      for (unsigned u = 0; u < quads_in_flight; ++u)
        *reinterpret_cast<Quad*>(to.data + (offset + u * stride)) = quads[u];
    }
  }
  KOHORT_ROLLED_ON_DEVICE
  for (; offset < bytes; offset += stride) {
    const Quad quad = from.packet_flag != 0 ? PacketData(from.data, from.packet_flag).load(offset / sizeof(Quad))
                                            : load_bytes(from.data + offset, bytes - offset);
    if (to.packet_flag != 0) PacketData(to.data, to.packet_flag).store(offset / sizeof(Quad), quad);
    else store_bytes(to.data + offset, bytes - offset, quad);
  }
}

/// The operands of a fold: slots from peers in the order of their ranks, and perhaps this rank's own data among them.
struct FlatOperands {
  const Slot* slots;
  const std::byte* own;
  int count;         ///< With `own`.
  int own_position;  ///< `count` if there is none.

  [[nodiscard]] KOHORT_INLINE Slot operator[](int k) const {
    return k == own_position ? Slot(const_cast<std::byte*>(own)) : slots[k > own_position ? k - 1 : k];
  }
};

/// The totals of one quad of numbers.
template <class R>
struct QuadTotals {
  using T = typename R::Element;
  static constexpr unsigned each = sizeof(Quad) / sizeof(T);
  typename R::Accumulator totals[each];

  KOHORT_INLINE void add(const R& reducer, const Quad& quad, bool is_first) {
    T values[each];
    __builtin_memcpy(static_cast<void*>(values), &quad, sizeof quad);
    KOHORT_UNROLL_ON_DEVICE
    for (unsigned j = 0; j < each; ++j)
      totals[j] = is_first ? R::widen(values[j]) : reducer(totals[j], R::widen(values[j]));
  }

  [[nodiscard]] KOHORT_INLINE Quad result(int finish_for_ranks) const {
    T values[each];
    KOHORT_UNROLL_ON_DEVICE
    for (unsigned j = 0; j < each; ++j) R::store(values[j], R::finish(totals[j], finish_for_ranks));
    return bit_cast<Quad>(values);
  }
};

/// The part of a fold in which each thread has many whole quads. Returns the offset at which this thread goes on.
template <class Threads, class R>
KOHORT_INLINE unsigned fold_many_quads(const R& reducer, std::byte* to, const FlatOperands& operands, unsigned bytes,
                                       int finish_for_ranks) {
  // The totals of a quad of bytes take 16 registers.
  constexpr unsigned many = sizeof(typename R::Element) == 1 ? quads_in_flight / 2 : quads_in_flight;
  const unsigned stride = Threads::size() * sizeof(Quad);
  unsigned offset = Threads::rank() * sizeof(Quad);
  if (!has_quads<Threads>(offset, many, bytes) || (low_bits(to) | low_bits(operands.own)) % sizeof(Quad) != 0)
    return offset;
  KOHORT_ROLLED_ON_DEVICE
  for (int k = 0; k < operands.count; ++k)
    if (operands[k].packet_flag != 0) return offset;
  KOHORT_ROLLED_ON_DEVICE
  for (; has_quads<Threads>(offset, many, bytes); offset += many * stride) {
    QuadTotals<R> totals[many];
    KOHORT_ROLLED_ON_DEVICE
    for (int k = 0; k < operands.count; ++k) {
      const std::byte* const from = operands[k].data;
      Quad quads[many];
      KOHORT_UNROLL_ON_DEVICE
      for (unsigned u = 0; u < many; ++u) quads[u] = *reinterpret_cast<const Quad*>(from + (offset + u * stride));
      KOHORT_UNROLL_ON_DEVICE
      for (unsigned u = 0; u < many; ++u) totals[u].add(reducer, quads[u], k == 0);
    }
    KOHORT_UNROLL_ON_DEVICE
    for (unsigned u = 0; u < many; ++u)
      *reinterpret_cast<Quad*>(to + (offset + u * stride)) = totals[u].result(finish_for_ranks);
  }
  return offset;
}

template <class T>
KOHORT_INLINE T load_element(const Slot& slot, unsigned index) {
  if (slot.packet_flag == 0) return reinterpret_cast<const T*>(slot.data)[index];
  constexpr unsigned grain = sizeof(T) % sizeof(Word) == 0 ? sizeof(Word) : 1;
  alignas(T) std::byte bytes[sizeof(T)];
  for (unsigned done = 0; done < sizeof(T); done += grain) {
    const unsigned at = index * sizeof(T) + done;
    const std::uint32_t part = PacketData(slot.data, slot.packet_flag).load_word(at / 4) >> at % 4 * 8;
    __builtin_memcpy(bytes + done, &part, grain);
  }
  return *reinterpret_cast<const T*>(bytes);
}

/// `to` may be an operand. With no operands the result is the identity.
template <class Threads, class R>
KOHORT_OUTLINE void fold_flat(R reducer, std::byte* to, FlatOperands operands, unsigned bytes, int finish_for_ranks) {
  using T = typename R::Element;
  auto* const elements = reinterpret_cast<T*>(to);
  if (operands.count == 0) {
    KOHORT_ROLLED_ON_DEVICE
    for (unsigned i = Threads::rank(); i < bytes / sizeof(T); i += Threads::size()) reducer.store_identity(elements[i]);
    return;
  }
  constexpr bool in_quads = R::vectorises && sizeof(Quad) % sizeof(T) == 0;
  unsigned offset = Threads::rank() * sizeof(Quad);
  if constexpr (in_quads) offset = fold_many_quads<Threads>(reducer, to, operands, bytes, finish_for_ranks);
  // A user's function is never given the zeros that pad a quad.
  if constexpr (in_quads && R::kind != ReductionKind::user) {
    KOHORT_ROLLED_ON_DEVICE
    for (; offset < bytes; offset += Threads::size() * sizeof(Quad)) {
      QuadTotals<R> totals;
      KOHORT_ROLLED_ON_DEVICE
      for (int k = 0; k < operands.count; ++k) {
        const Slot from = operands[k];
        totals.add(reducer,
                   from.packet_flag != 0 ? PacketData(from.data, from.packet_flag).load(offset / sizeof(Quad))
                                         : load_bytes(from.data + offset, bytes - offset),
                   k == 0);
      }
      store_bytes(to + offset, bytes - offset, totals.result(finish_for_ranks));
    }
  } else {
    constexpr unsigned each = in_quads ? sizeof(Quad) / sizeof(T) : 1;
    KOHORT_ROLLED_ON_DEVICE
    for (unsigned i = in_quads ? offset / sizeof(T) : Threads::rank(); i < bytes / sizeof(T);
         i += (i + 1) % each != 0 ? 1 : (Threads::size() - 1) * each + 1) {
      auto total = R::widen(load_element<T>(operands[0], i));
      KOHORT_ROLLED_ON_DEVICE
      for (int k = 1; k < operands.count; ++k) total = reducer(total, R::widen(load_element<T>(operands[k], i)));
      R::store(elements[i], R::finish(total, finish_for_ranks));
    }
  }
}

}  // namespace kohort::detail
