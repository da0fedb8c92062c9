#pragma once

// A thread's rounding mode and its flush-to-zero bits. Linking with -ffast-math sets the latter for a whole program.

#include <cstdint>
#include <kohort/platform/compiler.hpp>

namespace kohort::detail {

/// The control register of the calling thread. It counts as standard where we cannot change it.
struct FloatMode {
#if !KOHORT_DEVICE_PASS && defined(__x86_64__)
  static constexpr std::uint32_t unusual = 0xE040;  // MXCSR: flush results, rounding, flush operands
  std::uint32_t bits = 0;

  KOHORT_INLINE static FloatMode current() {
    FloatMode mode;
    asm volatile("stmxcsr %0" : "=m"(mode.bits));
    return mode;
  }
  KOHORT_INLINE void set() const { asm volatile("ldmxcsr %0" : : "m"(bits) : "memory"); }
#elif !KOHORT_DEVICE_PASS && defined(__aarch64__)
  static constexpr std::uint64_t unusual = 0x1C80000;  // FPCR: flush, rounding, flush halves
  std::uint64_t bits = 0;

  KOHORT_INLINE static FloatMode current() {
    FloatMode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode.bits));
    return mode;
  }
  KOHORT_INLINE void set() const { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  static constexpr std::uint32_t unusual = 0;
  std::uint32_t bits = 0;

  KOHORT_INLINE static FloatMode current() { return {}; }
  KOHORT_INLINE void set() const {}
#endif

  /// Reading the register takes a few nanoseconds, which code with no floats need not pay.
  template <bool Wanted>
  KOHORT_INLINE static FloatMode current_if() {
    if constexpr (Wanted) return current();
    else return {};
  }
};

/// While it lives, the thread rounds to nearest and keeps subnormal numbers. It covers the values that are loaded and
/// stored meanwhile, and not those that the compiler may hold in registers.
class StandardFloats {
 public:
  KOHORT_INLINE explicit StandardFloats(FloatMode mode = FloatMode::current()) : mode_(mode) {
    if (differs()) FloatMode{mode_.bits & ~FloatMode::unusual}.set();
  }
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;
  KOHORT_INLINE ~StandardFloats() {
    if (differs()) FloatMode(mode_).set();
  }

 private:
  [[nodiscard]] KOHORT_INLINE bool differs() const {
    return __builtin_expect((mode_.bits & FloatMode::unusual) != 0, 0);
  }

  FloatMode mode_;
};

}  // namespace kohort::detail
