#pragma once

// Eight lanes at a time, for functions marked KOHORT_WIDE; and a product that no compiler fuses.

#include <cstdint>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

/// `a * b`, rounded before any later addition, whatever the user's -ffp-contract.
KOHORT_INLINE float rounded_product(float a, float b) {
#if defined(__CUDA_ARCH__)
  return __fmul_rn(a, b);
#else
  float product = a * b;
#if defined(__HIP_DEVICE_COMPILE__)
  asm("" : "+v"(product));
#elif defined(__x86_64__)
  asm("" : "+x"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
#endif
}

#if KOHORT_X86

using FloatLanes = float __attribute__((vector_size(32)));
using IntLanes = int __attribute__((vector_size(32)));
using ShortLanes = short __attribute__((vector_size(16)));
using Shorts16 = short __attribute__((vector_size(32)));

KOHORT_WIDE inline FloatLanes rounded_product(FloatLanes a, float b) {
  FloatLanes product = a * b;
  asm("" : "+x"(product));
  return product;
}

KOHORT_WIDE inline FloatLanes load_lanes(const float* from) { return *reinterpret_cast<const Floats8*>(from); }
KOHORT_WIDE inline void store_lanes(float* to, FloatLanes x) { *reinterpret_cast<Floats8*>(to) = x; }

KOHORT_WIDE inline IntLanes bits_of(FloatLanes x) { return reinterpret_cast<IntLanes>(x); }
KOHORT_WIDE inline FloatLanes floats_of(IntLanes bits) { return reinterpret_cast<FloatLanes>(bits); }

/// To the nearest, and ties to even.
KOHORT_WIDE inline IntLanes round_lanes(FloatLanes x) { return __builtin_ia32_cvtps2dq256(x); }

KOHORT_WIDE inline FloatLanes widen_half_lanes(ShortLanes halves) { return __builtin_ia32_vcvtph2ps256(halves); }
KOHORT_WIDE inline ShortLanes narrow_to_half_lanes(FloatLanes x) { return __builtin_ia32_vcvtps2ph256(x, 0); }

KOHORT_WIDE inline int largest_lane(IntLanes x) {
  const IntLanes other_half = __builtin_ia32_permvarsi256(x, IntLanes{4, 5, 6, 7, 0, 1, 2, 3});
  x = x > other_half ? x : other_half;
  const IntLanes other_pair = __builtin_ia32_pshufd256(x, 0x4E);
  x = x > other_pair ? x : other_pair;
  return greater(x[0], x[1]);
}

// g++ splits the generic forms of these loads in two.

template <std::size_t N>
struct __attribute__((may_alias)) RawBytes {
  std::byte bytes[N];
};

KOHORT_WIDE inline IntLanes load_signed_bytes(const std::byte* from) {
  IntLanes x;
  asm("vpmovsxbd %1, %0" : "=x"(x) : "m"(*reinterpret_cast<const RawBytes<8>*>(from)));
  return x;
}

KOHORT_WIDE inline ShortLanes load_signed_bytes_as_shorts(const std::byte* from) {
  ShortLanes x;
  asm("vpmovsxbw %1, %0" : "=x"(x) : "m"(*reinterpret_cast<const RawBytes<8>*>(from)));
  return x;
}

KOHORT_WIDE inline IntLanes load_unsigned_shorts(const std::byte* from) {
  IntLanes x;
  asm("vpmovzxwd %1, %0" : "=x"(x) : "m"(*reinterpret_cast<const RawBytes<16>*>(from)));
  return x;
}

/// Stores 32 values, which must fit a signed byte.
KOHORT_WIDE inline void store_signed_bytes(std::byte* to, IntLanes a, IntLanes b, IntLanes c, IntLanes d) {
  const auto packed = __builtin_ia32_packsswb256(__builtin_ia32_packssdw256(a, b), __builtin_ia32_packssdw256(c, d));
  const IntLanes ordered =
      __builtin_ia32_permvarsi256(reinterpret_cast<IntLanes>(packed), IntLanes{0, 4, 1, 5, 2, 6, 3, 7});
  __builtin_memcpy(to, &ordered, sizeof ordered);
}

/// Stores 16 values, which must fit a signed short.
KOHORT_WIDE inline void store_signed_shorts(std::byte* to, IntLanes a, IntLanes b) {
  const IntLanes ordered = __builtin_ia32_permvarsi256(reinterpret_cast<IntLanes>(__builtin_ia32_packssdw256(a, b)),
                                                       IntLanes{0, 1, 4, 5, 2, 3, 6, 7});
  __builtin_memcpy(to, &ordered, sizeof ordered);
}

#endif

}  // namespace kohort::detail
