#pragma once

#include <sched.h>

#include <cstdint>
#include <ctime>
#include <kohort/platform/compiler.hpp>

namespace kohort::detail {

using Nanoseconds = std::uint64_t;
inline constexpr Nanoseconds microsecond = 1000;
inline constexpr Nanoseconds millisecond = 1000 * microsecond;
inline constexpr Nanoseconds second = 1000 * millisecond;

/// Monotonic, and common to the processes of a host.
KOKKOS_INLINE_FUNCTION Nanoseconds now() {
#if defined(__CUDA_ARCH__)
  Nanoseconds time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#else
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<Nanoseconds>(time.tv_sec) * second + static_cast<Nanoseconds>(time.tv_nsec);
#endif
}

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
  const Nanoseconds nap = lesser(waited / 100, Nanoseconds{millisecond});
#if defined(__CUDA_ARCH__)
  __nanosleep(static_cast<unsigned>(nap));
#else
  if (waited < 20 * millisecond) {
    sched_yield();
  } else {
    const timespec time{0, static_cast<long>(nap)};
    nanosleep(&time, nullptr);
  }
#endif
}

}  // namespace kohort::detail
