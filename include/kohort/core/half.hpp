#pragma once

// Our own 16-bit floats, because Kokkos's `half_t` is a `float` in host builds.

#include <cstdint>
#include <kohort/core/stored_float.hpp>

namespace kohort {
namespace detail {

struct Binary16 {
  static constexpr float largest = 65504;

  KOHORT_INLINE static float widen(std::uint16_t bits) {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7FFFU;
    std::uint32_t wide = (magnitude << 13) + (112U << 23);
    if (magnitude >= 0x7C00) wide = (magnitude << 13) | (magnitude > 0x7C00 ? 0x7FC00000U : 0x7F800000U);
    if (magnitude < 0x0400) wide = bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return bit_cast<float>(sign | wide);
  }

  KOHORT_INLINE static std::uint16_t narrow(float value) {
    const auto bits = bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
    std::uint32_t result = 0;
    if (magnitude > 0x7F800000U) {
      result = 0x7E00U | ((magnitude >> 13) & 0x3FFU);
    } else if (magnitude >= 0x47800000U) {
      result = 0x7C00U;
    } else if (magnitude >= 0x38800000U) {
      result = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    } else {
      // Floats near a half are 2^-24 apart, as our subnormals are, so the addition does the rounding.
      result = bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    }
    return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | result);
  }
};

struct Brain16 {
  static constexpr float largest = 0x1.FEp127F;

  KOHORT_INLINE static float widen(std::uint16_t bits) { return bit_cast<float>(std::uint32_t{bits} << 16); }

  KOHORT_INLINE static std::uint16_t narrow(float value) {
    const auto bits = bit_cast<std::uint32_t>(value);
    const bool nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
    return static_cast<std::uint16_t>((nan ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
  }
};

}  // namespace detail

using Half = detail::StoredFloat<detail::Binary16>;     ///< IEEE binary16.
using BFloat16 = detail::StoredFloat<detail::Brain16>;  ///< The top half of a `float`.

}  // namespace kohort
