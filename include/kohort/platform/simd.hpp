#pragma once

// Copies and prefetches of whole cache lines.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kohort/platform/vector/dispatch.hpp>

namespace kohort::detail {

inline constexpr std::size_t cache_line = 64;
/// How far ahead of its loads a loop asks for lines.
inline constexpr std::size_t fetch_distance = 16 * cache_line;

#if KOHORT_X86

/// Streaming needs `to` at the start of a line.
template <bool Streaming = false>
KOHORT_AVX2 inline void copy_line(std::byte* to, const std::byte* from) {
  const auto low = IntPack<isa::Avx2>::load(from);
  const auto high = IntPack<isa::Avx2>::load(from + isa::Avx2::bytes);
  if constexpr (Streaming) {
    isa::Avx2::stream(to, low.native);
    isa::Avx2::stream(to + isa::Avx2::bytes, high.native);
  } else {
    low.store(to);
    high.store(to + isa::Avx2::bytes);
  }
}

/// Copies a line or more. Between two cores' caches this beats the `rep movsb` that memcpy turns to.
KOHORT_AVX2 inline void copy_lines(std::byte* to, const std::byte* from, std::size_t bytes, bool streaming) {
  const std::size_t last = bytes - cache_line;
  std::size_t i = -reinterpret_cast<std::uintptr_t>(to) % cache_line;
  if (i != 0) copy_line(to, from);
  if (streaming) {
    for (; i <= last; i += cache_line) copy_line<true>(to + i, from + i);
    isa::Avx2::end_streaming();
    if (i == bytes) return;
  }
  for (; i + fetch_distance < last; i += cache_line) {
    __builtin_prefetch(to + i + fetch_distance, 1);
    __builtin_prefetch(from + i + fetch_distance);
    copy_line(to + i, from + i);
  }
  for (; i < last; i += cache_line) copy_line(to + i, from + i);
  copy_line(to + last, from + last);
}

#endif

/// Copies between disjoint ranges. `streaming` bypasses the cache, for an output too large to stay there.
KOKKOS_INLINE_FUNCTION void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes,
                                       [[maybe_unused]] bool streaming = false) {
#if KOHORT_X86
  if (bytes >= cache_line && vector_level >= VectorLevel::avx2) {
    copy_lines(to, from, bytes, streaming);
    return;
  }
#endif
  if (bytes != 0) memcpy(to, from, bytes);
}

/// Repeats the first `period` bytes at `to` until there are `bytes`. A copy's source stays in the first-level cache.
inline void repeat_bytes(std::byte* to, std::size_t period, std::size_t bytes, bool streaming) {
  constexpr std::size_t enough = 4096;
  for (std::size_t done = period; done < bytes;) {
    const std::size_t n = lesser(period, bytes - done);
    copy_bytes(to + done, to, n, streaming && period >= enough);
    done += n;
    if (period < enough) period = done;
  }
}

/// Waits until earlier stores are done, so that they can be timed.
inline void drain_stores() {
#if KOHORT_X86
  asm volatile("mfence" ::: "memory");
#endif
}

/// Starts to take a line over from the core that has it.
KOHORT_INLINE void claim_line([[maybe_unused]] const void* address) {
#if KOHORT_X86
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#elif !KOHORT_DEVICE_PASS
  __builtin_prefetch(address, 1);
#endif
}

KOHORT_INLINE void claim_lines(const std::byte* data, std::size_t bytes) {
  KOHORT_KEEP_ROLLED
  for (std::size_t i = 0; i < bytes; i += cache_line) claim_line(data + i);
}

KOHORT_INLINE void fetch_lines([[maybe_unused]] const std::byte* data, [[maybe_unused]] std::size_t bytes) {
#if !KOHORT_DEVICE_PASS
  for (std::size_t i = 0; i < bytes; i += cache_line) __builtin_prefetch(data + i);
#endif
}

template <std::size_t Width>
KOHORT_INLINE void copy_both_ends(std::byte* to, const std::byte* from, std::size_t bytes) {
  __builtin_memcpy(to, from, Width);
  __builtin_memcpy(to + bytes - Width, from + bytes - Width, Width);
}

/// copy_bytes that makes no call for the sizes of a few scalars.
KOHORT_INLINE void copy_few_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes >= 8 && bytes <= 16) copy_both_ends<8>(to, from, bytes);
  else if (bytes >= 4 && bytes < 8) copy_both_ends<4>(to, from, bytes);
  else if (bytes > 16 && bytes <= 32) copy_both_ends<16>(to, from, bytes);
  else if (bytes != 0) copy_bytes(to, from, bytes);
}

}  // namespace kohort::detail
