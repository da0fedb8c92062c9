#pragma once

// The vector forms of the loops in scaled.hpp, with the same bits. Lengths are multiples of `wide_run`.

#include <array>
#include <kohort/core/float8.hpp>
#include <kohort/core/half.hpp>
#include <kohort/platform/lanes.hpp>

namespace kohort::detail {

inline constexpr std::size_t wide_run = 32;

/// A run of codes, and their scale.
struct Scaled {
  const std::byte* codes;
  float scale;
};

#if KOHORT_X86

/// HiFloat8 has no arithmetic form. Its code depends only on a float's top 13 bits.
template <class Format>
struct CodeTables {
  static constexpr auto widened = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t code = 0; code < table.size(); ++code) table[code] = Format::widen_bits(code);
    return table;
  }();
  static constexpr auto narrowed = [] {
    std::array<std::int8_t, 1U << 13> table{};
    for (std::uint32_t top = 0; top < table.size(); ++top)
      table[top] = static_cast<std::int8_t>(Format::narrow_bits(top << 19));
    return table;
  }();
};

KOHORT_WIDE inline FloatLanes canonical_lanes(FloatLanes x) {
  return x == x ? x : floats_of(IntLanes{} + static_cast<int>(float_nan));
}

/// With `Finite`, no code is NaN.
template <class W, bool Finite>
KOHORT_WIDE inline FloatLanes widen_lanes(const std::byte* codes) {
  if constexpr (std::same_as<W, std::int8_t>) {
    return __builtin_convertvector(load_signed_bytes(codes), FloatLanes);
  } else if constexpr (std::same_as<W, Half>) {
    return widen_half_lanes(*reinterpret_cast<const Halves8*>(codes));
  } else if constexpr (std::same_as<W, BFloat16>) {
    return floats_of(load_unsigned_shorts(codes) << 16);
  } else if constexpr (std::same_as<W, Float8E5M2>) {
    return widen_half_lanes(load_signed_bytes_as_shorts(codes) << 8);
  } else if constexpr (std::same_as<W, Float8E4M3>) {
    // As a Half, the code is 256 times too small. The shift leaves a second copy of the sign to clear.
    const ShortLanes halves = load_signed_bytes_as_shorts(codes) << 7 & static_cast<short>(0xBF80);
    return widen_half_lanes(Finite ? halves : halves | ((halves & 0x3F80) == 0x3F80)) * 256;
  } else {
    const auto at = [codes](int i) {
      return static_cast<int>(CodeTables<typename W::Format>::widened[std::to_integer<std::size_t>(codes[i])]);
    };
    return floats_of(IntLanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)});
  }
}

/// The codes of values within the format's range, with their signs extended.
template <class W>
KOHORT_WIDE inline IntLanes narrow_lanes(FloatLanes values) {
  if constexpr (std::same_as<W, std::int8_t>) {
    return round_lanes(values);
  } else {
    using F = typename W::Format;
    // Floats near `rounder` are as far apart as the value's neighbouring codes, so adding it does the rounding.
    const IntLanes wide = bits_of(values) & 0x7FFFFFFF;
    const IntLanes exponent = bits_of(values) & 0x7F800000;
    const IntLanes smallest = IntLanes{} + static_cast<int>(F::smallest_normal);
    const IntLanes above = (exponent > smallest ? exponent : smallest) - smallest;
    const IntLanes rounder = above + static_cast<int>(F::rounder);
    const IntLanes steps = bits_of(floats_of(wide) + floats_of(rounder)) - rounder;
    return (steps + (above >> F::shift)) | (bits_of(values) >> 24 & ~0x7F);
  }
}

KOHORT_WIDE inline std::uint32_t largest_magnitude_wide(const float* values, std::size_t n) {
  IntLanes largest[2] = {};
#pragma GCC unroll 8
  for (std::size_t i = 0; i < n; i += 16) {
    const IntLanes a = bits_of(load_lanes(values + i)) & 0x7FFFFFFF;
    const IntLanes b = bits_of(load_lanes(values + i + 8)) & 0x7FFFFFFF;
    largest[0] = largest[0] > a ? largest[0] : a;
    largest[1] = largest[1] > b ? largest[1] : b;
  }
  return static_cast<std::uint32_t>(largest_lane(largest[0] > largest[1] ? largest[0] : largest[1]));
}

template <class W>
KOHORT_WIDE inline void narrow_scaled_wide(std::byte* codes, const float* values, float factor, std::size_t n) {
  if constexpr (std::same_as<W, Half>) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < n; i += 8)
      *reinterpret_cast<Halves8*>(codes + 2 * i) = narrow_to_half_lanes(load_lanes(values + i) * factor);
  } else if constexpr (std::same_as<W, HiFloat8>) {
    for (std::size_t i = 0; i < n; i += 8) {
      const IntLanes top = bits_of(load_lanes(values + i) * factor) >> 19 & 0x1FFF;
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k)
        codes[i + k] = static_cast<std::byte>(CodeTables<typename W::Format>::narrowed[top[k]]);
    }
  } else {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < n; i += 32)
      store_signed_bytes(codes + i, narrow_lanes<W>(rounded_product(load_lanes(values + i), factor)),
                         narrow_lanes<W>(rounded_product(load_lanes(values + i + 8), factor)),
                         narrow_lanes<W>(rounded_product(load_lanes(values + i + 16), factor)),
                         narrow_lanes<W>(rounded_product(load_lanes(values + i + 24), factor)));
  }
}

template <bool Saturate>
KOHORT_WIDE inline IntLanes narrow_to_bfloat_lanes(FloatLanes values) {
  const IntLanes bits = bits_of(values);
  const IntLanes wide = bits & 0x7FFFFFFF;
  const IntLanes finite = wide < 0x7F800000 ? wide : 0x7F800000;
  IntLanes code = (finite + 0x7FFF + (finite >> 16 & 1)) >> 16;
  if constexpr (Saturate) code += (code == 0x7F80) & (wide < 0x7F800000);
  return (wide > 0x7F800000 ? wide >> 16 | 0x40 : code) | (bits >> 16 & ~0x7FFF);
}

template <bool Saturate>
KOHORT_WIDE inline void narrow_to_bfloats_wide(std::byte* codes, const float* values, std::size_t n) {
  for (std::size_t i = 0; i < n; i += 16)
    store_signed_shorts(codes + 2 * i, narrow_to_bfloat_lanes<Saturate>(load_lanes(values + i)),
                        narrow_to_bfloat_lanes<Saturate>(load_lanes(values + i + 8)));
}

template <class W, bool Finite, int Terms, bool Add>
KOHORT_WIDE inline FloatLanes sum_lanes(const float* sum, const Scaled (&terms)[Terms], std::size_t i) {
  FloatLanes total = rounded_product(widen_lanes<W, Finite>(terms[0].codes + i * sizeof(W)), terms[0].scale);
  if constexpr (Add) total += load_lanes(sum + i);
  if constexpr (Terms == 2)
    total += rounded_product(widen_lanes<W, Finite>(terms[1].codes + i * sizeof(W)), terms[1].scale);
  return Finite ? total : canonical_lanes(total);
}

template <class W, bool Finite, int Terms, bool Add, class T>
KOHORT_WIDE inline void sum_scaled_wide(T* to, const float* sum, const Scaled (&given)[Terms], std::size_t n) {
  Scaled terms[Terms];  // a copy that no store can alias
  for (int k = 0; k < Terms; ++k) terms[k] = given[k];
  for (std::size_t first = 0; first < n; first += wide_run) {
#pragma GCC unroll 2
    for (std::size_t i = first; i < first + wide_run; i += 16) {
      const FloatLanes low = sum_lanes<W, Finite, Terms, Add>(sum, terms, i);
      const FloatLanes high = sum_lanes<W, Finite, Terms, Add>(sum, terms, i + 8);
      if constexpr (std::same_as<T, float>) {
        store_lanes(to + i, low);
        store_lanes(to + i + 8, high);
      } else if constexpr (std::same_as<T, Half>) {
        *reinterpret_cast<Halves8*>(to + i) = narrow_to_half_lanes(low);
        *reinterpret_cast<Halves8*>(to + i + 8) = narrow_to_half_lanes(high);
      } else {
        store_signed_shorts(reinterpret_cast<std::byte*>(to + i), narrow_to_bfloat_lanes<false>(low),
                            narrow_to_bfloat_lanes<false>(high));
      }
    }
  }
}

#endif

}  // namespace kohort::detail
