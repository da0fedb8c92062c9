#pragma once

// Vectors of floats for matrix products. Unlike the folds and codecs these use fused multiply-adds where there are
// any, so their bits depend on the processor. Vectors pass by reference, which no calling convention disputes.

#include <cstdint>
#include <kohort/platform/widest_bytes.hpp>

namespace kohort::detail {

#if defined(__CUDACC__) || defined(__HIPCC__)
#define KOHORT_UNROLL _Pragma("unroll")
#else
#define KOHORT_UNROLL _Pragma("GCC unroll 16")
#endif

/// `Vector` is for loading and converting. A product keeps `rows` by `vectors` of `Sum` in registers.
struct PlainVectors {
#if defined(__CUDACC__) || defined(__HIPCC__)
  using Vector = float;
  static constexpr std::size_t rows = 4, vectors = 4;
#else
  using Vector = float __attribute__((vector_size(16)));
  static constexpr std::size_t rows = 4, vectors = 2;
#endif
  using Sum = Vector;
  static constexpr bool converts = false;
};

#if KOHORT_X86

#define KOHORT_FUSING __attribute__((target("avx2,f16c,prfchw,fma")))
#define KOHORT_FUSING_WIDEST __attribute__((target("avx2,f16c,prfchw,fma,avx512f")))

struct Avx2Vectors {
  using Vector = FloatLanes;
  using Sum = Vector;
  static constexpr std::size_t rows = 6, vectors = 2;
  static constexpr bool converts = true;

  KOHORT_WIDE static void from_bytes(Vector& to, const void* from) {
    to = __builtin_convertvector(load_signed_bytes(static_cast<const std::byte*>(from)), FloatLanes);
  }
  KOHORT_WIDE static void from_halves(Vector& to, const void* from) {
    to = widen_half_lanes(*static_cast<const Halves8*>(from));
  }
  KOHORT_WIDE static void from_bfloats(Vector& to, const void* from) {
    to = floats_of(load_unsigned_shorts(static_cast<const std::byte*>(from)) << 16);
  }
};

struct Avx512Vectors : Avx2Vectors {
  using Sum = float __attribute__((vector_size(64)));
  static constexpr std::size_t rows = 8, vectors = 2;
};

template <class Body>
KOHORT_FUSING __attribute__((flatten)) void run_on_avx2(const Body& body) {
  body(Avx2Vectors{});
}

template <class Body>
KOHORT_FUSING_WIDEST __attribute__((flatten)) void run_on_avx512(const Body& body) {
  body(Avx512Vectors{});
}

#endif

/// Calls `body` with the best of the above, or with `Widest` false the best short of AVX-512.
KOHORT_ANY_CALLEE
template <bool Widest, class Body>
KOHORT_INLINE void with_fastest_vectors(const Body& body) {
#if KOHORT_X86
  if constexpr (Widest)
    if (__builtin_cpu_supports("avx512f") != 0) return run_on_avx512(body);
  if (has_wide_vectors() && __builtin_cpu_supports("fma") != 0) return run_on_avx2(body);
#endif
  body(PlainVectors{});
}

}  // namespace kohort::detail
