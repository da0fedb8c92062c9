#pragma once

// The instruction set is chosen at run time, so a build without -march=native is as fast as one with it.

#include <kohort/platform/vector/pack.hpp>
#include <kohort/platform/vector/x86.hpp>

namespace kohort::detail {

/// What a processor offers. Each level includes the ones before it.
enum class VectorLevel : std::uint8_t {
  portable,
  avx2,
  throttled_avx512,  ///< Processors from before VBMI2 lower their clocks for it.
  avx512,
};

inline VectorLevel detect_vector_level() {
#if KOHORT_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return VectorLevel::portable;
  if (!__builtin_cpu_supports("avx512bw")) return VectorLevel::avx2;  // with which come DQ and VL
  return __builtin_cpu_supports("avx512vbmi2") ? VectorLevel::avx512 : VectorLevel::throttled_avx512;
#else
  return VectorLevel::portable;
#endif
}

/// Before its initialiser has run it is `portable`, which is safe. Tests set it to reach every path.
inline VectorLevel vector_level = detect_vector_level();

/// What limits a loop, and so how wide its vectors are worth making.
enum class BoundBy : std::uint8_t {
  memory,       ///< AVX2 at most. AVX-512 would only add to the compile time.
  conversions,  ///< AVX-512, unless it lowers the clock.
  products,     ///< AVX-512, which gains more than a lower clock loses.
};

#if KOHORT_X86
// All that `body` calls must be inlined into these, or it would be compiled for the default target.

template <class Body>
KOHORT_AVX2 __attribute__((flatten)) void run_on_avx2(const Body& body) {
  body(isa::Avx2{});
}

template <class Body>
KOHORT_AVX512 __attribute__((flatten)) void run_on_avx512(const Body& body) {
  body(isa::Avx512{});
}
#endif

template <class Body>
__attribute__((noinline, flatten)) void run_on_portable(const Body& body) {
  body(isa::Portable{});
}

/// Calls `body`, a lambda marked KOHORT_INLINED, with the best instruction set.
KOHORT_ANY_CALLEE
template <BoundBy Bound = BoundBy::memory, class Body>
KOHORT_INLINE void with_best_vectors(const Body& body) {
#if KOHORT_DEVICE_PASS
  body(isa::Scalar{});
#else
#if KOHORT_X86
  if constexpr (Bound != BoundBy::memory)
    if (vector_level >= (Bound == BoundBy::products ? VectorLevel::throttled_avx512 : VectorLevel::avx512))
      return run_on_avx512(body);
  if (vector_level >= VectorLevel::avx2) return run_on_avx2(body);
#endif
  run_on_portable(body);
#endif
}

}  // namespace kohort::detail
