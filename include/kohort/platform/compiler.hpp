#pragma once

#include <Kokkos_Macros.hpp>
#include <cstddef>
#include <kohort/platform/lazy.hpp>
#include <type_traits>

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define KOHORT_DEVICE_PASS 1
#else
#define KOHORT_DEVICE_PASS 0
#endif

// Whether the host's compiler may rewrite arithmetic; see strict_math.hpp. clang tells only of -ffast-math and
// -ffinite-math-only, so a build with its other such flags defines this as 1.
#if KOHORT_DEVICE_PASS
#undef KOHORT_FAST_MATH
#define KOHORT_FAST_MATH 0
#elif !defined(KOHORT_FAST_MATH)
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__)
#define KOHORT_FAST_MATH 1
#else
#define KOHORT_FAST_MATH 0
#endif
#endif

// An operand of inline assembly that is read and written: a float, or a vector of 16 bytes.
#if defined(__x86_64__)
#define KOHORT_IN_FLOAT_REGISTER(x) "+x"(x)
#elif defined(__aarch64__)
#define KOHORT_IN_FLOAT_REGISTER(x) "+w"(x)
#else
#define KOHORT_IN_FLOAT_REGISTER(x) "+m"(x)
#endif

// Precedes a host-and-device template that some instantiations use on the host alone, with host-only callees.
#if defined(__NVCC__)
#define KOHORT_ANY_CALLEE _Pragma("nv_exec_check_disable")
#else
#define KOHORT_ANY_CALLEE
#endif

// These precede loops, so that their shape does not depend on the level of optimisation. KOHORT_UNROLL is for a fixed
// count of at most 16, and lets an array stay in registers.
#if KOHORT_DEVICE_PASS
#define KOHORT_UNROLL _Pragma("unroll")
#define KOHORT_KEEP_ROLLED
#elif defined(__NVCC__)  // which does not know g++'s pragmas, but passes them on
#define KOHORT_GCC_PRAGMA(text) _Pragma("nv_diag_suppress 1675") _Pragma(text)
#define KOHORT_UNROLL KOHORT_GCC_PRAGMA("GCC unroll 16")
#define KOHORT_KEEP_ROLLED KOHORT_GCC_PRAGMA("GCC unroll 1")
#else
#define KOHORT_UNROLL _Pragma("GCC unroll 16")
#define KOHORT_KEEP_ROLLED _Pragma("GCC unroll 1")
#endif

// Precedes a loop of a fixed length over a user's function, which only the compiler can vectorise. Its iterations are
// independent, though its arrays may be the same array. g++ at -O3 would unroll it first, and then leave it scalar.
#if defined(__NVCC__)
#define KOHORT_VECTOR_LOOP KOHORT_KEEP_ROLLED
#elif defined(__clang__)
#define KOHORT_VECTOR_LOOP _Pragma("clang loop vectorize(assume_safety) interleave_count(4)")
#else
#define KOHORT_VECTOR_LOOP _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

// Follows the parameters of a lambda that works on vectors. Left out of line, it would lose its caller's target.
#define KOHORT_INLINED __attribute__((always_inline))
#define KOHORT_INLINE KOKKOS_FUNCTION inline __attribute__((always_inline))
#define KOHORT_OUTLINE KOKKOS_FUNCTION inline __attribute__((noinline))
// For what a prompt call never reaches.
#if KOHORT_DEVICE_PASS
#define KOHORT_COLD KOHORT_OUTLINE
#else
#define KOHORT_COLD KOHORT_OUTLINE __attribute__((cold))
#endif
// For what the inline executor must see through in a kernel. On the host it is out of line, and quick to compile.
#if KOHORT_DEVICE_PASS
#define KOHORT_INLINE_ON_DEVICE KOHORT_INLINE
#define KOHORT_UNROLL_ON_DEVICE KOHORT_UNROLL
#define KOHORT_ROLLED_ON_DEVICE _Pragma("unroll 1")
#else
#define KOHORT_INLINE_ON_DEVICE KOHORT_OUTLINE
#define KOHORT_UNROLL_ON_DEVICE
#define KOHORT_ROLLED_ON_DEVICE
#endif
// For the layers of a call's path, which an optimised build folds into one function. Unoptimised, that function would
// only be huge and slow to compile.
#if defined(__OPTIMIZE__) || KOHORT_DEVICE_PASS
#define KOHORT_HOST_INLINE inline __attribute__((always_inline))
#else
#define KOHORT_HOST_INLINE inline
#endif
#define KOHORT_PATH_INLINE KOKKOS_FUNCTION KOHORT_HOST_INLINE

namespace kohort::detail {

// The standard library's versions are not device functions.
template <class T>
KOHORT_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
KOHORT_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
KOHORT_INLINE constexpr T divide_up(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
KOHORT_INLINE constexpr T round_up(T a, T multiple) {
  return divide_up(a, multiple) * multiple;
}

KOHORT_ANY_CALLEE
template <class To, class From>
  requires(sizeof(To) == sizeof(From))
KOHORT_INLINE To bit_cast(const From& from) {
  To to;
#if KOHORT_FAST_MATH
  // The compiler takes it that no float is NaN or infinite, and must not see the bits of one that is.
  if constexpr (std::is_integral_v<From> && std::is_floating_point_v<To>) {
    From hidden = from;
    asm("" : "+r"(hidden));
    __builtin_memcpy(&to, &hidden, sizeof to);
    return to;
  }
#endif
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
#if KOHORT_FAST_MATH
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) asm("" : "+r"(to));
#endif
  return to;
}

/// Makes the host's compiler store an array, and load what is later read from it.
template <class T, std::size_t N>
KOHORT_INLINE void keep_in_memory([[maybe_unused]] T (&array)[N]) {
#if !KOHORT_DEVICE_PASS
  asm("" : "+m"(array));
#endif
}

}  // namespace kohort::detail
