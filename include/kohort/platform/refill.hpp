#pragma once

// Reading a message, and overwriting it with the next to be sent, in one pass. The wait for another core's lines then
// overlaps the wait for this one's input.

#include <cstddef>
#include <cstdint>
#include <kohort/platform/lazy.hpp>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

/// Overwrites a part of a message that has just been read.
template <VectorSet Isa, std::size_t Bytes>
KOHORT_INLINE void refill_lines(std::byte* message, const std::byte* from) {
  KOHORT_UNROLL
  for (std::size_t i = 0; i < Bytes; i += cache_line) __builtin_prefetch(from + i + fetch_distance);
  KOHORT_UNROLL
  for (std::size_t i = 0; i < Bytes; i += Isa::bytes) IntPack<Isa>::load(from + i).store(message + i);
}

inline constexpr std::size_t refill_step = 2 * cache_line;

/// Whole steps. Streaming needs `to` at the start of a line.
template <VectorSet Isa, bool Streaming>
KOHORT_INLINE void copy_and_refill_steps(std::byte* to, std::byte* message, const std::byte* from, std::size_t bytes) {
  fetch_lines(message, lesser(+fetch_distance, bytes));
  KOHORT_KEEP_ROLLED
  for (std::size_t i = 0; i < bytes; i += refill_step) {
    // Lines past the end may be a peer's to write.
    const std::byte* const ahead = message + lesser(i + fetch_distance, bytes - refill_step);
    KOHORT_UNROLL
    for (std::size_t k = 0; k < refill_step; k += cache_line) __builtin_prefetch(ahead + k);
    KOHORT_UNROLL
    for (std::size_t k = 0; k < refill_step; k += Isa::bytes) {
      const auto arrived = IntPack<Isa>::load(message + i + k);
      if constexpr (Streaming) Isa::stream(to + i + k, arrived.native);
      else arrived.store(to + i + k);
    }
    refill_lines<Isa, refill_step>(message + i, from + i);
  }
  if constexpr (Streaming) Isa::end_streaming();
}

/// Copies `message` to `to`, and `from` to `message`. `streaming` is for `to`.
KOHORT_LAZY
void copy_and_refill(std::byte* to, std::byte* message, const std::byte* from, std::size_t bytes, bool streaming) {
  const std::size_t first = lesser<std::size_t>(-reinterpret_cast<std::uintptr_t>(to) % cache_line, bytes);
  const std::size_t whole = (bytes - first) / refill_step * refill_step;
  const auto in_two_passes = [&](std::size_t begin, std::size_t end) {
    copy_bytes(to + begin, message + begin, end - begin);
    copy_bytes(message + begin, from + begin, end - begin);
  };
  in_two_passes(0, first);
  with_best_vectors([=](auto set) KOHORT_INLINED {
    using Isa = decltype(set);
    if constexpr (VectorSet<Isa>) {
      if (streaming) copy_and_refill_steps<Isa, true>(to + first, message + first, from + first, whole);
      else copy_and_refill_steps<Isa, false>(to + first, message + first, from + first, whole);
    }
  });
  in_two_passes(first + whole, bytes);
}

}  // namespace kohort::detail
