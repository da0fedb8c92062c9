#pragma once

#include <cstdint>
#include <kohort/core/stored_float.hpp>

namespace kohort {
namespace detail {

inline constexpr std::uint32_t float_infinity = 0x7F800000U;
inline constexpr std::uint32_t float_nan = 0x7FC00000U;

KOHORT_INLINE std::uint32_t magnitude_bits(float value) { return bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU; }

/// Seven bits of exponent and mantissa, laid out and rounded as IEEE 754 would. `Overflow` is the first code that is
/// not a finite number.
template <int Mantissa, std::uint32_t Bias, std::uint32_t Overflow, std::uint32_t NaN>
struct IeeeLike8 {
  static constexpr std::uint32_t overflow = Overflow;
  static constexpr std::uint32_t nan = NaN;
  static constexpr int shift = 23 - Mantissa;
  static constexpr std::uint32_t rebias = (127 - Bias) << 23;
  static constexpr std::uint32_t smallest_normal = rebias + (1U << 23);
  /// Floats near this one are as far apart as our subnormals, so adding it does the rounding.
  static constexpr std::uint32_t rounder = smallest_normal + (std::uint32_t{shift} << 23);

  KOHORT_INLINE static float widen(std::uint8_t bits) {
    const std::uint32_t code = bits & 0x7FU;
    std::uint32_t wide = (code << shift) + rebias;
    if (code < 1U << Mantissa)
      wide = bit_cast<std::uint32_t>(bit_cast<float>(rounder + code) - bit_cast<float>(+rounder));
    if (code >= Overflow) wide = code == Overflow && Overflow != NaN ? float_infinity : float_nan;
    return bit_cast<float>((bits & 0x80U) << 24 | wide);
  }

  KOHORT_INLINE static std::uint8_t narrow(float value) {
    const std::uint32_t wide = magnitude_bits(value);
    std::uint32_t code = (wide - rebias + (1U << (shift - 1)) - 1 + ((wide >> shift) & 1U)) >> shift;
    if (wide < smallest_normal)
      code = bit_cast<std::uint32_t>(bit_cast<float>(wide) + bit_cast<float>(+rounder)) - rounder;
    code = wide > float_infinity ? NaN : lesser(code, Overflow);
    return static_cast<std::uint8_t>((bit_cast<std::uint32_t>(value) >> 24 & 0x80U) | code);
  }
};

struct E4M3 : IeeeLike8<3, 7, 0x7F, 0x7F> {
  static constexpr float largest = 448;
};

struct E5M2 : IeeeLike8<2, 15, 0x7C, 0x7E> {
  static constexpr float largest = 57344;
};

struct E8M0 {
  static constexpr float largest = 0x1p127F;

  KOHORT_INLINE static float widen(std::uint8_t bits) {
    return bit_cast<float>(bits == 0xFF ? float_nan : bits == 0 ? 1U << 22 : std::uint32_t{bits} << 23);
  }

  /// Ties go up. The format has no zero and no sign, so those become NaN.
  KOHORT_INLINE static std::uint8_t narrow(float value) {
    const auto bits = bit_cast<std::uint32_t>(value);
    if (bits == 0 || bits >= float_infinity) return 0xFF;
    return static_cast<std::uint8_t>(bits < 3U << 21 ? 0 : (bits + (1U << 22)) >> 23);
  }
};

/// A prefix after the sign says how the other bits divide between exponent and mantissa.
struct Tapered8 {
  static constexpr float largest = 32768;

  KOHORT_INLINE static constexpr std::uint32_t widen_bits(std::uint32_t bits) {
    const std::uint32_t code = bits & 0x7FU;
    const std::uint32_t sign = (bits & 0x80U) << 24;
    if (code == 0) return sign == 0 ? 0 : float_nan;
    if (code == 0x6F) return sign | float_infinity;
    if (code < 0x08) return sign | (127 - 23 + code) << 23;
    const std::uint32_t mantissa_bits = code >= 0x60 ? 1 : code >= 0x40 ? 2 : 3;
    const std::uint32_t lead = code >= 0x60 ? 8 : code >= 0x40 ? 4 : code >> 4 == 3 ? 2 : code >> 4;
    const std::uint32_t size = lead == 0 ? 0 : lead | (code >> mantissa_bits & (lead - 1));
    const bool below_one = (code >> mantissa_bits & lead) != 0;
    return sign | (below_one ? 127 - size : 127 + size) << 23 |
           (code & ((1U << mantissa_bits) - 1)) << (23 - mantissa_bits);
  }

  /// Ties go away from zero.
  KOHORT_INLINE static constexpr std::uint8_t narrow_bits(std::uint32_t bits) {
    std::uint32_t wide = bits & 0x7FFFFFFFU;
    if (wide > float_infinity) return 0x80;
    if (wide < (127U - 23) << 23) return 0;
    wide += 1U << (22 - mantissa_bits_at(size_of(wide)));
    const std::uint32_t size = size_of(wide);
    const bool below_one = wide >> 23 < 127;
    const std::uint32_t mantissa_bits = mantissa_bits_at(size);
    std::uint32_t code = below_one ? greater(23 - size, 1U) : 0x6FU;
    if (size < 16) {
      const std::uint32_t lead = size >= 8 ? 8 : size >= 4 ? 4 : lesser(size, 2U);
      const std::uint32_t prefix = lead == 8 ? 0x60 : lead == 0 ? 0x08 : lead << 4;
      code = prefix | ((below_one ? lead : 0) | (size - lead)) << mantissa_bits |
             (wide & 0x7FFFFFU) >> (23 - mantissa_bits);
    }
    return static_cast<std::uint8_t>((bits >> 24 & 0x80U) | code);
  }

  KOHORT_INLINE static float widen(std::uint8_t bits) { return bit_cast<float>(widen_bits(bits)); }
  KOHORT_INLINE static std::uint8_t narrow(float value) { return narrow_bits(bit_cast<std::uint32_t>(value)); }

 private:
  /// The exponent without its sign.
  KOHORT_INLINE static constexpr std::uint32_t size_of(std::uint32_t wide) {
    return wide >> 23 < 127 ? 127 - (wide >> 23) : (wide >> 23) - 127;
  }
  KOHORT_INLINE static constexpr std::uint32_t mantissa_bits_at(std::uint32_t size) {
    return size < 4 ? 3 : size < 8 ? 2 : size < 16 ? 1 : 0;
  }
};

}  // namespace detail

using Float8E4M3 = detail::StoredFloat<detail::E4M3>;    ///< Up to 448, with NaN and no infinity.
using Float8E5M2 = detail::StoredFloat<detail::E5M2>;    ///< Up to 57344: the top byte of a `Half`.
using Float8E8M0 = detail::StoredFloat<detail::E8M0>;    ///< A power of two, for scales. No reduction takes it.
using HiFloat8 = detail::StoredFloat<detail::Tapered8>;  ///< Up to 32768, and most precise near 1.

namespace detail {
/// A stored float that reductions take.
template <class T>
concept NarrowFloat = is_stored_float<T> && !std::same_as<T, Float8E8M0>;
}  // namespace detail

}  // namespace kohort
