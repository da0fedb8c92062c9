#pragma once

// Vector code is chosen at run time, so a build without -march=native is as fast as one with it. The wide
// target leaves out FMA on purpose: both paths must give the same bits.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kohort/platform/compiler.hpp>

#if defined(__x86_64__) && !defined(__CUDACC__) && !defined(KOHORT_NO_SIMD)
#define KOHORT_X86 1
#define KOHORT_WIDE __attribute__((target("avx2,f16c,prfchw")))
#else
#define KOHORT_X86 0
#define KOHORT_WIDE
#endif

namespace kohort::detail {

inline constexpr std::size_t cache_line = 64;

/// Whether functions marked KOHORT_WIDE can run here. Every processor with AVX2 has the other two features.
inline bool has_wide_vectors() {
#if KOHORT_X86
  return __builtin_cpu_supports("avx2") != 0;
#else
  return false;
#endif
}

#if KOHORT_X86

// The compiler's own vector types and built-ins: <immintrin.h> would add a second to every user's compile.
using Bytes32 __attribute__((aligned(1), may_alias)) = long long __attribute__((vector_size(32)));
using AlignedBytes32 __attribute__((may_alias)) = long long __attribute__((vector_size(32)));
using Floats8 __attribute__((aligned(4), may_alias)) = float __attribute__((vector_size(32)));
using Halves8 __attribute__((aligned(2), may_alias)) = short __attribute__((vector_size(16)));
// clang ignores an alignment that follows the type, and not the name.
static_assert(alignof(Bytes32) == 1 && alignof(Floats8) == 4 && alignof(Halves8) == 2);

/// Converts `n` binary16 values, a multiple of 8.
KOHORT_WIDE inline void widen_halves(float* to, const void* from, std::size_t n) {
  for (std::size_t i = 0; i < n / 8; ++i)
    reinterpret_cast<Floats8*>(to)[i] = __builtin_ia32_vcvtph2ps256(static_cast<const Halves8*>(from)[i]);
}
KOHORT_WIDE inline void narrow_to_halves(void* to, const float* from, std::size_t n) {
  for (std::size_t i = 0; i < n / 8; ++i)
    static_cast<Halves8*>(to)[i] = __builtin_ia32_vcvtps2ph256(reinterpret_cast<const Floats8*>(from)[i], 0);
}

KOHORT_WIDE inline void copy_line(std::byte* to, const std::byte* from) {
  const Bytes32 low = reinterpret_cast<const Bytes32*>(from)[0];
  const Bytes32 high = reinterpret_cast<const Bytes32*>(from)[1];
  reinterpret_cast<Bytes32*>(to)[0] = low;
  reinterpret_cast<Bytes32*>(to)[1] = high;
}

KOHORT_WIDE inline void stream_half_line(std::byte* to, const std::byte* from) {
  const AlignedBytes32 value = *reinterpret_cast<const Bytes32*>(from);
#if defined(__clang__)
  __builtin_nontemporal_store(value, reinterpret_cast<AlignedBytes32*>(to));
#else
  __builtin_ia32_movntdq256(reinterpret_cast<AlignedBytes32*>(to), value);
#endif
}

/// Stores `result(k)` for k from `i` on, past the cache. It stops within a line of `end`, and returns where.
template <class T, class Result>
KOHORT_WIDE std::size_t stream_results(T* to, std::size_t i, std::size_t end, const Result& result) {
  constexpr std::size_t each = cache_line / sizeof(T);
  for (; i < end && reinterpret_cast<std::uintptr_t>(to + i) % cache_line != 0; ++i) to[i] = result(i);
  for (; i + each <= end; i += each) {
    alignas(cache_line) T line[each];
    for (std::size_t j = 0; j < each; ++j) line[j] = result(i + j);
    stream_half_line(reinterpret_cast<std::byte*>(to + i), reinterpret_cast<const std::byte*>(line));
    stream_half_line(reinterpret_cast<std::byte*>(to + i) + 32, reinterpret_cast<const std::byte*>(line) + 32);
  }
  __builtin_ia32_sfence();
  return i;
}

/// Copies a line or more. Between two cores' caches this beats the `rep movsb` that memcpy turns to.
KOHORT_WIDE inline void copy_lines(std::byte* to, const std::byte* from, std::size_t bytes, bool streaming) {
  constexpr std::size_t ahead = 16 * cache_line;
  const std::size_t last = bytes - cache_line;
  std::size_t i = -reinterpret_cast<std::uintptr_t>(to) % cache_line;
  if (i != 0) copy_line(to, from);
  if (streaming) {
    for (; i <= last; i += cache_line) {
      stream_half_line(to + i, from + i);
      stream_half_line(to + i + 32, from + i + 32);
    }
    __builtin_ia32_sfence();  // a release store does not order non-temporal stores
    if (i == bytes) return;
  }
  for (; i + ahead < last; i += cache_line) {
    __builtin_prefetch(to + i + ahead, 1);
    __builtin_prefetch(from + i + ahead);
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
  if (bytes >= cache_line && has_wide_vectors()) {
    copy_lines(to, from, bytes, streaming);
    return;
  }
#endif
  if (bytes != 0) memcpy(to, from, bytes);
}

/// Waits until earlier stores are done, so that they can be timed.
inline void drain_stores() {
#if KOHORT_X86
  __builtin_ia32_mfence();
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
