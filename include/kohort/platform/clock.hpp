#pragma once

#include <sched.h>

#include <cstdint>
#include <ctime>
#include <kohort/platform/atomic.hpp>

namespace kohort::detail {

using Nanoseconds = std::uint64_t;
inline constexpr Nanoseconds microsecond = 1000;
inline constexpr Nanoseconds millisecond = 1000 * microsecond;
inline constexpr Nanoseconds second = 1000 * millisecond;

/// Monotonic, and common to the processes of a host.
KOKKOS_INLINE_FUNCTION Nanoseconds now() { return Here::now(); }

/// One turn of a spin loop.
KOHORT_INLINE void relax() {
#if KOHORT_DEVICE_PASS
#elif defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Gives the core away. After a long wait it sleeps, for at most a hundredth of the time already waited.
KOKKOS_INLINE_FUNCTION void stand_aside(Nanoseconds waited) {
  Here::pause(lesser(waited / 100, Nanoseconds{millisecond}));
}

}  // namespace kohort::detail
