#pragma once

#include <Kokkos_Macros.hpp>
#include <kohort/platform/lazy.hpp>

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define KOHORT_DEVICE_PASS 1
#else
#define KOHORT_DEVICE_PASS 0
#endif

// Precedes a host-and-device template that some instantiations use on the host alone, with host-only callees.
#if defined(__NVCC__)
#define KOHORT_ANY_CALLEE _Pragma("nv_exec_check_disable")
#else
#define KOHORT_ANY_CALLEE
#endif

// Precedes a loop that is eight vectors long. g++ then keeps its array in registers, as clang does unasked.
#if defined(__NVCC__) || defined(__clang__)
#define KOHORT_UNROLLED_LOOP
#else
#define KOHORT_UNROLLED_LOOP _Pragma("GCC unroll 8")
#endif

// Precedes a loop whose iterations are independent, though its arrays may be the same array.
#if defined(__NVCC__)
#define KOHORT_VECTOR_LOOP
#elif defined(__clang__)
#define KOHORT_VECTOR_LOOP _Pragma("clang loop vectorize(assume_safety)")
#else
#define KOHORT_VECTOR_LOOP _Pragma("GCC ivdep")
#endif

#define KOHORT_INLINE KOKKOS_FUNCTION inline __attribute__((always_inline))
#define KOHORT_OUTLINE KOKKOS_FUNCTION inline __attribute__((noinline))
// A function into which the host's compiler inlines whatever it may.
#if defined(__NVCC__)
#define KOHORT_FLATTENED KOKKOS_FUNCTION
#else
#define KOHORT_FLATTENED KOKKOS_FUNCTION __attribute__((flatten))
#endif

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
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

}  // namespace kohort::detail
