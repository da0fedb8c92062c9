#pragma once

// Sixteen lanes at a time, for the int8 codec's blocks alone, which it makes about a third faster.

#include <kohort/platform/lanes.hpp>

namespace kohort::detail {

#if KOHORT_X86

#define KOHORT_WIDEST __attribute__((target("avx512f,avx512bw")))

/// Processors from before VBMI2 lower their clocks for these instructions.
inline bool has_widest_vectors() { return __builtin_cpu_supports("avx512vbmi2") != 0; }

using Floats16 __attribute__((aligned(4), may_alias)) = float __attribute__((vector_size(64)));
using Ints16 __attribute__((aligned(1), may_alias)) = int __attribute__((vector_size(64)));
static_assert(alignof(Floats16) == 4 && alignof(Ints16) == 1);

/// Of 128 floats, as bits.
KOHORT_WIDEST inline std::uint32_t largest_of_block(const float* values) {
  Ints16 largest = reinterpret_cast<const Ints16*>(values)[0] & 0x7FFFFFFF;
#pragma GCC unroll 8
  for (int k = 1; k < 8; ++k) {
    const Ints16 next = reinterpret_cast<const Ints16*>(values)[k] & 0x7FFFFFFF;
    largest = largest > next ? largest : next;
  }
  IntLanes halves[2];
  __builtin_memcpy(halves, &largest, sizeof halves);
  return static_cast<std::uint32_t>(largest_lane(halves[0] > halves[1] ? halves[0] : halves[1]));
}

KOHORT_WIDEST inline void narrow_block_to_bytes(std::byte* codes, const float* values, float factor) {
#pragma GCC unroll 2
  for (std::size_t half = 0; half < 2; ++half) {
    Ints16 x[4];
#pragma GCC unroll 4
    for (std::size_t k = 0; k < 4; ++k)
      asm("vcvtps2dq %1, %0" : "=v"(x[k]) : "v"(reinterpret_cast<const Floats16*>(values)[4 * half + k] * factor));
    asm("vpackssdw %1, %0, %0" : "+v"(x[0]) : "v"(x[1]));
    asm("vpackssdw %1, %0, %0" : "+v"(x[2]) : "v"(x[3]));
    asm("vpacksswb %1, %0, %0" : "+v"(x[0]) : "v"(x[2]));
    asm("vpermd %0, %1, %0" : "+v"(x[0]) : "v"(Ints16{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}));
    reinterpret_cast<Ints16*>(codes)[half] = x[0];
  }
}

KOHORT_WIDEST inline Floats16 scaled_bytes(const std::byte* codes, float scale) {
  Ints16 wide;
  asm("vpmovsxbd %1, %0" : "=v"(wide) : "m"(*reinterpret_cast<const RawBytes<16>*>(codes)));
  Floats16 product = __builtin_convertvector(wide, Floats16) * scale;
  asm("" : "+v"(product));
  return product;
}

KOHORT_WIDEST inline void sum_byte_blocks(float* to, const std::byte* a, float a_scale, const std::byte* b,
                                          float b_scale) {
#pragma GCC unroll 8
  for (std::size_t k = 0; k < 8; ++k)
    reinterpret_cast<Floats16*>(to)[k] = scaled_bytes(a + 16 * k, a_scale) + scaled_bytes(b + 16 * k, b_scale);
}

#endif

}  // namespace kohort::detail
