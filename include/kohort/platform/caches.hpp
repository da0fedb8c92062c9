#pragma once

// What the engine assumes of the host's caches. It changes only how quickly data moves.

#include <cstddef>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

/// From this size on, an input and its output no longer fit a core's own cache.
inline constexpr std::size_t core_cache_bytes = std::size_t{512} << 10;

/// From this size on, an output would only push other data out of the shared cache.
inline constexpr std::size_t streaming_bytes = std::size_t{16} << 20;

/// Whether an output is written with non-temporal stores. One core of an Intel server keeps few of those in flight,
/// and copies more slowly with them.
KOKKOS_INLINE_FUNCTION bool is_past_the_cache([[maybe_unused]] std::size_t bytes) {
#if KOHORT_X86
  return bytes >= streaming_bytes && __builtin_cpu_is("intel") == 0;
#else
  return false;
#endif
}

/// Whether a core that reads a line which another has written takes it over, and can then write it at no cost.
inline bool reads_take_lines() {
#if KOHORT_X86
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

}  // namespace kohort::detail
